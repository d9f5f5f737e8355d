"""Where the project's own files, the user's datasets and the cache are."""

import os
from collections.abc import Iterable
from pathlib import Path

from coat_jax.errors import CoatError

_PACKAGE = Path(__file__).parents[1]


def recipes_dir() -> Path:
    """The gin recipes: `coat_jax/recipes/` in a wheel, and in a checkout `gin/`, to which that folder's links lead."""
    return (_PACKAGE / "recipes" / "coat_stage1.gin").resolve().parent


def task_files_dir() -> Path:
    """The built-in task files: `tasks/` in a checkout, `coat_jax/task_files/` in a wheel."""
    packaged = _PACKAGE / "task_files"
    return packaged if any(packaged.glob("*.yaml")) else _PACKAGE.parent / "tasks"


def data_dir(given: str | os.PathLike[str] | None = None) -> Path:
    """The folder of datasets: the given one, else `COAT_DATA_DIR`, else `./data`."""
    return Path(given or os.environ.get("COAT_DATA_DIR") or "data").expanduser()


def cache_dir() -> Path:
    """The folder for what can be rebuilt: `COAT_CACHE_DIR`, else `coat_jax` in the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "coat_jax"
    return Path(os.environ.get("COAT_CACHE_DIR") or default).expanduser()


def local_output(path: str | os.PathLike[str], inputs: Iterable[str | None] = ()) -> Path:
    """A place to write to that is on this machine, and that is none of the `inputs`."""
    if "://" in os.fspath(path):
        raise CoatError(f"{path} isn't a local path. Write to one, and copy the result from there.")
    output = Path(path).expanduser()
    if blocking := next((parent for parent in output.parents if parent.is_file()), None):
        raise CoatError(f"{path} can't be made, as the file {blocking} is in the way. Name another place with --out.")
    if output.exists() and any(name and os.path.exists(name) and output.samefile(name) for name in inputs):
        raise CoatError(f"{path} is an input. Write to another file.")
    return output


def lasting_name(model: str | os.PathLike[str]) -> str:
    """A model's name or folder, so that it holds from any working folder."""
    path = os.path.expanduser(model)
    return os.path.abspath(path) if os.path.exists(path) else os.fspath(model)
