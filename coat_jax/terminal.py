"""Keeps users' text from steering a terminal or a spreadsheet."""

import re

# Control characters but the tab and the line break, the two that reverse a line, and what UTF-8 can't hold.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")


def visible(text: str) -> str:
    r"""With those spelt as JSON spells them, so a line of JSON keeps its value.

    >>> print(visible("\x1b[31mred\x9b"))
    \u001b[31mred\u009b
    """
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def as_cell(text: str) -> str:
    """For a table. A spreadsheet runs a cell that starts with one of these signs, unless it is a number."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-][\d.]+", text)
    return "'" * is_formula + visible(text)


def show(*lines: object) -> None:
    """Prints results on standard output."""
    print(visible("\n".join(map(str, lines))), flush=True)  # noqa: T201
