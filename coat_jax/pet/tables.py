"""Finds the texts and the labels of a table that comes without a task file."""

import logging
from collections.abc import Sequence
from pathlib import Path

from coat_jax.data.field_names import BOOKKEEPING, LABEL_NAMES
from coat_jax.data.label_doubts import Spellings
from coat_jax.data.readers.class_labels import NO_LABEL, ClassName, label_number, name_field
from coat_jax.data.readers.doubts import Doubts
from coat_jax.data.readers.records import Record, field_key
from coat_jax.data.readers.rows import read_records
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.pet.general_task import wordless_task
from coat_jax.pet.task import Task, label_key

logger = logging.getLogger(__name__)

_LABELS = (*LABEL_NAMES, "target", "topic")
# The first that a table has is taken.
_TEXTS = [
    *[("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2"), ("text1", "text2")],
    *[("text_a", "text_b"), ("question", "sentence"), ("title", "text")],
    *[(name,) for name in ("text", "sentence", "utterance", "query", "input", "review", "comment", "message")],
]


def _unclear(first: Record, what: str, flag: str) -> CoatError:
    return CoatError(
        f"{first.where}: it isn't clear which field holds the {what}; the row has {', '.join(first.fields)}. Name it "
        f"with {flag}. A table needs a header, or else a task file with its `columns`."
    )


def _label_field(first: Record, texts: Sequence[str]) -> str:
    free = [name for name in first.fields if name not in texts and not BOOKKEEPING.fullmatch(name)]
    usual = [name for name in _LABELS if name in free] or [n for n in free if isinstance(first.fields[n], ClassName)]
    if not usual and not (texts and len(free) == 1):
        raise _unclear(first, "label", "--label-field")
    return (usual or free)[0]


def _fields(first: Record, texts: Sequence[str], label: str | None) -> tuple[Sequence[str], str]:
    if absent := [name for name in (*texts, label) if name and name not in first.fields]:
        hint = did_you_mean(absent[0], first.fields)
        raise CoatError(f"{first.where}: there is no field {absent[0]!r}; the row has {', '.join(first.fields)}.{hint}")
    texts = texts or next((names for names in _TEXTS if set(names) <= first.fields.keys() - {label}), ())
    label = label or _label_field(first, texts)
    taken = (*texts, label, name_field(first, label))
    others = [name for name in first.fields if name not in taken and not BOOKKEEPING.fullmatch(name)]
    if not texts and len(others) == 1:
        texts, others = others, []
    if not texts:
        raise _unclear(first, "text", "--text-field, twice for a pair of texts")
    unread = f" Not read: {', '.join(others)}." if others else ""
    logger.info("Fields: text from %s, label from %s.%s", " and ".join(texts), label, unread)
    return texts, label


def _labels(records: Sequence[Record], field: str, *, named: bool) -> list[str]:
    cells = [one.as_text(one.fields.get(name_field(one, field) or field), field).strip() for one in records]
    minus = [one for one, cell in zip(records, cells, strict=True) if label_number(cell) == NO_LABEL]
    if minus and not named and len({label_key(cell) for cell in cells if cell}) > 2:
        raise CoatError(
            f"{minus[0].where}: the label {NO_LABEL} may be a class, or mean that the row has none. If it is a class, "
            f"say so with --label-field {field}. Otherwise leave such labels empty."
        )
    spellings = Spellings(doubts := Doubts())
    for record, cell in zip(records, cells, strict=True):
        spellings.check(record.where, cell)
    doubts.report()
    return [cell for cell in cells if cell]


def task_of_table(
    path: Path, text_fields: Sequence[str] = (), label_field: str | None = None, encoding: str | None = None
) -> Task:
    """A `wordless_task`. Fields that aren't named are found by their usual names."""
    texts, label = list(map(field_key, text_fields)), label_field and field_key(label_field)
    wanted = {*texts, *([label] if label else _LABELS), *(name for names in _TEXTS for name in names)}
    if not (records := list(read_records(path, encoding=encoding, wanted=wanted))):
        raise CoatError(f"{path} has no rows.")
    found_texts, found_label = _fields(records[0], texts, label)
    labels = _labels(records, found_label, named=bool(label))
    return wordless_task(path.name, labels, found_texts, found_label)
