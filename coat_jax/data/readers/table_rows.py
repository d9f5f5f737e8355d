"""The rows of a CSV or TSV file. It finds the delimiter and the header, and what is valid but probably not meant."""

import csv
import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from coat_jax.data import limits
from coat_jax.data.readers.files import read_lines
from coat_jax.data.readers.records import Doubts, Origin, Record, field_key
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)

HEADER_WITHIN = 20
_RULE = re.compile(r"\s*:?[-=+]{3,}:?\s*")
_MARKDOWN_RULE = re.compile(r"\s*:?[-=+]+:?\s*")


@dataclasses.dataclass(frozen=True)
class Headerless:
    """The columns of a table that has no header. It may lack the `label` column, whose cells `is_label` knows."""

    columns: tuple[str, ...]
    label: str
    is_label: Callable[[str], bool]

    def is_labelled_row(self, cells: Sequence[str]) -> bool:
        return len(cells) == len(self.columns) and self.is_label(cells[self.columns.index(self.label)])


@dataclasses.dataclass(frozen=True)
class Header:
    """The row at `index` when the table is split at `delimiter`. It names `found` of the wanted fields."""

    index: int
    delimiter: str
    found: int


def find_header(heads: Mapping[str, Sequence[Sequence[str]]], wanted: Collection[str]) -> Header:
    """The first row that names the most of the wanted fields. `heads` has the first rows' cells for each delimiter.

    A row as wide as that one is no title, though, and a row of data may hold a field's name by chance.
    """

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, delimiter = choice
        cells = [field_key(cell) for cell in heads[delimiter][index] if cell.strip()]
        return len(set(cells).intersection(wanted)), len(cells) > 1, -index, len(cells)

    rows = max(map(len, heads.values()))
    index, delimiter = best = max(itertools.product(range(rows), heads), key=merit)
    found, several, _, width = merit(best)
    for above in range(index if several else 0):
        named, _, _, cells = merit((above, delimiter))
        if cells == width and (named or found < 2):
            return Header(above, delimiter, named)
    return Header(index, delimiter, found)


def steadiest_delimiter(heads: Mapping[str, Sequence[Sequence[str]]]) -> str | None:
    """The one that splits all the first rows into equally many cells, for a table whose header doesn't tell it."""
    widths = {delimiter: {len(cells) for cells in rows if cells} for delimiter, rows in heads.items()}
    return next((delimiter for delimiter, found in widths.items() if len(found) == 1 and found != {1}), None)


def refuse_row_as_header(where: str, first: Sequence[str], later: Sequence[Sequence[str]]) -> None:
    """For a `first` row that names no wanted field. It is data if a cell is a sentence or a number, or recurs below."""
    for column, cell in enumerate(map(str.strip, first)):
        recurs = any(row[column].strip() == cell for row in later if column < len(row) and row != first)
        if cell and (recurs or len(cell.split()) > 3 or cell.endswith((".", "!", "。")) or cell.isdecimal()):
            shown = ", ".join(repr(one[:30]) for one in first[:4])
            raise CoatError(
                f"{where}: the table seems to have no header, as this row ({shown}) names none of the fields that are "
                "looked for. Add a first row that names the columns in their order, such as text and label. If this "
                "row is the header, name its columns with --input-field and --target-field."
            )


def find_columns(firsts: Mapping[str, Sequence[str]], known: Headerless) -> tuple[Sequence[str], str]:
    """The columns' names and the delimiter. `firsts` has the first row's cells for each delimiter."""
    unlabelled = tuple(column for column in known.columns if column != known.label)
    labelled = [d for d in firsts if any(map(known.is_label, firsts[d]))]
    fitting = [d for width in (len(known.columns), len(unlabelled)) for d in firsts if len(firsts[d]) == width]
    # Commas inside a text can split a row into the right number of cells by chance, but don't set a label apart.
    delimiter = min(fitting or firsts, key=lambda d: d not in labelled)
    has_label = len(firsts[delimiter]) != len(unlabelled) or delimiter in labelled
    return known.columns if has_label else unlabelled, delimiter


