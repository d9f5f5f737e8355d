"""Progress and messages, on standard error."""

import contextlib
import datetime
import logging
import time
from collections.abc import Iterator

from rich import progress
from rich.console import Console

console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 15
_PACE_WINDOW = 30


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said_of_data: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        # A file is read once for each split made from it, and needn't be described each time.
        if record.name.startswith("coat_jax.data."):
            if record.getMessage() in self._said_of_data:
                return
            self._said_of_data.add(record.getMessage())
        warns = record.levelno >= logging.WARNING
        console.print(f"{'warning: ' if warns else ''}{record.getMessage()}", style="yellow" if warns else None)


@contextlib.contextmanager
def project_logs() -> Iterator[None]:
    """Shows the project's own log, and only the errors of the libraries under it."""
    logger, handler = logging.getLogger("coat_jax"), _Handler()
    for library in ("absl", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


class Progress:
    """A bar with the time left. Where standard error isn't a terminal, a line now and then instead."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._total = 0
        self._marks: list[tuple[float, int]] = []
        self._printed_at = float("-inf")
        columns = (title, progress.BarColumn(), progress.TextColumn("{task.description}"))
        self._bar = progress.Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False)
        self._task = self._bar.add_task("")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._total, self._marks = 0, []
        if self._bar.live.is_started:
            self._bar.stop()

    def start(self, total: int, done: int = 0) -> None:
        self._total = total
        self._bar.update(self._task, total=total, completed=done, description=f"{done}/{total}")
        self._bar.start()

    def report(self, done: int, total: int) -> None:
        """For work that knows its total only once it has begun."""
        if total != self._total:
            self.start(total, done)
        else:
            self.update(done)

    def update(self, done: int, note: str = "") -> None:
        # The pace is taken from the first finished item on, because that one includes compilation.
        now = time.monotonic()
        self._marks = [*self._marks[-_PACE_WINDOW:], (now, done)]
        since, done_then = self._marks[0]
        parts = [f"{done}/{self._total}", note]
        if done_then < done < self._total:
            left = (now - since) / (done - done_then) * (self._total - done)
            parts.append(f"{datetime.timedelta(seconds=round(left))} left")
        text = "  ".join(filter(None, parts))
        self._bar.update(self._task, completed=done, description=text)
        if not console.is_terminal and now - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = now
            console.print(f"{self._title} {text}")
