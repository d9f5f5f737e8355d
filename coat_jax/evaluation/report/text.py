"""Tables for the terminal, as CSV and as LaTeX. In each, a name from a user's file stays text."""

import csv
import io
import re
import sys
from collections.abc import Sequence

import rich.box
import rich.table
import tabulate
from rich.console import Console
from rich.text import Text

from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.tables import Table, legend, tables
from coat_jax.evaluation.report.verdict import verdict
from coat_jax.terminal import as_cell, visible

CSV_HEADER = "table,task,model,template_or_against,column,value,low,high"
LATEX_NOTE = r"% Needs \usepackage{longtable}."
# What tabulate leaves unescaped. After a row's closing backslashes, `[` and `*` would be read as its argument.
_LATEX = str.maketrans({"|": r"\textbar{}", "±": r"$\pm$", "[": "{[}", "*": "{*}"})


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey, or that no page can hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def show(comparison: Comparison) -> None:
    """Prints the main tables and the verdict on standard output."""
    closing = "\n".join([legend(comparison), "", *map(printable, map(visible, verdict(comparison)))])
    hidden = ["Model"] if len(comparison.models) == 1 else []
    show_tables([table for table in tables(comparison) if not table.detail], closing, hidden)


def show_tables(some: Sequence[Table], closing: str, hidden_columns: Sequence[str] = ()) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 250
    # Written by us, because Rich would turn a closed pipe into an exit with status 1.
    with console.capture() as captured:
        for table in some:
            console.print(visible(table.title), style="bold")
            console.print(_grid(table, hidden_columns), *filter(None, [visible(table.note)]), "", sep="\n")
        console.print(visible(closing))
    sys.stdout.write(captured.get())


def _grid(table: Table, hidden_columns: Sequence[str]) -> rich.table.Table:
    shown = [i for i, name in enumerate(table.header) if name not in hidden_columns or i >= table.keys]
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i in shown:
        grid.add_column(
            printable(visible(table.header[i])), justify="left" if i < table.keys else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*(Text(printable(visible(row[i].text)), "bold" if row[i].significant else "") for i in shown))
    return grid


def as_csv(all_tables: Sequence[Table]) -> str:
    """One figure a line, unrounded."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(CSV_HEADER.split(","))
    for table in all_tables:
        for row in table.rows:
            keys = [as_cell(printable(cell.text)) for cell in row[: table.keys]] + [""] * (3 - table.keys)
            for column, cell in zip(table.header, row, strict=True):
                if cell.numbers:
                    writer.writerow([table.name, *keys, as_cell(printable(column)), *(*cell.numbers, "", "")[:3]])
    return out.getvalue()


def as_latex(all_tables: Sequence[Table]) -> str:
    """A `longtable` for each table, to `\\input`."""
    lines = [LATEX_NOTE]
    for table in all_tables:
        header = [printable(name) for name in table.header]
        # Without a row, tabulate declares no columns, which LaTeX refuses.
        rows = [[printable(cell.text) for cell in row] for row in table.rows] or [[""] * len(header)]
        sides = ["left"] * table.keys + ["right"] * (len(header) - table.keys)
        grid = tabulate.tabulate(rows, header, "latex_longtable", colalign=sides, disable_numparse=True)
        caption = printable(f"{table.title}. {table.note}").translate(str.maketrans(tabulate.LATEX_ESCAPE_RULES))
        lines += ["", grid.replace("\n", f"\n\\caption{{{caption}}} \\\\\n", 1)]
    return "\n".join(lines).translate(_LATEX) + "\n"
