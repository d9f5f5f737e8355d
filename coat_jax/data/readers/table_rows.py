"""The rows of a CSV or TSV file, with its delimiter and its header found."""

import csv
import itertools
import logging
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from coat_jax.data import limits
from coat_jax.data.readers.headers import (
    HEADER_WITHIN,
    Columns,
    Headerless,
    find_columns,
    find_header,
    refuse_row_as_header,
    steadiest_delimiter,
)
from coat_jax.data.readers.records import Origin, Record
from coat_jax.data.readers.table_faults import TableFaults, refuse_rule
from coat_jax.data.readers.text_files import read_lines
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)


def first_row(lines: Iterable[str], delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return next((cells for cells in rows if any(cell.strip() for cell in cells)), [])


def _quotes_are_syntax(path: Path, encoding: str | None) -> bool:
    """Spreadsheets quote a TSV's cells, while in most other TSVs a quotation mark is just text.

    Marks in two rows of such a file can pair up by chance. Each line between them is then a whole row by itself.
    """
    tabs: list[int] = []

    def counted() -> Iterator[str]:
        for line in read_lines(path, encoding):
            if line.strip():
                tabs.append(line.count("\t"))
            yield line

    width = 0
    try:
        for cells in csv.reader(counted(), delimiter="\t", strict=True):
            if len(tabs) > 1 and tabs[0] and set(tabs) == {(width or len(cells)) - 1}:
                return False
            width = len(cells) if tabs else width
            tabs.clear()
    except csv.Error:
        return False
    return True


def read_cells(path: Path, encoding: str | None, delimiter: str, skipped: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Each row that isn't empty, after `skipped` lines, with the place where it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARS))
    lines = itertools.islice(read_lines(path, encoding), skipped, None)
    quote = None if delimiter == "\t" and not _quotes_are_syntax(path, encoding) else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=True)
    where = f"{path}, line {skipped + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield where, cells
            where = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise CoatError(f"{where}: a quoted cell is broken ({error}). Double the quotes inside a cell.") from error


def read_table_rows(
    path: Path, encoding: str | None, delimiters: str, wanted: Collection[str], headerless: Headerless | None
) -> Iterator[Record]:
    head = list(itertools.islice(read_lines(path, encoding), HEADER_WITHIN))
    if not any(line.strip() for line in head):
        return
    heads = {d: [first_row([line], d) for line in head] for d in delimiters}
    header = find_header(heads, wanted)
    if wanted and not (header.found or headerless):
        header = find_header({steady: heads[steady]}, wanted) if (steady := steadiest_delimiter(heads)) else header
        first, *later = heads[header.delimiter][header.index :]
        refuse_row_as_header(f"{path}, line {header.index + 1}", first, later)
    if headerless and not header.found:
        names, delimiter = find_columns({d: first_row(head, d) for d in delimiters}, headerless)
        rows, where, spaced = read_cells(path, encoding, delimiter), str(path), False
        other_mend = ", or start the file with a header that has these names"
    else:
        skipped, delimiter, other_mend = header.index, header.delimiter, ""
        if any(line.strip() for line in head[:skipped]):
            logger.info("%s: the header is on line %d; the lines above it are taken as a title.", path, skipped + 1)
        rows, spaced = read_cells(path, encoding, delimiter, skipped), f"{delimiter} " in head[skipped]
        where, names = next(rows, (str(path), []))
    columns = Columns(names, where)
    faults = TableFaults(columns, delimiter, spaced)
    for number, (where, cells) in enumerate(rows):
        if number == 0:
            refuse_rule(where, cells, delimiter)
        if not columns.fit(cells):
            raise CoatError(
                f"{where}: the row has {len(cells)} cells, not one each for {columns}. "
                f"Quote cells that hold {delimiter!r} or a line break{other_mend}."
            )
        if not columns.are_repeated_by(cells):
            faults.check(where, cells)
            yield Record(where, columns.fields(cells), Origin.TABLE)
    faults.report()
