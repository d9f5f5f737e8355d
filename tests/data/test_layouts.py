"""Rows as datasets and their tools lay them out: questions under passages, chats, Alpaca's rows and labelled texts."""

import json

import pytest
import support
from data_files import examples_in, warnings_in

from coat_jax.data.example import Example
from coat_jax.errors import CoatError
from coat_jax.sources import open_source, read_inputs

STORY = "Eva sold Tom a hat."
ASKED = [("Who sold it?", "Eva"), ("What was sold?", "a hat")]
NO_DATE = {"day": "", "month": "", "year": ""}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def spans(*texts):
    return {"number": "", "date": NO_DATE, "spans": list(texts)}


SQUAD_QAS = [{"question": q, "answers": [{"text": a, "answer_start": 0}]} for q, a in ASKED]
COQA = {
    "id": "c",
    "source": "race",
    "story": STORY,
    "questions": [{"input_text": q, "turn_id": i} for i, (q, _) in enumerate(ASKED, 1)],
    "answers": [{"span_text": STORY, "input_text": a, "turn_id": i} for i, (_, a) in enumerate(ASKED, 1)],
}
NESTED = {
    "squad with more keys": lines({"split": "dev", "data": [{"paragraphs": [{"context": STORY, "qas": SQUAD_QAS}]}]}),
    "paragraphs alone": json.dumps([{"id": "p", "context": STORY, "qas": SQUAD_QAS}], indent=1),
    "mrqa": lines(
        {"header": {"dataset": "Hats", "split": "dev"}},
        {"context": STORY, "qas": [{"qid": q, "question": q, "answers": [a]} for q, a in ASKED]},
    ),
    "drop": json.dumps(
        {"nfl_1": {"passage": STORY, "qa_pairs": [{"question": q, "answer": spans(a)} for q, a in ASKED]}}, indent=1
    ),
    "coqa": lines({"version": "1.0", "data": [COQA]}),
    "coqa's export": lines(
        {"story": STORY, "questions": [q for q, _ in ASKED], "answers": {"input_text": [a for _, a in ASKED]}}
    ),
    "quac's export": lines(
        {"context": STORY, "questions": [q for q, _ in ASKED], "answers": {"texts": [[a] for _, a in ASKED]}}
    ),
    "multirc": lines(
        {
            "passage": {
                "text": STORY,
                "questions": [
                    {"question": q, "answers": [{"text": "Tom", "label": 0}, {"text": a, "label": 1}]} for q, a in ASKED
                ],
            }
        }
    ),
    "multirc's first release": lines(
        {
            "data": [
                {
                    "id": "News/1.txt",
                    "paragraph": {
                        "text": STORY,
                        "questions": [
                            {
                                "question": q,
                                "answers": [{"text": "Tom", "isAnswer": False}, {"text": a, "isAnswer": True}],
                            }
                            for q, a in ASKED
                        ],
                    },
                }
            ]
        }
    ),
    "record": lines({"passage": {"text": STORY}, "qas": [{"query": q, "answers": [{"text": a}]} for q, a in ASKED]}),
    "text with questions": lines({"text": STORY, "questions": [{"question": q, "answer": a} for q, a in ASKED]}),
}


@pytest.mark.parametrize("layout", NESTED)
def test_each_question_under_a_passage_is_an_example(tmp_path, layout):
    examples = examples_in(tmp_path / "a.json", NESTED[layout], input_field="question" if layout == "coqa" else None)
    assert [(one.input, one.targets) for one in examples] == [(f"{q} Context: {STORY}", (a,)) for q, a in ASKED]
    assert examples[0].id != examples[1].id


def test_mrqa_s_questions_keep_their_ids(tmp_path):
    assert [one.id for one in examples_in(tmp_path / "a.jsonl", NESTED["mrqa"])] == [q for q, _ in ASKED]


def test_further_answers_of_drop_and_coqa_are_references(tmp_path):
    pair = {"question": "Who?", "answer": spans("Eva"), "validated_answers": [spans("Eva"), spans("Eva", "Tom")]}
    (drop,) = examples_in(tmp_path / "a.json", lines({"p": {"passage": STORY, "qa_pairs": [pair]}}))
    assert drop.targets == ("Eva", "Eva, Tom")
    more = {"additional_answers": {"0": [{"input_text": "She did"}, {"input_text": "hat"}]}}
    assert examples_in(tmp_path / "b.json", lines(COQA | more))[1].targets == ("a hat", "hat")


