"""Reads a task's rows: its texts, and the label and group where a row has them."""

import csv
import dataclasses
import itertools
import logging
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from coat_jax.data.records import Record, field_key, read_records
from coat_jax.data.text_files import read_lines
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.pet.task import Task, label_key

logger = logging.getLogger(__name__)

_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".tab": "\t,;|"}
_HEADER_WITHIN = 20


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """`texts` follow the task's `text_fields`, and `label` indexes its `label_names`."""

    id: str
    texts: tuple[str, ...]
    label: int | None = None
    group: str = ""


def _cell(record: Record, field: str, *, required: bool = False) -> str:
    if required and field_key(field) not in record.fields:
        raise CoatError(
            f"{record.where}: there is no field called {field!r}; the row has {', '.join(record.fields) or 'none'}."
            f"{did_you_mean(field, record.fields)} Rename the field, or change the task file. For a table without a "
            "header, list its `columns` there."
        )
    value = record.fields.get(field_key(field))
    if isinstance(value, list | dict):
        raise CoatError(f"{record.where}: {field!r} must be one text, not a {type(value).__name__}.")
    text = "" if value is None else str(value)
    if text.encode(errors="replace").decode() != text:
        raise CoatError(f"{record.where}: {field!r} holds half of a surrogate pair. Mend that escape.")
    return text


def label_index(task: Task, label: str, where: str) -> int:
    if (index := task.label_indices.get(label_key(label))) is None:
        known = [name if value == name else f"{value} ({name})" for value, name in task.labels.items()]
        raise CoatError(
            f"{where}: {label[:40]!r} isn't one of the task's labels: {', '.join(known or task.label_names)}."
            f"{did_you_mean(label, task.label_names)}"
        )
    return index


def to_row(task: Task, record: Record, number: int, *, labels: bool = True) -> Row:
    """Without an `id`, a row's is its `number`. An empty label means that it has none."""
    texts = []
    for fields in task.text_fields.values():
        text = " ".join(_cell(record, field, required=True) for field in fields)
        for old, new in task.replace.items():
            text = text.replace(old, new)
        texts.append(text if text.strip() else "")
    if not any(texts):
        raise CoatError(f"{record.where}: the text is empty. Fill it in or remove the row.")
    label = _cell(record, task.label).strip() if labels else ""
    return Row(
        _cell(record, "id").strip() or str(number),
        tuple(texts),
        label_index(task, label, record.where) if label else None,
        _cell(record, task.group).strip() if task.group else "",
    )


def text_record(task: Task, text: str, where: str) -> Record:
    """A lone text goes into the task's first field, and tabs separate further ones."""
    fields = list(dict.fromkeys(field for fields in task.text_fields.values() for field in fields))
    return Record.of(where, dict(itertools.zip_longest(fields, text.split("\t", len(fields) - 1))))


def _without_header(task: Task, path: Path, delimiters: str) -> Iterator[Record]:
    """The rows of a table with the task's `columns`, or with all of them but the label."""
    unlabelled = tuple(column for column in task.columns if column != task.label)

    def reader(delimiter: str, strict: bool) -> Iterator[tuple[str, list[str]]]:
        rows = csv.reader(read_lines(path, task.encoding), delimiter=delimiter, strict=strict, skipinitialspace=True)
        start = 1
        try:
            for cells in rows:
                if any(cell.strip() for cell in cells):
                    yield f"{path}, line {start}", cells
                start = rows.line_num + 1
        except csv.Error as error:
            raise CoatError(f"{path}, line {start}: a cell is broken ({error}). Double the quotes in it.") from error

    firsts = {delimiter: next(reader(delimiter, False), ("", []))[1] for delimiter in delimiters}
    labelled = [d for d in delimiters if any(label_key(cell) in task.label_indices for cell in firsts[d])]
    fitting = [d for width in (len(task.columns), len(unlabelled)) for d in delimiters if len(firsts[d]) == width]
    # Commas inside a text can split a row into the right number of cells by chance, but don't set a label apart.
    delimiter = min(fitting or delimiters, key=lambda d: d not in labelled)
    has_label = len(firsts[delimiter]) != len(unlabelled) or delimiter in labelled
    columns = task.columns if has_label else unlabelled
    for where, cells in reader(delimiter, True):
        if len(cells) < len(columns) or any(cell.strip() for cell in cells[len(columns) :]):
            raise CoatError(
                f"{where}: the row has {len(cells)} cells, not one each for {', '.join(columns)}. "
                f"Quote cells that hold {delimiter!r}, or start the file with a header that has these names."
            )
        yield Record.of(where, dict(zip(columns, cells, strict=False)))


def _records(task: Task, path: Path) -> Iterator[Record]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".txt":
        lines = enumerate(read_lines(path, task.encoding), 1)
        return (text_record(task, line.rstrip("\n"), f"{path}, line {n}") for n, line in lines if line.strip())
    wanted = {field_key(field) for fields in task.text_fields.values() for field in fields}
    if task.columns and suffix in _DELIMITERS:
        head = list(itertools.islice(read_lines(path, task.encoding), _HEADER_WITHIN))
        names = wanted | {field_key(task.label)}
        cells = (cell for line in head for delimiter in _DELIMITERS[suffix] for cell in line.split(delimiter))
        if not any(field_key(cell.strip().strip('"')) in names for cell in cells):
            return _without_header(task, path, _DELIMITERS[suffix])
    return read_records(path, encoding=task.encoding, wanted=wanted | {field_key(task.label)})


def read_rows(
    task: Task, path: Path, *, labels: bool = True, where: Mapping[str, Collection[str]] | None = None
) -> list[Row]:
    """The rows of a JSONL, JSON, CSV or TSV file, or the lines of a `.txt` file."""
    rows = [
        to_row(task, record, number, labels=labels)
        for number, record in enumerate(_records(task, path), 1)
        if all(_cell(record, field, required=True) in values for field, values in (where or {}).items())
    ]
    if not rows:
        raise CoatError(f"{path} has no rows{' that fit the `where` of the task' if where else ''}.")
    return rows
