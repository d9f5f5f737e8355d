"""The prompts of evaluation, which no model takes part in."""

import collections
import dataclasses
import json

import evaluation_data
import pytest
import support

from coat_jax.data.example import Example
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import Reading, find_tasks, groups, limit_templates
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.suites import natural_instructions
from coat_jax.evaluation.suites.concepts import main_verb
from coat_jax.evaluation.suites.files import Folders
from coat_jax.evaluation.suites.own import from_examples
from coat_jax.evaluation.templates import JinjaTemplate


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return Folders(evaluation_data.write_super_glue(tmp_path_factory.mktemp("data")))


def records(task, **protocol):
    return Prompts(task, Protocol(**protocol)).records


def numbered(count, concept=lambda i: "c"):
    return [Example(str(i), f"question {i:02}?", (f"a{i:02}",), (concept(i),)) for i in range(count)]


def test_the_text_of_a_prompt():
    task = from_examples(
        "t", [Example("1", "2 + 2", ("4", "four"))], [Example("1", "1 + 2", ("3",))], instruction="Add."
    )
    assert records(task, k=1)[0]["prompt"] == "Add.\nInput: 1 + 2 Prediction: 3\nInput: 2 + 2 Prediction:"
    assert records(task, k=0)[0]["prompt"] == "Add.\nInput: 2 + 2 Prediction:"


def test_with_room_for_one_and_a_half_demonstrations_whole_ones_are_dropped_and_counted():
    query, shown = len("Input: question 00? Prediction:"), len("Input: question 00? Prediction: a00\n")
    prompts = Prompts(from_examples("t", numbered(5)), Protocol(max_prompt_chars=query + shown * 3 // 2))
    for record in prompts.records:
        assert (len(record["demonstrations"]), len(record["prompt"])) == (1, query + shown)
        assert record["prompt"].endswith(f"question 0{record['id']}? Prediction:")
    assert +prompts.counts == {"dropped_demonstrations": 10}
    tight = Prompts(from_examples("t", numbered(5)), Protocol(max_prompt_chars=5))
    assert ({len(one["prompt"]) for one in tight.records}, tight.counts["over_the_limit"]) == ({query}, 5)


def test_no_prompt_shows_its_own_question_even_under_another_id():
    examples = [*numbered(3), dataclasses.replace(numbered(1)[0], id="copy", input="Question  00?")]
    for seed in range(100):
        for record in records(from_examples("t", examples, compare_concepts=True), seed=seed, k=2):
            assert record["references"][0] not in record["prompt"]
            assert len(record["demonstrations"]) == 2


def test_samples_of_small_concepts_are_left_out_of_both_conditions_and_counted():
    concept = "abbcccdddd".__getitem__
    prompts = Prompts(from_examples("t", numbered(10, concept), compare_concepts=True), Protocol(k=3))
    assert +prompts.counts == {"few_of_its_concept": 6}
    shown = collections.defaultdict(set)
    for record in prompts.records:
        shown[record["condition"]] |= {concept(int(one)) for one in record["demonstrations"]}
    assert sorted((one["id"], one["condition"]) for one in prompts.records) == [
        (i, condition) for i in "6789" for condition in ("concept", "random")
    ]
    assert shown["concept"] == {"d"} < shown["random"]
    with pytest.raises(CoatError, match="Lower --k"):
        records(prompts.task, k=4)


def test_draws_follow_the_seed_but_not_the_file_s_order_or_the_limit():
    task = from_examples("t", numbered(40))
    assert records(task)[:7] == records(from_examples("t", numbered(40)[::-1]), limit=7) != records(task, seed=1)[:7]
    asked = from_examples("t", [Example(str(i), f"q{i}", ("a",)) for i in range(2000)], numbered(10))
    counts = collections.Counter(shown for record in records(asked) for shown in record["demonstrations"])
    assert (len(counts), min(counts.values()) > 530, max(counts.values()) < 670) == (10, True, True)


def test_changed_labels_reach_demonstrations_options_and_reference(folders):
    (task,) = find_tasks(["label_reliance_cb"], folders)
    all_records = records(task)
    for plain, nonsense, flipped in zip(*(all_records[i::3] for i in range(3)), strict=True):
        for changed, labels in ((nonsense, ["Foo", "Bar", "Baz"]), (flipped, ["No", "Maybe", "Yes"])):
            swap = dict(zip(["Yes", "No", "Maybe"], labels, strict=True))

            def tokens(record):
                return f"{record['prompt']} {record['references'][0]}".replace(",", "").replace(".", "").split()

            assert tokens(changed) == [swap.get(token, token) for token in tokens(plain)]
            assert changed["labels"] == labels


def test_nested_rows_are_flattened_and_every_answer_is_a_reference(folders):
    record, multirc = (records(task, k=0) for task in find_tasks(["ReCoRD", "super_glue/MultiRC"], folders))
    assert (len(record), record[0]["references"], record[0]["labels"]) == (12, ["Ann", "Bob"], ["Ann", "Bob"])
    assert {one["references"][0] for one in multirc if "1 cups" in one["prompt"]} == {"Yes", "right", "True"}


def test_a_group_skips_missing_tasks_but_a_named_task_is_needed(folders, caplog):
    found = limit_templates(find_tasks(["super_glue"], folders), 1, {"cb": None})
    assert {task.dataset: len(task.templates) for task in found} == {"cb": 3, "record": 1, "multirc": 1}
    assert "goes on without super_glue_axg" in caplog.text
    for name, message in (("boolq", "coat data fetch super_glue"), ("ni_reasoning", "fetch"), ("superglue", "mean")):
        with pytest.raises(CoatError, match=message):
            find_tasks([name], folders)


@pytest.mark.parametrize(
    ("row", "message"),
    [({"idx": 0, "premise": "p", "label": "neutral"}, "no 'hypothesis'"), ({"label": "maybe"}, "'maybe' isn't one of")],
)
def test_a_bad_official_row_is_named(tmp_path, row, message):
    support.write_jsonl(evaluation_data.write_super_glue(tmp_path) / "super_glue/CB/val.jsonl", [row])
    with pytest.raises(CoatError, match=rf"val\.jsonl, line 1: .*{message}"):
        find_tasks(["cb"], Folders(tmp_path))


def test_an_instruction_task_by_file_and_by_number(tmp_path):
    path = evaluation_data.write_instruction_task(tmp_path / "natural_instructions/tasks/task20_v1.1_x.json")
    evaluation_data.write_instruction_task(path.with_name("task200_other.json"), ("yes", "no"))
    by_file, by_name = (records(find_tasks([name], Folders(tmp_path))[0]) for name in (path, "task20"))
    assert by_file == by_name
    assert (by_file[0]["prompt"][:19], by_file[0]["labels"]) == ("Say 1 or 2.\nInput: ", ["1", "2"])


def test_a_user_s_file_needs_no_concept_and_takes_demonstrations_from_another(tmp_path, qa_file):
    (tmp_path / "mine.csv").write_text("input,label\n" + "".join(f"text {i},{i % 2}\n" for i in range(6)))
    first = records(find_tasks([tmp_path / "mine.csv"], reading=Reading(demos=str(qa_file)))[0])[0]
    assert (first["task"], {shown[0] for shown in first["demonstrations"]}) == ("mine", {"q"})
    (task,) = find_tasks([qa_file], reading=Reading(options=DataOptions(concept="first-word")))
    assert task.conditions == ("random", "concept")


def test_samples_need_ids_of_their_own():
    with pytest.raises(CoatError, match="2 rows have the id '0'"):
        from_examples("t", numbered(1) + numbered(2))


def test_a_run_s_held_out_concepts_can_be_asked_about(tmp_path, qa_file):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "held_out_concepts": ["who"]}))
    (task,) = find_tasks([qa_file], reading=Reading(unseen_by=str(tmp_path)))
    assert (len(task.samples), {row.fields["input"][:3] for row in task.pool}) == (20, {"Who"})


