"""The record of a prediction, which every model and classifier gives, and the files that such records go into."""

import contextlib
import csv
import dataclasses
import gzip
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from coat_jax.data.readers.rows import read_records, suffix_of
from coat_jax.errors import CoatError
from coat_jax.settings import SettingsGroup, setting
from coat_jax.storage.files import replacing
from coat_jax.storage.outputs import claimed
from coat_jax.terminal import as_cell, visible

Prediction = dict[str, Any]
_ALWAYS = {"id", "input", "prediction"}
_SOMETIMES = {"demonstrations", "cut", "confidence", "probabilities", "reference", "copy", "abstained"}
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_UNWRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".arrow", ".feather")


def labelled_record(row_id: str, text: str, probabilities: Mapping[str, float]) -> Prediction:
    """Of labels that are equally likely, the first is the prediction."""
    best = max(probabilities, key=probabilities.__getitem__)
    record: Prediction = {"id": row_id, "input": text, "prediction": best}
    return record | {"confidence": probabilities[best], "probabilities": dict(probabilities)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abstaining(SettingsGroup):
    """When a classifier answers "none of these"."""

    abstain: bool = setting(False, "give no label to a text that is unlike all labelled rows, or too doubtful")
    min_confidence: float | None = setting(
        None, "a text with less gets no label (default: 0.5 with --abstain)", least=0, most=1
    )

    @property
    def least_confidence(self) -> float:
        return (0.5 if self.abstain else 0) if self.min_confidence is None else self.min_confidence


def as_line(record: Prediction) -> str:
    return visible(json.dumps(record, ensure_ascii=False)) + "\n"


def _table(records: Iterable[Prediction]) -> tuple[list[str], list[list[Any]]]:
    """Each label's probability has a column, and the demonstrations' ids share one."""
    rows = []
    for record in records:
        rows.append({name: value for name, value in record.items() if name != "probabilities"})
        rows[-1] |= {f"probabilities.{label}": value for label, value in record.get("probabilities", {}).items()}
        rows[-1] |= {"demonstrations": " ".join(record["demonstrations"])} if "demonstrations" in record else {}
    names = list(dict.fromkeys(name for row in rows for name in row))
    return names, [[row.get(name) for name in names] for row in rows]


def _write_workbook(records: Iterable[Prediction], file: IO[bytes]) -> None:
    import openpyxl

    (names, rows), book = _table(records), openpyxl.Workbook()
    for number, row in enumerate([names, *rows], 1):
        for column, value in enumerate(row, 1):
            cell = book.worksheets[0].cell(number, column, visible(value) if isinstance(value, str) else value)
            cell.data_type = "s" if isinstance(value, str) else cell.data_type  # Never a formula.
    book.save(file)


def _write(records: Iterable[Prediction], file: IO[bytes], suffix: str) -> None:
    if suffix in _DELIMITERS:
        names, rows = _table(records)
        cells = [[as_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in (names, *rows)]
        csv.writer(text := io.StringIO(), delimiter=_DELIMITERS[suffix]).writerows(cells)
        file.write(text.getvalue().encode())
    elif suffix in (".parquet", ".pq"):
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(list(records))), file)
    elif suffix == ".xlsx":
        _write_workbook(records, file)
    elif suffix == ".json":
        file.write(("[\n" + ",\n".join(as_line(record).strip() for record in records) + "\n]\n").encode())
    else:
        file.writelines(as_line(record).encode() for record in records)


def _holds_predictions(path: Path) -> bool:
    """A field that a user has added makes the file theirs."""
    is_table = suffix_of(path) in (*_DELIMITERS, ".json", ".parquet", ".pq", ".xlsx")
    records = read_records(path, file_format=None if is_table else "jsonl", encoding="utf-8")
    fields = {name.partition(".")[0] for record in records for name in record.fields}
    return _ALWAYS <= fields <= _ALWAYS | _SOMETIMES


@contextlib.contextmanager
def predictions_file(path: Path, overwrite: bool = False) -> Iterator[Any]:
    """Takes the file, and gives a function that writes records in the format that its name says, or else as JSONL."""
    if (suffix := suffix_of(path)) in _UNWRITTEN:
        raise CoatError(
            f"{suffix} files can't be written. End {path.name} in .jsonl, .json, .csv, .tsv, .parquet or .xlsx."
        )
    with claimed(path, _holds_predictions, overwrite) as own, contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(replacing(own, unlocked=True))
        if path.suffix == ".gz":
            file = stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=file))
        yield lambda records: _write(records, file, suffix)
