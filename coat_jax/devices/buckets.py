"""The few array shapes that get compiled, and padding to them."""

from collections.abc import Callable, Sequence

import numpy as np


def length_bucket(length: int, per_doubling: int, shortest: int = 128) -> int:
    """The next of `per_doubling` evenly spaced lengths between one power of two and the next.

    >>> [length_bucket(n, 4) for n in (5, 129, 600, 3072)]
    [128, 160, 640, 3072]
    """
    if length <= shortest:
        return shortest
    step = 2 ** ((length - 1).bit_length() - 1) // per_doubling
    return round_up(length, step)


def coarse_length(length: int) -> int:
    return length_bucket(length, per_doubling=1, shortest=256)


def target_bucket(length: int, shortest: int) -> int:
    """Most targets are a few tokens long, so the buckets are far apart: 8, 16, 64, 256 and so on."""
    bucket = shortest
    while bucket < length:
        bucket = 16 if bucket < 16 else bucket * 4
    return bucket


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def buckets_up_to(longest: int, bucket_of: Callable[[int], int]) -> list[int]:
    """Every bucket that the lengths up to `longest` fall into, in rising order.

    >>> buckets_up_to(600, coarse_length)
    [256, 512, 1024]
    """
    return sorted({bucket_of(length) for length in range(1, longest + 1)})


def pad_rows(rows: Sequence[np.ndarray], count: int, length: int) -> np.ndarray:
    """An int32 array `[count, length]` with the rows at its top left and zeros elsewhere."""
    padded = np.zeros((count, length), np.int32)
    for i, row in enumerate(rows):
        padded[i, : len(row)] = row
    return padded


def real_mask(rows: Sequence[np.ndarray], count: int, length: int) -> np.ndarray:
    """Which entries of `pad_rows` are the rows' own. Any id may be a real token, so no id can tell."""
    lengths_B = np.pad(np.array([len(row) for row in rows], int), (0, count - len(rows)))
    return np.arange(length) < lengths_B[:, None]
