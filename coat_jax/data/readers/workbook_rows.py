"""The rows of a spreadsheet's workbook, with its numbers and dates as text."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from coat_jax.data.readers.doubts import Doubts
from coat_jax.data.readers.headers import (
    HEADER_WITHIN,
    Columns,
    Headerless,
    find_columns,
    find_header,
    refuse_row_as_header,
)
from coat_jax.data.readers.records import Origin, Record
from coat_jax.data.readers.workbook_cells import read_sheets
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)


def read_workbook_rows(
    path: Path, sheet: str | None, wanted: Collection[str], headerless: Headerless | None
) -> Iterator[Record]:
    """Without a `sheet`, it takes the first whose header names the most of the wanted fields."""
    sheets = read_sheets(path, sheet)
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
