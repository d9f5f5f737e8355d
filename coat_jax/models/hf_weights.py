"""Reads the file of weights that Transformers would, under PyTorch's names and in its orientation."""

import contextlib
import importlib
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flax import serialization, traverse_util

from coat_jax.errors import CoatError
from coat_jax.models.hf_files import Repository, read_json
from coat_jax.models.tensors import Tensors
from coat_jax.storage.files import is_local

if TYPE_CHECKING:  # The families import this module, and the self-test runs without etils.
    from etils import epath

logger = logging.getLogger(__name__)

# In Transformers' order. It no longer reads the last.
_SAFETENSORS, _PYTORCH, _FLAX = "model.safetensors", "pytorch_model.bin", "flax_model.msgpack"
_INDEX = ".index.json"
# BERT's first checkpoints have TensorFlow's names for a norm's weights.
_OLD_NAMES = {".gamma": ".weight", ".beta": ".bias"}


def read_tensors(repository: Repository, raw: Mapping[str, Any]) -> Tensors:
    """`raw` is the model's `config.json`, which may name the file."""
    filename = _named_file(repository.name, raw) or _usual_file(repository)
    repository.warn_if_unreachable()
    if filename.removesuffix(_INDEX) != _SAFETENSORS:
        logger.info("Reading the weights of %s from %s.", repository.name, filename)
    tensors = {}
    for shard in _shards(repository.require(filename)) if filename.endswith(_INDEX) else [filename]:
        tensors.update(read_file(repository, shard))
    for old, new in _OLD_NAMES.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    return tensors


def _named_file(source: str, raw: Mapping[str, Any]) -> str | None:
    name = raw.get("transformers_weights")
    if name is None:
        return None
    if not str(name).removesuffix(_INDEX).endswith(".safetensors") or Path(name).is_absolute() or ".." in name:
        raise CoatError(f"{source} has transformers_weights {name!r}, which isn't a safetensors file in its folder.")
    return str(name)


def _usual_file(repository: Repository) -> str:
    def present(whole: str, is_there: Callable[[str], object]) -> str | None:
        return next(filter(is_there, (whole, whole + _INDEX)), None)

    if filename := present(_SAFETENSORS, repository.find):
        return filename
    # This file is downloaded only once it is known to be readable.
    pytorch = present(_PYTORCH, repository.has)
    # A repository's Flax file is a converted copy, but a folder's may be left from before a fine-tuning.
    flax_may_serve = pytorch is None or (repository.on_hub and not _has_pytorch())
    if flax_may_serve and (filename := present(_FLAX, repository.find)):
        return filename
    if pytorch:
        _require_pytorch(repository.name, pytorch)
        return pytorch
    if repository.unreachable:
        raise CoatError(f"The weights of {repository.name} couldn't be downloaded. Check the connection.")
    raise CoatError(f"{repository.name} has no weights: none of {_SAFETENSORS}, {_PYTORCH}, {_FLAX}, whole or sharded.")


def _shards(index: "epath.Path") -> list[str]:
    files = read_json(index).get("weight_map")
    if not isinstance(files, dict):
        raise CoatError(f"{index} is damaged: it has no weight_map.")
    return sorted(set(map(str, files.values())))


def _has_pytorch() -> bool:
    try:
        importlib.import_module("torch")
    except ImportError:
        return False
    return True


def _require_pytorch(source: str, filename: str) -> None:
    if not _has_pytorch():
        raise CoatError(
            f"The weights of {source} are in {filename}, which only PyTorch reads. "
            "Install PyTorch as docs/how-to/install.md describes, or use a copy of the model in safetensors."
        )


def read_file(repository: Repository, filename: str) -> Tensors:
    """One file, in the format that its name tells."""
    if ".safetensors" in filename:
        read = _read_safetensors
    elif ".msgpack" in filename:
        read = _read_msgpack
    else:
        _require_pytorch(repository.name, filename)
        read = _read_pytorch
    path = repository.require(filename)
    with _on_this_machine(path) as local:
        try:
            return read(local)
        except _NotWeights as error:
            raise CoatError(
                f"{path} holds {error}, not a model's tensors by their names. If it is a checkpoint of Lightning or "
                "another trainer, load it there, and save the Transformers model in it with `save_pretrained`."
            ) from error
        except (ImportError, MemoryError, PermissionError):
            raise
        except Exception as error:  # Unpickling a damaged file can raise anything.
            raise CoatError(
                f"{path} is damaged or holds more than weights, as a trainer's checkpoint does. "
                "Download it again, or save the model with `save_pretrained`."
            ) from error


@contextlib.contextmanager
def _on_this_machine(path: "epath.Path") -> Iterator[Path]:
    if is_local(path):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with path.open("rb") as remote, copy.open("wb") as local:
            shutil.copyfileobj(remote, local, 2**26)
        yield copy


class _NotWeights(Exception):
    """A file that can be read holds something else."""


def _read_safetensors(path: Path) -> Tensors:
    import safetensors.numpy

    return safetensors.numpy.load_file(path)


def _read_msgpack(path: Path) -> Tensors:
    tensors = {}
    for (*scope, leaf), tensor in traverse_util.flatten_dict(serialization.msgpack_restore(path.read_bytes())).items():
        name = "weight" if leaf in ("kernel", "embedding", "scale") else leaf
        tensors[".".join([*scope, name])] = tensor.T if leaf == "kernel" else tensor
    return tensors


def _read_pytorch(path: Path) -> Tensors:
    import torch

    # `weights_only` keeps a pickle from running code.
    state = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(state, Mapping):
        raise _NotWeights(f"a {type(state).__name__}")
    if others := [str(name) for name, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise _NotWeights(", ".join(others[:8]))
    return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
