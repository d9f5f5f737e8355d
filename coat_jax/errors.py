"""The exceptions that the commands turn into one message and an exit status."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator

from coat_jax.terminal import visible

# Where the errors of the libraries that reach a bucket are defined. None of them is an `OSError`.
_BUCKET_CLIENTS = ("google.auth.", "google.api_core.", "gcsfs.", "botocore.")
_TENSORFLOW = "tensorflow.python.framework.errors"


class CoatError(ValueError):
    """A mistake that the user can mend. The message names the cause and the mend.

    >>> import coat_jax
    >>> coat_jax.Rules(k_min=3, k_max=2)
    Traceback (most recent call last):
    coat_jax.errors.CoatError: k must run upwards from at least 1, not from 3 to 2.
    """


class TrainingDiverged(RuntimeError):
    """A loss, gradient or score stopped being finite."""


class Interrupted(Exception):
    """A signal asked the work to stop, and what was finished is saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message about a misspelt name; empty when nothing is close."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def check_text(text: object, where: str) -> None:
    """Refuses all but Unicode. Python gives bytes that aren't UTF-8, as in a command's argument, as surrogates."""
    if not isinstance(text, str):
        raise CoatError(f"{where} must hold text, not {text!r:.60}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise CoatError(
            f"{where} holds half of a surrogate pair, or bytes that aren't UTF-8. Mend that character."
        ) from error


@contextlib.contextmanager
def out_of_memory_advice(doing: str, mend: str) -> Iterator[None]:
    """Turns an allocation that XLA or Python couldn't make into a message that names the setting to lower."""
    try:
        yield
    except CoatError:
        raise
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            raise CoatError(f"Memory ran out while {doing}. {mend}") from error
        raise


def is_bucket_error(error: BaseException) -> bool:
    """TensorFlow raises the same classes for its datasets, so its error counts only if it names a remote path."""
    home = type(error).__module__
    return home.startswith(_BUCKET_CLIENTS) or (home.startswith(_TENSORFLOW) and "://" in str(error))


@contextlib.contextmanager
def bucket_errors() -> Iterator[None]:
    """Turns a bucket's refusal, or a failure to reach it, into one message."""
    try:
        yield
    except Exception as error:
        if not is_bucket_error(error):
            raise
        raise CoatError(
            f"A bucket couldn't be used ({type(error).__name__}: {' '.join(str(error).split())[:600]}). Check the "
            "name, the connection, and that this machine's account may read and write there. Then run this again."
        ) from error


def _in_words(error: Exception) -> str:
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    what = error.filename or "A file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{what} couldn't be written ({error.strerror}). Free some space, and run this again."
    mend = "Mend its permissions" if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) else "Check the path"
    return f"{what} can't be used ({error.strerror}). {mend}, or name another place."


def exit_report(error: Exception) -> tuple[str, int]:
    """The message and the exit status: 128 + n after signal n, 1 when training diverges, and else 2."""
    if isinstance(error, Interrupted):
        return str(error), 128 + error.signal_number
    return visible(f"error: {_in_words(error)}"), 1 if isinstance(error, TrainingDiverged) else 2