def test_a_question_comes_after_its_dialogue_unless_the_input_is_named(tmp_path, caplog):
    assert (
        examples_in(tmp_path / "a.json", NESTED["coqa"])[1].input == f"Who sold it? Eva What was sold? Context: {STORY}"
    )
    assert warnings_in(caplog) == []
    examples = examples_in(tmp_path / "a.json", NESTED["coqa"], input_field="question")
    assert examples[1].input == f"What was sold? Context: {STORY}"


@pytest.mark.parametrize("part", ["choices", "options", "history"])
def test_a_question_isn_t_asked_without_what_it_needs(tmp_path, part):
    content = f"question,{part},answer\nWhich?,a or b,a\n"
    with pytest.raises(CoatError, match=f"asked without '{part}'.*--input-field question"):
        examples_in(tmp_path / "a.csv", content)
    assert examples_in(tmp_path / "a.csv", content, context_field=part)[0].input == "Which? Context: a or b"
    assert examples_in(tmp_path / "a.csv", content, input_field="question")[0].input == "Which?"


def test_answers_that_don_t_pair_with_the_questions_are_refused(tmp_path):
    with pytest.raises(CoatError, match="line 1: 'answers' must be a list with an item for each of 2 questions"):
        examples_in(tmp_path / "a.json", lines(COQA | {"answers": COQA["answers"][:1]}))


def test_multirc_s_test_split_gives_no_option_as_an_answer(tmp_path):
    question = {"question": "Who?", "answers": [{"text": "Tom", "idx": 0}]}
    with pytest.raises(CoatError, match="No row has one"):
        examples_in(tmp_path / "a.jsonl", lines({"passage": {"text": STORY, "questions": [question]}}))


def test_a_row_with_an_input_of_its_own_isn_t_taken_apart(tmp_path):
    row = {"question": "Who?", "answer": "Eva", "questions": ["Why?"], "messages": [{"role": "user", "content": "Hi"}]}
    assert examples_in(tmp_path / "a.jsonl", lines(row)) == [Example("1", "Who?", ("Eva",), ("who?",))]


IMPOSSIBLE = {"question": "Who paid?", "is_impossible": True, "answers": [], "plausible_answers": [{"text": "Tom"}]}
UNANSWERABLE = {
    "squad2.json": lines({"data": [{"paragraphs": [{"context": STORY, "qas": [IMPOSSIBLE, SQUAD_QAS[0]]}]}]}),
    "export.jsonl": lines(
        {"question": "Who paid?", "context": STORY, "answers": {"text": [], "answer_start": []}},
        {"question": "Who sold it?", "context": STORY, "answers": {"text": ["Eva"], "answer_start": [0]}},
    ),
    "table.csv": f"question,context,answer,is_impossible\nWho paid?,{STORY},,True\nWho sold it?,{STORY},Eva,False\n",
}


@pytest.mark.parametrize("name", UNANSWERABLE)
def test_unanswerable_questions_are_left_out_and_counted(tmp_path, caplog, name):
    assert [one.targets for one in examples_in(tmp_path / name, UNANSWERABLE[name])] == [("Eva",)]
    assert "1 of 2 rows are left out for having no answer" in caplog.text


@pytest.mark.parametrize("name", UNANSWERABLE)
def test_unanswerable_questions_take_the_target_that_is_named(tmp_path, name):
    examples = examples_in(tmp_path / name, UNANSWERABLE[name], unanswerable="unknown")
    assert [one.targets for one in examples] == [("unknown",), ("Eva",)]


def test_unanswerable_questions_are_still_asked(tmp_path):
    (path := tmp_path / "a.json").write_text(UNANSWERABLE["squad2.json"])
    assert len(read_inputs([str(path)])) == 2


