"""The rows of a workbook, with its numbers and dates as text. A process of its own, with capped memory, reads them.

Calamine makes a sheet as a full grid, with a copy of a shared text in each cell that has it. So a file of a few
kilobytes can ask for gigabytes, and a failed allocation aborts the process.
"""

import contextlib
import functools
import json
import logging
import resource
import subprocess
import sys
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from coat_jax.data import limits
from coat_jax.data.readers.files import on_disk, size_of, version_of
from coat_jax.data.readers.records import Doubts, Origin, Record
from coat_jax.data.readers.table_rows import (
    HEADER_WITHIN,
    Columns,
    Headerless,
    find_columns,
    find_header,
    refuse_row_as_header,
)
from coat_jax.errors import CoatError, did_you_mean

logger = logging.getLogger(__name__)

Cells = list[list[str]]
_MEND = "Copy the table alone into a new workbook, or save it as CSV."


def _text(value: Any) -> str:
    """A workbook keeps every number as a float, and shows 15 digits of it.

    >>> _text(3.0), _text(0.1 + 0.2), _text(True)
    ('3', '0.3', 'true')
    """
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    return str(value).replace("\r\n", "\n")


def _cells(sheet: Any, path: str, size: int) -> Cells:
    """A cell that is merged over several rows, as a passage is beside its questions, belongs to each of them."""
    height, width = (last + 1 for last in sheet.end or (0, 0))
    if height * width > limits.workbook_cells(size):
        raise CoatError(
            f"{path}: the sheet {sheet.name!r} reaches to row {height:,} and column {width:,}, which is too many cells "
            f"for a file of its size. A stray cell may lie far from the table. {_MEND}"
        )
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and any(row):
                row[left] = rows[top][left]
    if sum(len(cell) for row in rows for cell in row) > max(limits.ANY_RATIO_BYTES, limits.UNPACKED_RATIO * size):
        raise CoatError(
            f"{path}: the sheet {sheet.name!r} repeats long texts too often for a file of its size. {_MEND}"
        )
    return rows


def _sheets(file: Path, path: str, named: str) -> dict[str, Cells]:
    """The named sheet, or else all that are visible. Those without a value are left out."""
    import python_calamine  # Absent from a bare accelerator image.

    size = file.stat().st_size
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                limits.check_unpacked(sum(member.file_size for member in archive.infolist()), size, path)
        with file.open("rb") as content:
            book = python_calamine.CalamineWorkbook.from_filelike(content)
        if named and named not in book.sheet_names:
            close = did_you_mean(named, book.sheet_names)
            raise CoatError(f"{path} has no sheet {named!r}, only {', '.join(book.sheet_names)}.{close}")
        visible = [one.name for one in book.sheets_metadata if one.visible == python_calamine.SheetVisibleEnum.Visible]
        sheets = {name: _cells(book.get_sheet_by_name(name), path, size) for name in ([named] if named else visible)}
    except (python_calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        raise CoatError(
            f"{path} can't be read as a workbook ({error}). Save it again without a password, as .xlsx or CSV."
        ) from error
    return {name: rows for name, rows in sheets.items() if any(map(any, rows))}


@functools.lru_cache(2)
def _read_apart(path: Path, named: str, version: tuple[int, ...]) -> dict[str, Cells]:
    # The child is told where the package is, however this process found it.
    code = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {__name__} import serve; serve(*sys.argv[1:])"
    command = [sys.executable, "-P", "-c", code, Path(__file__).parents[3], on_disk(path), path, named]
    child = subprocess.run(list(map(str, command)), capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip()
        if child.returncode > 0 and "MemoryError" not in cause and "PanicException" not in cause:
            raise CoatError(f"{path} can't be read as a workbook ({cause.splitlines()[-1][:200]}). {_MEND}")
        raise CoatError(
            f"{path} needs over {limits.workbook_bytes(size_of(path)) / 1e9:.1f} GB of memory, too much for a file of "
            f"its size. A stray cell may lie far from the table, or many cells may repeat a long text. {_MEND}"
        )
    if "refusal" in (answer := json.loads(child.stdout)):
        raise CoatError(answer["refusal"])
    return dict(answer["sheets"])


def serve(file: str, path: str, named: str) -> None:
    """The child's part. `file` has the bytes, and `path` is what a message calls it."""
    most = limits.workbook_bytes(Path(file).stat().st_size)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # A lower cap is in force already.
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
    try:
        answer: dict[str, Any] = {"sheets": _sheets(Path(file), path, named)}
    except CoatError as error:
        answer = {"refusal": str(error)}
    sys.stdout.write(json.dumps(answer))


def read_workbook_rows(
    path: Path, sheet: str | None, wanted: Collection[str], headerless: Headerless | None
) -> Iterator[Record]:
    """Without a `sheet`, it takes the first whose header names the most of the wanted fields."""
    sheets = _read_apart(path, sheet or "", version_of(path))
    if not sheets:
        return
    headers = {name: find_header({"": rows[:HEADER_WITHIN]}, wanted) for name, rows in sheets.items()}
    name = max(headers, key=lambda name: headers[name].found)
    if others := [other for other in sheets if other != name]:
        logger.warning(
            "%s: only the sheet %r is read, and not %s. To read another, save it alone or name it with `sheet:` in a "
            "task file.",
            *(path, name, ", ".join(map(repr, others))),
        )
    header = headers[name]
    rows = [(f"{path}, sheet {name}, row {number}", cells) for number, cells in enumerate(sheets[name], 1)]
    if headerless and not header.found:
        first = next(cells for _, cells in rows if any(cells))
        columns = Columns(find_columns({"": first}, headerless)[0], str(path))
    else:
        (where, names), *rows = rows[header.index :]
        if wanted and not header.found:
            refuse_row_as_header(where, names, [cells for _, cells in rows[:HEADER_WITHIN]])
        columns = Columns(names, where)
    doubts = Doubts()
    for where, cells in rows:
        if len(cells) < columns.width:
            raise CoatError(f"{where}: the row has {len(cells)} cells, not one each for {columns}.")
        if not columns.fit(cells):
            doubts.note(where, "a value stands in a column without a name", "It is ignored.")
        fields = columns.fields(cells)
        if any(cell.strip() for cell in fields.values()) and not columns.are_repeated_by(cells):
            yield Record(where, fields, Origin.TABLE)
    doubts.report()
