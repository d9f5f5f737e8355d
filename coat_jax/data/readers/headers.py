"""Finds a table's header among its first rows, or the columns of a table that has none."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence

from coat_jax.data.readers.records import field_key
from coat_jax.errors import CoatError

HEADER_WITHIN = 20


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
