"""How long work reports its progress."""

from collections.abc import Callable

OnProgress = Callable[[int, int, str], None]
"""Takes the work done, all the work (0 where that is unknown), and a note on what is in hand."""


def ignore_progress(done: int, total: int, note: str) -> None:
    pass
