"""Arrays that are saved with the key of what they were made from."""

import logging
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from coat_jax.storage.files import StrPath, replacing
from coat_jax.storage.identity import Identity
from coat_jax.storage.migrations import matches

logger = logging.getLogger(__name__)


def write_arrays(path: StrPath, identity: Identity, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, key=np.array(identity.key), **arrays)


def read_arrays(path: StrPath, identity: Identity) -> dict[str, np.ndarray] | None:
    """None if the file is absent, damaged or another's."""
    try:
        with np.load(path) as file:
            return {name: file[name] for name in file if name != "key"} if matches(identity, str(file["key"])) else None
    except FileNotFoundError:
        return None
    except (zipfile.BadZipFile, ValueError, EOFError, KeyError):
        logger.warning("%s is damaged, so its work is done again from the start.", path)
        return None
