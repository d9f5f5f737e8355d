"""Conversations, as OpenAI's `messages`, ShareGPT's `conversations` and TRL's `prompt` and `completion` hold them."""

import dataclasses
from collections.abc import Collection, Iterator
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
FIELDS = (*CHATS, "completion", "system", "id")


@dataclasses.dataclass(frozen=True)
class _Turn:
    role: str
    text: str
    learned: bool


def _is_turns(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(one, dict) and one.keys() & {"role", "from"} for one in value)


def is_chat(record: Record) -> bool:
    return any(_is_turns(record.fields.get(name)) for name in CHATS)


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


def exchanges(record: Record, targets: Collection[str]) -> Iterator[Record]:
    """A row for each answer of the assistant. Without `targets`, one for the user's last message alone.

    A chat that ends in the user's message has its answer in one of the fields `targets`, or else has none.
    """
    name = next(name for name in CHATS if _is_turns(record.fields.get(name)))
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