class Columns:
    """A table's columns, by their names as a `Record` has them. `width` counts up to the last that has a name."""

    def __init__(self, names: Sequence[str], where: str) -> None:
        self.names = [field_key(name) for name in names]
        if repeated := [name for name in self.names if name and self.names.count(name) > 1]:
            raise CoatError(f"{where}: two columns are called {repeated[0]!r}. Rename one.")
        self.width = max((i + 1 for i, name in enumerate(self.names) if name), default=0)

    def __str__(self) -> str:
        return ", ".join(filter(None, self.names))

    def fit(self, cells: Sequence[str]) -> bool:
        """Whether a row has a cell for each column, and no value after them."""
        return len(cells) >= self.width and not any(cell.strip() for cell in cells[self.width :])

    def are_repeated_by(self, cells: Sequence[str]) -> bool:
        """Whether a row is the header again. It stops at the first cell that differs, as later ones may be passages."""
        if len(cells) != len(self.names):
            return False
        return all(field_key(cell) == name for cell, name in zip(cells, self.names, strict=True))

    def fields(self, cells: Sequence[str]) -> dict[str, str]:
        return {name: cell for name, cell in zip(self.names, cells, strict=False) if name}


def refuse_rule(where: str, cells: Sequence[str], delimiter: str) -> None:
    """Refuses the line that Markdown and SQL clients draw under a header."""
    rule = _MARKDOWN_RULE if delimiter == "|" else _RULE
    if all(rule.fullmatch(cell) for cell in cells if cell) and (len(cells) > 1 or delimiter == "|"):
        raise CoatError(
            f"{where}: this is a line drawn across the table, as in Markdown, and not a row. Remove it, or save the "
            "table as CSV."
        )


class TableFaults:
    """Watches the rows of one table. `spaced` says that its header has a space after each delimiter."""

    def __init__(self, columns: Columns, delimiter: str, spaced: bool, doubts: Doubts) -> None:
        self._columns, self._delimiter, self._doubts = columns, delimiter, doubts
        # In prose a comma has a space or a line break after it, or groups a number's digits.
        in_prose = r"[^\S\n]|\n" if columns.width <= 2 else r"[^\S\n]"
        between_cells = "" if spaced or delimiter in "\t|" else rf"(?!{in_prose}|(?<=\d,)\d{{3}}\b)"
        self._between_cells = re.compile(re.escape(delimiter) + between_cells)
        self._first_too_wide, self._may_end_empty = "", False

    def check(self, where: str, cells: Sequence[str]) -> None:
        self._check_width(where, cells)
        if any("\n" in cell for cell in cells):
            self._check_lines(where, cells)

    def _check_width(self, where: str, cells: Sequence[str]) -> None:
        """An unquoted delimiter pushes a row's last cell out. If that cell is empty, only the row's width shows it."""
        ends_empty = not cells[self._columns.width - 1].strip()
        if len(cells) <= len(self._columns.names):
            self._may_end_empty |= ends_empty
        elif not ends_empty:
            self._first_too_wide = self._first_too_wide or where
            self._doubts.note(
                where,
                "there are more cells than in the header, and the last is empty",
                f"It is ignored. If a cell holds {self._delimiter!r}, those after it are shifted: quote it.",
            )
        if self._first_too_wide and self._may_end_empty:
            raise CoatError(
                f"{self._first_too_wide}: the row has more cells than one each for {self._columns}, so they are "
                f"probably shifted. Quote the cell that holds {self._delimiter!r}, or remove the row's last one."
            )

    def _check_lines(self, where: str, cells: Sequence[str]) -> None:
        """A stray quote joins the rows up to the next one. Each line of the joined row is then a whole row itself."""
        if self._columns.width < 2:
            return
        lines = [line for line in self._delimiter.join(cells).split("\n") if line.strip()]
        widths = {line.count(self._delimiter) + 1 for line in lines}
        like_rows = all(len(self._between_cells.findall(f"{line}\n")) + 1 >= self._columns.width for line in lines)
        mend = 'To keep a quotation mark as text, double it and quote its cell, as in "5"" tall".'
        if len(lines) > 1 and like_rows and widths == {len(cells)}:
            raise CoatError(
                f"{where}: a quotation mark joins this line and the next {len(lines) - 1} into one row, though each "
                f"is a whole row by itself. {mend} If they are one row, save the file as JSONL."
            )
        if (len(lines) > 1 and like_rows) or (len(lines) > 2 and widths == {len(cells)}):
            doubt = "a quotation mark joins lines that could each be a row"
            self._doubts.note(where, doubt, f"They are read as one. {mend}")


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
    faults = TableFaults(columns, delimiter, spaced, doubts := Doubts())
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
    doubts.report()
