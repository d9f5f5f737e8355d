"""Keeps another cuDNN on `LD_LIBRARY_PATH` from taking the place of the one that was installed with JAX.

The loader looks there first, for cuDNN and for each part that cuDNN loads later. Under T5X, TensorFlow has loaded that
copy before any code of ours runs. The loader reads the variable only as a process starts, so the mend is a restart.
"""

import importlib.util
import os
import sys
from pathlib import Path

from coat_jax.errors import CoatError

_LIBRARY = "libcudnn.so.9"


def _own_folder() -> Path | None:
    """That of NVIDIA's wheel, if JAX's CUDA plugin is installed too."""
    if not (has_cuda_plugin() and (nvidia := importlib.util.find_spec("nvidia"))):
        return None
    folders = (Path(place, "cudnn", "lib") for place in nvidia.submodule_search_locations or ())
    return next((folder for folder in folders if (folder / _LIBRARY).exists()), None)


def has_cuda_plugin() -> bool:
    return any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))


def clash() -> tuple[Path, Path] | None:
    """The folder of another cuDNN that would be loaded, and that of JAX's own."""
    searched = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    first = next((folder for folder in searched if (folder / _LIBRARY).exists()), None)
    if first and (own := _own_folder()) and not (first / _LIBRARY).samefile(own / _LIBRARY):
        return first, own
    return None


def describe(other: Path, own: Path) -> str:
    return f"The cuDNN in {other} hides JAX's own. Put that first: export LD_LIBRARY_PATH={own}:$LD_LIBRARY_PATH"


def restart_with_own() -> None:
    """Starts this program again with JAX's cuDNN first, if another would be loaded. Call it before any work is done."""
    if not (found := clash()):
        return
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():  # The other hosts would lose this one.
        raise CoatError(describe(*found))
    path = os.pathsep.join([str(found[1]), os.environ["LD_LIBRARY_PATH"]])
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"LD_LIBRARY_PATH": path})
