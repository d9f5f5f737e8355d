"""From rows that hold several examples to a row for each.

Those are conversations, as OpenAI's `messages`, ShareGPT's `conversations` and TRL's `prompt` and `completion` hold
them, and questions under a passage, as in SQuAD, MRQA, DROP, CoQA, QuAC, MultiRC and ReCoRD.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from coat_jax.data.readers.records import Origin, Record
from coat_jax.errors import CoatError

_SYSTEM, _USER, _ASSISTANT, _TOOL = "System", "User", "Assistant", "Tool"
_SPEAKERS = {
    _SYSTEM: ("system", "developer"),
    _USER: ("user", "human"),
    _ASSISTANT: ("assistant", "gpt", "chatgpt", "model", "bot", "bard", "bing"),
    _TOOL: ("tool", "function", "function_call", "observation"),
}
_ROLES = {name: role for role, names in _SPEAKERS.items() for name in names}
CHATS = ("messages", "conversations", "conversation", "prompt", "input")
# The top-level fields that this layout reads.
CHAT_FIELDS = (*CHATS, "completion", "system", "id")
# The field that holds a question of a conversation after the questions and answers before it.
DIALOGUE = "dialogue"

_QUESTION_LISTS = ("qas", "qa_pairs", "questions")
_QUESTIONS = ("question", "question_text", "query", "input_text")
_PASSAGES = ("context", "context_text", "passage", "story", "article", "paragraph", "text")
_ANSWER_TEXTS = ("text", "texts", "input_text")
_VERDICTS = ("label", "isAnswer")
# The top-level fields that these layouts read.
PASSAGE_FIELDS = (*_QUESTION_LISTS, *_PASSAGES, "paragraphs", "data", "answers", "additional_answers", "id", "source")


@dataclasses.dataclass(frozen=True)
class _Turn:
    role: str
    text: str
    learned: bool


def _is_turns(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) and one.keys() & {"role", "from"} for one in value)


def _text(message: Record) -> str:
    """A message's content is a text, or a list of parts. One that only calls a tool has none."""
    content = next((message.fields[name] for name in ("content", "value", "text") if name in message.fields), None)
    if not isinstance(content, list):
        return message.as_text(content, "content").strip()
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    if None in texts:
        raise CoatError(f"{message.where}: a part of the message isn't text. Remove that part, or the row.")
    return "\n".join(message.as_text(text, "content") for text in texts).strip()


def _turns(record: Record, name: str, *, learned: bool) -> Iterator[_Turn]:
    for number, one in enumerate(record.fields[name], 1):
        message = Record.of(f"{record.where}, message {number} of {name!r}", one)
        speaker = message.as_text(message.fields.get("role", message.fields.get("from")), "role").strip()
        if speaker.lower() not in _ROLES:
            raise CoatError(f"{message.where}: the role {speaker[:40]!r} must be system, user, assistant or tool.")
        role, text = _ROLES[speaker.lower()], _text(message)
        if text or not message.fields.keys() & {"tool_calls", "function_call"} or role != _ASSISTANT:
            yield _Turn(role, text, learned and message.fields.get("weight") not in ("0", "0.0"))


def _exchange(record: Record, before: list[_Turn], answer: _Turn | None) -> dict[str, Any]:
    """The user's last message is the input, and whatever else was said before the answer is its context."""
    question = next((turn for turn in reversed(before) if turn.role == _USER), None)
    if question is None:
        raise CoatError(f"{record.where}: the chat has no message from the user. Add one, or remove the row.")
    system = [turn.text for turn in before if turn.role == _SYSTEM]
    others = [turn for turn in before if turn is not question and turn.role != _SYSTEM]
    fields = {name: value for name, value in record.fields.items() if not _is_turns(value)}
    fields |= {
        "input": question.text,
        "context": "\n".join(f"{turn.role}: {turn.text}" for turn in others) or fields.get("context"),
        "system": "\n".join(system) or fields.get("system"),
    }
    return fields | ({"target": answer.text} if answer else {})