@pytest.mark.parametrize(
    "text", ["{{ text.__class__.__mro__ }}", "{{ items.append(1) }}", "{{ text * 10000000000 }}", "{{ txet }}", "{% if"]
)
def test_a_template_that_is_unsafe_or_broken_is_refused_by_name(text):
    with pytest.raises(CoatError, match="mine can't be rendered"):
        JinjaTemplate(f"{text} ||| x", None, "mine")({"text": "a", "items": []}, "random")


def test_a_row_s_text_is_never_template_syntax():
    wording = JinjaTemplate("{{ text }} ||| {{ answer_choices[0] }}", "a ||| b", "")(
        {"text": "{{ 1 }} ||| x"}, "random"
    )
    assert (wording.input, wording.references) == ("{{ 1 }} ||| x", ("a",))


@pytest.mark.parametrize(
    ("fact", "verb"),
    [
        ("plants need light", "need"),
        ("a change in heat causes rock to crack", "cause"),
        ("glass can be made of sand", "make"),
        ("if it freezes then water does not flow", "flow"),
        ("a heat source is a kind of object", "be"),
    ],
)
def test_the_main_verb(fact, verb):
    assert main_verb(fact) == verb


def test_real_tasks_have_their_published_sizes_and_labels(data_dir):
    tasks = {task.dataset: task for task in find_tasks(["super_glue"], Folders(data_dir))}
    sizes = {"axg": 356, "axb": 1104, "wsc": 104, "cb": 56, "rte": 277, "wic": 638, "boolq": 3270, "multirc": 4848}
    assert {name: len({row.id for row in tasks[name].samples}) for name in sizes} == sizes
    # "The cat sat on the mat" doesn't entail "The cat did not sit on the mat".
    assert tasks["axb"].templates["follows"](tasks["axb"].samples[0].fields, "random").references == ("No",)


def test_every_promptsource_template_renders(data_dir):
    tasks = find_tasks(["super_glue"], Folders(data_dir, data_dir / "promptsource"))
    used = {task.dataset: {one["template"] for one in records(task, limit=6)} for task in tasks}
    assert used == {task.dataset: set(task.templates) for task in tasks}
    assert [len(used[name]) for name in ("cb", "copa", "record")] == [15, 12, 20]


def test_real_demonstrations_share_a_concept(data_dir):
    names = [name for name in groups()["concepts"] if name != "concepts_teabreac"]
    for task in find_tasks(names, Folders(data_dir)):
        concepts = {row.id: set(row.concepts) for row in task.pool}
        sharing = collections.Counter()
        for record in records(task, limit=50):
            sharing[record["condition"]] += sum(
                bool(concepts[record["id"]] & concepts[i]) for i in record["demonstrations"]
            )
        assert sharing["random"] < 40 < sharing["concept"] == 150, task.name


def test_the_listed_english_tasks_are_those_whose_answers_stand_in_the_instruction(data_dir):
    files = sorted(data_dir.glob("natural_instructions/tasks*/*.json"))
    english = set((data_dir / "natural_instructions/splits/default/test_tasks.txt").read_text().split())
    tasks = [natural_instructions.read_file(path) for path in files if path.stem in english]
    closed = {task.name for task in tasks if task.samples[0].fields["labels"]}
    assert closed == {task.name for task in tasks} & set(groups()["ni_english"]) != set()