def test_a_built_in_task_s_empty_answers_are_left_out_and_counted(tmp_path, caplog):
    def row(context, answer):
        question = {"question_text": "Who?", "context_text": context, "program_modules": ["select"]}
        return question | {"answers_objects": [answer]}

    (tmp_path / "teabreac").mkdir()
    rows = [row(STORY, spans()), row("z" * 1000, spans()), row(STORY, spans("Eva"))]
    support.write_jsonl(tmp_path / "teabreac" / "teabreac_v1.0_multihop_qa_train.jsonl", rows)
    assert [one.id for one in open_source("teabreac", tmp_path).examples("train")] == ["3"]
    assert "1 of 3 rows are left out for having an empty answer" in caplog.text


def test_a_row_that_its_length_drops_needs_no_answer(tmp_path):
    table = "question,context,answer\nWho?,Far too long.,\nWho?,Eva.,Eva\n"
    assert [one.id for one in examples_in(tmp_path / "a.csv", table, max_context_chars=9)] == ["2"]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


QUESTION, ANSWER = said("user", "Who sold it?"), said("assistant", "Eva")
ONE_EXCHANGE = {
    "messages": {"messages": [QUESTION, ANSWER]},
    "parts": {"messages": [said("user", [{"type": "text", "text": "Who sold it?"}]), ANSWER]},
    "messages with their prompt": {"prompt": "Who sold it?", "messages": [QUESTION, ANSWER]},
    "sharegpt": {"conversations": [{"from": "human", "value": "Who sold it?"}, {"from": "gpt", "value": "Eva"}]},
    "prompt and completion": {"prompt": "Who sold it?", "completion": " Eva"},
    "prompt and response": {"prompt": "Who sold it?", "response": "Eva"},
    "prompt and completion as chats": {"prompt": [QUESTION], "completion": [ANSWER]},
    "a chat with its answer beside it": {"prompt": [QUESTION], "answer": "Eva"},
    "alpaca": {"instruction": "Who sold it?", "input": "", "output": "Eva"},
    "dolly": {"instruction": "Who sold it?", "context": "", "response": "Eva", "category": "open_qa"},
}


@pytest.mark.parametrize("layout", ONE_EXCHANGE)
def test_a_request_with_its_answer_is_an_example(tmp_path, caplog, layout):
    examples = examples_in(tmp_path / "a.jsonl", lines(ONE_EXCHANGE[layout]))
    assert examples == [Example("1", "Who sold it?", ("Eva",), ("who",))]
    assert warnings_in(caplog) == []


def test_alpaca_s_input_is_the_context_of_its_instruction(tmp_path):
    rows = (
        {"instruction": "Greet.", "output": "Hi"},
        {"instruction": "Name the seller.", "input": STORY, "output": "Eva"},
    )
    inputs = ["Greet.", f"Name the seller. Context: {STORY}"]
    assert [one.input for one in examples_in(tmp_path / "a.jsonl", lines(*rows))] == inputs
    assert [one.input for one in examples_in(tmp_path / "a.jsonl", lines(*rows[::-1]))] == inputs[::-1]


def test_any_row_may_have_a_system_prompt(tmp_path):
    row = {"instruction": "Greet.", "output": "Hi"}
    examples = examples_in(tmp_path / "a.jsonl", lines(row, row | {"system": "Be brief."}))
    assert [one.input for one in examples] == ["Greet.", "Be brief. Greet."]


LONG_CHAT = [said("system", "Be brief."), QUESTION, ANSWER, said("user", "To whom?"), said("assistant", "Tom")]
EARLIER = "User: Who sold it?\nAssistant: Eva"


def test_each_answer_of_a_chat_is_an_example_with_what_came_before(tmp_path):
    assert examples_in(tmp_path / "a.jsonl", lines({"id": "c", "messages": LONG_CHAT})) == [
        Example("c.1", "Be brief. Who sold it?", ("Eva",), ("who",)),
        Example("c.2", f"Be brief. To whom? Context: {EARLIER}", ("Tom",), ("to",), EARLIER),
    ]


def test_an_answer_of_no_weight_isn_t_learned(tmp_path):
    chat = [QUESTION, ANSWER | {"weight": 0}, *LONG_CHAT[3:]]
    assert [one.targets for one in examples_in(tmp_path / "a.jsonl", lines({"messages": chat}))] == [("Tom",)]


