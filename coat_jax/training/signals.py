"""Turns SIGTERM and Ctrl-C into a request that the run can answer at a safe moment."""

import contextlib
import logging
import signal
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from coat_jax.errors import Interrupted
from coat_jax.runtime import handling

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], int]]:
    """Yields a function that gives the signal that any host has received, or 0. All hosts must call it together.

    A signal that comes too late to be asked about is raised on leaving, so that the caller starts no further work.
    """
    received = 0

    def note(number: int, _frame: object) -> None:
        nonlocal received
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number
        logger.warning("Saving and stopping at the next safe moment. Ctrl-C now stops without saving.")

    def requested() -> int:
        if jax.process_count() == 1:
            return received
        return int(multihost_utils.process_allgather(np.int32(received)).max())

    with handling([signal.SIGTERM, signal.SIGINT], note):
        yield requested
    if received:
        raise Interrupted("Stopped. The same command resumes the work.", received)
