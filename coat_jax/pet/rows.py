"""Reads a task's rows: its texts, and the label and group where a row has them."""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from coat_jax.data import layouts
from coat_jax.data.copies import copy_key
from coat_jax.data.label_tables import table_fields
from coat_jax.data.readers.class_labels import NO_LABEL, ClassName, label_number, name_field
from coat_jax.data.readers.files import read_lines
from coat_jax.data.readers.records import Doubts, Record, composed, field_key
from coat_jax.data.readers.rows import is_plain_text, read_records
from coat_jax.data.readers.table_rows import Headerless
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.pet.task import Task
from coat_jax.storage.identity import recorded

logger = logging.getLogger(__name__)


@recorded("Row", "id texts label group")
@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """`texts` follow the task's `text_fields`, and `label` indexes its `label_names`."""

    id: str
    texts: tuple[str, ...]
    label: int | None = None
    group: str = ""

    @property
    def text(self) -> str:
        return " ".join(self.texts)


def _require(record: Record, fields: Iterable[str]) -> None:
    if missing := [field for field in dict.fromkeys(fields) if field_key(field) not in record.fields]:
        raise CoatError(
            f"{record.where}: there is no field called {' or '.join(map(repr, missing))}; the row has "
            f"{', '.join(record.fields) or 'none'}.{did_you_mean(missing[0], record.fields)} Rename the fields, or "
            "change the task file. For a table without a header, list its `columns` there."
        )


def fields_of_texts(task: Task) -> list[str]:
    return list(dict.fromkeys(field for fields in task.text_fields.values() for field in fields))


def _cell(record: Record, field: str) -> str:
    return record.as_text(record.fields.get(field_key(field)), field)


def label_index(task: Task, label: str, where: str) -> int:
    if (index := task.index_of(label)) is None:
        known = [name if value == name else f"{value} ({name})" for value, name in task.labels.items()]
        raise CoatError(
            f"{where}: {label[:40]!r} isn't one of the task's labels: {', '.join(known or task.label_names)}."
            f"{did_you_mean(label, task.label_names)}"
        )
    return index


def _class_label(task: Task, label: ClassName) -> str:
    """A task may know a dataset's classes by their numbers alone, unless the names that it knows say otherwise."""
    by_name = [task.index_of(str(name)) for name in label.names]
    numbers_agree = all(
        index in (None, task.index_of(str(number))) or label_number(name) is not None
        for number, (name, index) in enumerate(zip(label.names, by_name, strict=True))
    )
    if label and None in by_name and numbers_agree and task.index_of(str(label.number)) is not None:
        return str(label.number)
    return str(label)


def _label(task: Task, record: Record) -> str:
    """The row's label, by its name where the file has one that the task knows. Empty if the row has none."""
    value = record.fields.get(field_key(task.label))
    if isinstance(value, ClassName):
        return composed(_class_label(task, value))
    spelt = name_field(record, field_key(task.label))
    if spelt and task.index_of(name := _cell(record, spelt)) is not None:
        return name
    return "" if _marks_no_label(task, record) else _cell(record, task.label).strip()


def _marks_no_label(task: Task, record: Record) -> bool:
    number = label_number(record.fields.get(field_key(task.label)))
    return number == NO_LABEL and task.index_of(str(NO_LABEL)) is None


def to_row(task: Task, record: Record, number: int, *, labels: bool = True) -> Row:
    """Without an `id`, a row's is its `number`. An empty label means that it has none."""
    _require(record, fields_of_texts(task))
    texts = []
    for fields in task.text_fields.values():
        text = " ".join(_cell(record, field) for field in fields)
        for old, new in task.replace.items():
            text = text.replace(old, new)
        texts.append(text if text.strip() else "")
    if not any(texts):
        raise CoatError(f"{record.where}: the text is empty. Fill it in or remove the row.")
    label = _label(task, record) if labels else ""
    return Row(
        _cell(record, "id").strip() or str(number),
        tuple(texts),
        label_index(task, label, record.where) if label else None,
        _cell(record, task.group).strip() if task.group else "",
    )


def text_record(task: Task, text: str, where: str) -> Record:
    """A lone text goes into the task's first field, and tabs separate further ones."""
    fields = fields_of_texts(task)
    if task.relates_two_texts and "\t" not in text:
        raise CoatError(f"{where} is one text, and this task relates {' and '.join(fields)}. Separate them with a tab.")
    return Record.of(where, dict(itertools.zip_longest(fields, text.split("\t", len(fields) - 1))))


def _records(task: Task, path: Path, labels: bool) -> Iterator[Record]:
    texts, label = list(map(field_key, fields_of_texts(task))), field_key(task.label)
    headerless = None
    if task.columns:
        headerless = Headerless(task.columns, task.label, lambda cell: task.index_of(cell) is not None)
    if is_plain_text(path, task.encoding, [*texts, label], headerless):
        lines = enumerate(read_lines(path, task.encoding), 1)
        return (text_record(task, line.rstrip("\n"), f"{path}, line {n}") for n, line in lines if line.strip())
    records = read_records(path, encoding=task.encoding, wanted=[*texts, label], headerless=headerless)
    records = layouts.flattened(records, texts, [label] if labels else [])
    return records if labels else (_with_texts(one, texts) for one in records)


def _with_texts(record: Record, texts: Sequence[str]) -> Record:
    """Rows to label may have their texts under any of the usual names."""
    found = table_fields(record).texts if record.fields.keys().isdisjoint(texts) else ()
    renamed = {name: record.fields[own] for name, own in zip(texts, found, strict=False) if len(found) == len(texts)}
    return dataclasses.replace(record, fields=record.fields | renamed) if renamed else record


def _fits(record: Record, where: Mapping[str, Collection[str]]) -> bool:
    """Whether the row has one of the values in each field. A class counts by its name or its number."""
    _require(record, where)
    for field, values in where.items():
        value = record.fields[field_key(field)]
        if _cell(record, field) not in values and not (isinstance(value, ClassName) and str(value.number) in values):
            return False
    return True


def read_rows(
    task: Task, path: Path, *, labels: bool = True, where: Mapping[str, Collection[str]] | None = None
) -> list[Row]:
    """The rows of a data file, or the lines of a `.txt` file."""
    rows, doubts = [], Doubts()
    for number, record in enumerate(_records(task, path, labels), 1):
        if _fits(record, where or {}):
            rows.append(to_row(task, record, number, labels=labels))
            if labels and _marks_no_label(task, record):
                doubts.note(record.where, f"the label is {NO_LABEL}", "Such a row is read as having no label.")
    doubts.report()
    if not rows:
        raise CoatError(f"{path} has no rows{' that fit the `where` of the task' if where else ''}.")
    return rows


def _key(row: Row) -> int:
    return copy_key(" | ".join(row.texts))


def keys_of(rows: Iterable[Row]) -> frozenset[int]:
    """By these, copies of the rows are known."""
    return frozenset(map(_key, rows))


def unscored_if_among(rows: Sequence[Row], trained_keys: Collection[int]) -> list[Row]:
    """The rows, of which the copies of training rows have lost their labels: they get a prediction, but no score."""
    copies = [row.label is not None and _key(row) in trained_keys for row in rows]
    if any(copies):
        logger.warning(
            "%d of %d test rows aren't scored, as they are also labelled training rows.", sum(copies), len(rows)
        )
    return [dataclasses.replace(row, label=None) if copy else row for row, copy in zip(rows, copies, strict=True)]
