"""Sizes past which input is refused before it can fill the memory or the disk, and those that a user may raise."""

from typing import Any

from coat_jax.errors import CoatError

ROW_CHARS = 2**24
DOCUMENT_CHARS = 2**30
SETTINGS_CHARS = 2**22
NESTING = 100
PROMPT_TOKENS = 2**15
TARGET_TOKENS = 2**12
# With more different targets than these, they are free text or ids, and no classes.
LABELS = 1000
DEFAULT_PROMPT_TOKENS, DEFAULT_TARGET_TOKENS = 3072, 64
PAPER_MODEL = "google/mt5-large"
DEFAULT_SCORER_MEMORY_MB = 4096
UNPACKED_BYTES = 50 * 2**30
# Text packs to a tenth or so. Small files are exempt, as a few repeated rows pack far better.
UNPACKED_RATIO, ANY_RATIO_BYTES = 500, 2**26


def workbook_bytes(file_size: int) -> int:
    """The memory that reading a workbook may take."""
    return 2**30 + 200 * file_size


def workbook_cells(file_size: int) -> int:
    """Of a sheet, from its first cell to its last, the empty ones included."""
    return max(2**22, 10 * file_size)


def check_tokens(name: str, count: int, most: int) -> None:
    if count < 1:
        raise CoatError(f"{name} must be at least 1, not {count}.")
    if count > most:
        raise CoatError(f"{name} can't be {count}: the limit is {most}.")


def too_deep(where: object) -> CoatError:
    return CoatError(f"{where}: values are nested over the limit of {NESTING} deep. Flatten them.")


def check_nesting(value: Any, where: object, most_values: float = float("inf")) -> None:
    """`most_values` is for YAML, where a few lines of aliases can stand for billions of values."""
    level = [value]
    for _ in range(NESTING + 1):
        containers = [item for item in level if isinstance(item, list | dict)]
        if not containers:
            return
        if (most_values := most_values - sum(map(len, containers))) < 0:
            raise CoatError(f"{where}: its aliases stand for too many values. Write them out, or use fewer.")
        level = [inner for item in containers for inner in (item.values() if isinstance(item, dict) else item)]
    raise too_deep(where)


def check_unpacked(size: int, packed_size: int, where: object) -> None:
    if size > UNPACKED_BYTES or size > max(ANY_RATIO_BYTES, UNPACKED_RATIO * packed_size):
        raise CoatError(
            f"{where} unpacks to {size:,} bytes or more, over the limit of {UNPACKED_BYTES:,} or of {UNPACKED_RATIO} "
            "times its size. If you trust it, unpack it yourself."
        )