def test_a_tool_s_result_is_context_for_the_answer(tmp_path):
    chat = [QUESTION, said("assistant", None, tool_calls=[{"id": "1"}]), said("tool", STORY), ANSWER]
    (example,) = examples_in(tmp_path / "a.jsonl", lines({"messages": chat}))
    assert (example.input, example.targets) == (f"Who sold it? Context: Tool: {STORY}", ("Eva",))


def test_a_chat_s_unanswered_end_is_counted_in_training_and_asked_in_prediction(tmp_path, caplog):
    assert len(examples_in(tmp_path / "a.jsonl", lines({"messages": LONG_CHAT[:-1]}))) == 1
    assert "1 of 2 rows are left out" in caplog.text
    assert [one.input for one in read_inputs([str(tmp_path / "a.jsonl")])] == [f"Be brief. To whom? Context: {EARLIER}"]


@pytest.mark.parametrize(
    ("chat", "message"),
    [
        ([said("narrator", "Once."), ANSWER], "line 1, message 1 of 'messages': the role 'narrator'"),
        ([said("user", [{"type": "image_url"}]), ANSWER], "line 1, message 1 .* isn't text"),
        ([ANSWER], "line 1: the chat has no message from the user"),
    ],
)
def test_a_chat_that_can_t_be_an_example_is_refused(tmp_path, chat, message):
    with pytest.raises(CoatError, match=message):
        examples_in(tmp_path / "a.jsonl", lines({"messages": chat}))


@pytest.mark.parametrize("header", ["text,label", "Text,Category", "sentence,label", "utterance,intent"])
def test_a_table_of_texts_and_labels_needs_no_flag(tmp_path, caplog, header):
    examples = examples_in(tmp_path / "a.csv", f"{header}\nMy card is lost,cards\n")
    assert examples == [Example("1", "My card is lost", ("cards",), ("cards",))]
    assert warnings_in(caplog) == []


def test_a_question_s_category_isn_t_taken_for_its_answer(tmp_path):
    with pytest.raises(CoatError, match="no target field"):
        examples_in(tmp_path / "a.csv", "question,category,reply\nWho?,people,Eva\n")


def test_several_missing_fields_make_one_message(tmp_path):
    with pytest.raises(CoatError, match=r"no input field.*no target field.*--input-field and --target-field and --con"):
        examples_in(tmp_path / "a.csv", "frage,antwort\nWer?,Eva\n")


@pytest.mark.parametrize(
    ("header", "passed_over"),
    [
        ("question,context,answer,target", "the target is read from 'target', and not from 'answer'"),
        ("question,context,answer,answer_2", "the target is read from 'answer', and not from 'answer_2'"),
        ("id,text,label,category", "the target is read from 'label', and not from 'category'"),
        ("question,context,passage,answer", "the context is read from 'context', and not from 'passage'"),
        ("input,text,output,concept", "the input is read from 'input', and not from 'text'"),
        ("input,body,output,concept", "If one of body holds it"),
        ("question,context,system,answer", "'system' isn't read"),
    ],
)
def test_a_column_that_is_passed_over_is_named(tmp_path, caplog, header, passed_over):
    examples_in(tmp_path / "a.csv", f"{header}\na,b,c,d\n")
    (warning,) = warnings_in(caplog)
    assert passed_over in warning


def test_a_named_field_or_a_row_s_index_leaves_no_doubt(tmp_path, caplog):
    examples_in(tmp_path / "a.csv", "question,context,answer,target\na,b,c,d\n", target_field="answer")
    examples_in(tmp_path / "b.csv", "Unnamed: 0,idx,tweet_id,text,label\n0,0,7,a,b\n")
    assert warnings_in(caplog) == []


def test_a_task_s_name_may_have_a_hyphen(tmp_path):
    (tmp_path / "task.yaml").write_text("name: support-tickets\nsplits: {train: a.csv}\n")
    assert open_source(tmp_path / "task.yaml").name == "support-tickets"


def test_a_lone_text_is_one_target_and_one_concept():
    assert Example("1", "a", targets="close", concepts="doors") == Example("1", "a", ("close",), ("doors",))