def exchanges(record: Record, name: str, targets: Collection[str]) -> Iterator[Record]:
    """A row for each answer of the chat in the field `name`. Without `targets`, one for the user's last message alone.

    A chat that ends in the user's message has its answer in one of the fields `targets`, or else has none.
    """
    is_prompt = name in ("prompt", "input")
    turns = list(_turns(record, name, learned=not is_prompt))
    if is_prompt and _is_turns(record.fields.get("completion")):
        turns += _turns(record, "completion", learned=True)
    asked = [i for i, turn in enumerate(turns) if turn.role == _USER] or [len(turns)]
    answers = [i for i, turn in enumerate(turns) if turn.role == _ASSISTANT and turn.learned and i > asked[0]]
    is_open = not any(turn.role == _ASSISTANT for turn in turns[asked[-1] :])
    if not targets:
        rows = [_exchange(record, turns[: asked[-1] + 1], None)]
    elif is_open and any(name in record.fields for name in targets):
        rows = [_exchange(record, turns, None)]
    else:
        rows = [_exchange(record, turns[:i], turns[i]) for i in answers]
        if is_open or not rows:
            rows.append(_exchange(record, turns, None) | {"target": None})
    chat_id = record.as_text(record.fields.get("id"), "id")
    for number, fields in enumerate(rows, 1):
        if len(rows) == 1:
            yield Record(record.where, fields, Origin.CHAT)
        else:
            row_id = {"id": f"{chat_id}.{number}"} if chat_id else {}
            yield Record(f"{record.where}, answer {number}", fields | row_id, Origin.CHAT)


def is_header(record: Record) -> bool:
    """Whether it is the line that starts a file of MRQA's."""
    return list(record.fields) == ["header"] and isinstance(record.fields["header"], dict)


def _list_name(fields: Any) -> str | None:
    if not isinstance(fields, dict):
        return None
    return next((name for name in _QUESTION_LISTS if isinstance(fields.get(name), list)), None)


def is_article(record: Record) -> bool:
    """Whether it is in SQuAD's layout, with questions under each of several paragraphs."""
    paragraphs = record.fields.get("paragraphs")
    return isinstance(paragraphs, list) and any(isinstance(one, dict) and "qas" in one for one in paragraphs)


