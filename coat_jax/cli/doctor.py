"""Show the devices and versions, and whether T5X and the datasets are found."""

import argparse
import dataclasses
import importlib.metadata
import importlib.util
import platform
from collections.abc import Iterator

import coat_jax
from coat_jax.data.task_file import builtin_tasks
from coat_jax.devices import cudnn
from coat_jax.errors import CoatError
from coat_jax.sources import builtin_source
from coat_jax.storage import paths
from coat_jax.terminal import show

_REQUIRED = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gin-config", "transformers")
_T5X_SOURCES = ("t5x", "airio", "jestimator")
_T5X_LIBRARIES = ("cached_property", "chex", "clu", "fiddle", "grain", "jaxtyping", "tensorboard")


@dataclasses.dataclass(frozen=True)
class Finding:
    subject: str
    found: bool
    detail: str
    required: bool = False


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _devices() -> Finding:
    try:
        import jax

        devices = jax.devices()
    except (ImportError, RuntimeError) as error:
        return Finding("devices", False, str(error), required=True)
    hint = "; for an accelerator, install the `cuda` or `tpu` extra" if devices[0].platform == "cpu" else ""
    return Finding("devices", True, f"{len(devices)} x {devices[0].device_kind}{hint}", required=True)


def _t5x() -> Finding:
    mends = []
    if sources := [name for name in _T5X_SOURCES if importlib.util.find_spec(name) is None]:
        mends.append(f"{', '.join(sources)} not importable (see docs/how-to/t5x.md)")
    if libraries := [name for name in _T5X_LIBRARIES if importlib.util.find_spec(name) is None]:
        mends.append(f"{', '.join(libraries)} missing (install the `t5x` extra)")
    return Finding("T5X", not mends, "; ".join([*mends, "`coat train` doesn't need it"]) if mends else "found")


def examine(data_dir: str | None = None) -> Iterator[Finding]:
    yield Finding("coat_jax", True, f"{coat_jax.__version__} on Python {platform.python_version()}")
    yield _devices()
    if clash := cudnn.clash():
        yield Finding("cuDNN", False, cudnn.describe(*clash))
    for package in _REQUIRED:
        version = _version(package)
        yield Finding(package, bool(version), version or "missing: install coat_jax again", required=True)
    for package in ("seqio", "tensorflow"):
        version = _version(package)
        yield Finding(package, bool(version), version or "needed only for SeqIO, TFDS and T5X: run `make install`")
    torch = _version("torch")
    yield Finding("torch", bool(torch), torch or "needed only for models whose sole weights are pytorch_model.bin")
    yield _t5x()
    yield Finding("cache", True, str(paths.cache_dir()))
    for name, spec in builtin_tasks().items():
        source = builtin_source(spec, data_dir)
        try:
            files = [source.path(split) for split in source.splits]
        except CoatError as error:
            yield Finding(f"data: {name}", False, str(error))
        else:
            yield Finding(f"data: {name}", True, ", ".join(str(file) for file in files if file) or "built in")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", metavar="DIR", help="(default: $COAT_DATA_DIR, or ./data)")


def run(args: argparse.Namespace) -> int:

    findings = list(examine(args.data_dir))
    width = max(len(finding.subject) for finding in findings)
    for finding in findings:
        status = "ok" if finding.found else "MISSING" if finding.required else "absent"
        show(f"{finding.subject:{width}}  {status:7}  {finding.detail}")
    return int(any(finding.required and not finding.found for finding in findings))