def _without(fields: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def _opened(record: Record) -> Record:
    """MultiRC and ReCoRD keep a passage's text in an object, and MultiRC its questions too."""
    for name in ("passage", "paragraph"):
        inner = record.fields.get(name)
        if isinstance(inner, dict) and "text" in inner and (_list_name(inner) or _list_name(record.fields)):
            return Record(record.where, record.fields | _without(inner, "text") | {name: inner["text"]})
    return record


def _has_questions(fields: Any) -> bool:
    """Whether there are questions in it, at any of the depths that the layouts have."""
    if not isinstance(fields, dict):
        return False
    inner = [fields.get("passage"), fields.get("paragraph")]
    inner += fields["paragraphs"] if isinstance(fields.get("paragraphs"), list) else []
    return any(map(_list_name, [fields, *inner]))


def _passages(record: Record) -> Iterator[Record]:
    """The passages in a record, or else the record."""
    fields = record.fields
    for name, kind in (("paragraphs", "paragraph"), ("data", "item")):
        if isinstance(fields.get(name), list) and any(map(_has_questions, fields[name])):
            shared = _without(fields, name) if len(fields[name]) == 1 else _without(fields, name, "id")
            for number, one in enumerate(fields[name], 1):
                part = Record.of(f"{record.where}, {kind} {number}", one)
                if name == "paragraphs" and not _list_name(part.fields):
                    raise CoatError(f"{part.where}: a paragraph in SQuAD's layout needs a list called 'qas'.")
                yield from _passages(Record(part.where, shared | part.fields))
            return
    if fields and not _has_questions(fields) and all(map(_list_name, fields.values())):  # DROP's, by their ids.
        yield from (Record.of(f"{record.where}, passage {key}", {"id": key} | one) for key, one in fields.items())
    else:
        yield _opened(record)


def _answer_texts(answer: Any) -> Any:
    """CoQA's `input_text` is the answer, and its other parts say where that is found."""
    if isinstance(answer, dict):
        return next((answer[name] for name in _ANSWER_TEXTS if name in answer), answer)
    return answer


def _listed_beside(passage: Record, count: int) -> list[dict[str, Any]]:
    """For each question, its part of the lists that run beside the questions, as in CoQA and its copies."""
    fields, parts = passage.fields, [dict[str, Any]() for _ in range(count)]
    if (answers := _answer_texts(fields.get("answers"))) is not None:
        if not (isinstance(answers, list) and len(answers) == count):
            raise CoatError(f"{passage.where}: 'answers' must be a list with an item for each of {count} questions.")
        more = fields.get("additional_answers")
        lists = [answers, *(more.values() if isinstance(more, dict) else ())]
        for i, part in enumerate(parts):
            part["answers"] = [_answer_texts(one[i]) for one in lists if isinstance(one, list) and len(one) == count]
    if isinstance(options := fields.get("options"), list) and len(options) == count:
        for part, one in zip(parts, options, strict=True):
            part["options"] = one
    return parts


def _right_answers(answers: Any) -> Any:
    """MultiRC lists wrong answers too. Its test split doesn't say which are right, and so has none."""
    if not (isinstance(answers, list) and all(isinstance(one, dict) for one in answers)):
        return answers
    if not any(set(one) == {"text", "idx"} or _verdict(one) in ("0", "false") for one in answers):
        return answers
    return [one for one in answers if _verdict(one) in ("1", "true")]


def _verdict(answer: Mapping[str, Any]) -> str:
    return next((str(answer[name]).lower() for name in _VERDICTS if name in answer), "")


def _question(passage: Record, own: Record, number: int, count: int) -> Record:
    """The question with its passage's fields, under the usual names."""
    shared = _without(passage.fields, *_QUESTION_LISTS, "id")
    fields = shared | own.fields
    if "question" not in fields and (name := next((name for name in _QUESTIONS[2:] if name in own.fields), None)):
        fields["question"] = fields[name]
    if (name := next((name for name in _PASSAGES if name in fields), "context")) not in _PASSAGES[:3]:
        fields["context"] = fields[name]
    if "answers" in fields:
        fields["answers"] = _right_answers(fields["answers"])
    if "answer" in fields and isinstance(fields.get("validated_answers"), list):
        fields["answer"] = [fields["answer"], *fields["validated_answers"]]
    if "id" not in fields and "qid" in own.fields:
        fields["id"] = fields["qid"]
    if "id" not in fields and (passage_id := passage.as_text(passage.fields.get("id"), "id")):
        fields["id"] = passage_id if count == 1 else f"{passage_id}.{number}"
    return Record(own.where, fields, Origin.PASSAGE)


def _first_answer(answers: Any) -> Any:
    while isinstance(answers, list):
        answers = answers[0] if answers else ""
    return _answer_texts(answers)


def _with_dialogue(rows: list[Record]) -> Iterator[Record]:
    said: list[str] = []
    for row in rows:
        said.append(row.as_text(row.fields.get("question"), "question"))
        yield dataclasses.replace(row, fields=row.fields | {DIALOGUE: " ".join(said)})
        said.append(row.as_text(_first_answer(row.fields.get("orig_answer") or row.fields.get("answers")), "answers"))


def _is_conversation(rows: list[Record]) -> bool:
    """CoQA numbers its turns, and QuAC says whether to follow each up. Their copies have a story or `followups`."""
    return bool(rows) and (
        not rows[0].fields.keys().isdisjoint(("turn_id", "followup", "followups"))
        or {"story", "source"} <= rows[0].fields.keys()
    )


def questions(record: Record) -> Iterator[Record]:
    """A row for each question under a passage of the record. One without such questions stays as it is."""
    for passage in _passages(record):
        if not (name := _list_name(passage.fields)):
            yield passage
            continue
        listed = passage.fields[name]
        beside = _listed_beside(passage, len(listed)) if name == "questions" else [{}] * len(listed)
        rows = []
        for number, (one, more) in enumerate(zip(listed, beside, strict=True), 1):
            own = Record.of(f"{passage.where}, question {number}", {"question": one} if isinstance(one, str) else one)
            rows.append(_question(passage, Record(own.where, more | own.fields), number, len(listed)))
        yield from _with_dialogue(rows) if _is_conversation(rows) else rows


def flattened(records: Iterable[Record], inputs: Collection[str], targets: Collection[str]) -> Iterator[Record]:
    """The rows, an example each. A row that has a text in one of the fields `inputs` is an example already.

    `targets` are the fields that may hold a row's target, and none if its input alone is wanted.
    """
    for record in records:
        if is_article(record):
            yield from questions(record)
        elif any(isinstance(record.fields.get(name), str) for name in inputs):
            yield record
        elif chat := next((name for name in CHATS if _is_turns(record.fields.get(name))), None):
            yield from exchanges(record, chat, targets)
        elif not is_header(record):
            yield from questions(record)
