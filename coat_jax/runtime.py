"""Process-wide settings. The commands and the T5X adapter apply them; importing the library doesn't."""

import contextlib
import hashlib
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

from coat_jax.storage.paths import cache_dir

# JAX would take only 75% of a GPU, and mT5-XL's weights, gradient and optimiser state alone are 70% of 80 GB.
GPU_MEMORY_SHARE = 0.95
_CACHE_BYTES = 8 * 2**30


def _processor() -> str:
    """Machines may share a home folder, and a program compiled for one processor can crash another."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), platform.processor())
    return hashlib.sha256(f"{platform.machine()} {features}".encode()).hexdigest()[:12]


def quieten_tensorflow() -> None:
    """Call it before TensorFlow loads. It only reads data here, and announces oneDNN whatever its log level."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def _alone_on_its_host() -> bool:
    """Whether Open MPI or Slurm has started one process for each host."""
    if local_processes := os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return local_processes == "1"
    return "SLURM_NTASKS" in os.environ and os.environ["SLURM_NTASKS"] == os.environ.get("SLURM_STEP_NUM_NODES")


def _configure_several_processes(jax: ModuleType, own_cache: str) -> None:
    # Only process 0 writes compiled programs. On a second start it would skip a compilation in which the processes of
    # other hosts wait for its share of the tuning. A cache that the user has named is taken to be shared.
    if jax.config.jax_compilation_cache_dir == own_cache:
        jax.config.update("jax_compilation_cache_dir", None)
    # Under those launchers JAX expects a process for each GPU, and has given this one only the first.
    narrowed = jax.config.read("jax_cuda_visible_devices") == "0" and "JAX_LOCAL_DEVICE_IDS" not in os.environ
    if narrowed and _alone_on_its_host():
        jax.config.update("jax_cuda_visible_devices", "all")


def configure() -> None:
    """Keeps compiled programs between runs, and lets JAX use all GPUs whole. What the user has set stays as it is.

    Call it before JAX first touches a device, and after `jax.distributed.initialize`. It doesn't import JAX.
    """
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses to start with that older name beside this one.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(GPU_MEMORY_SHARE))
    jax, own_cache = sys.modules.get("jax"), str(cache_dir().absolute() / "programs" / _processor())
    if jax and jax.distributed.is_initialized():
        return _configure_several_processes(jax, own_cache)
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or (jax and jax.config.jax_compilation_cache_dir):
        return
    try:
        import filelock  # noqa: F401
    except ImportError:  # JAX can't bound its cache without it, and a bare accelerator image lacks it.
        return
    settings = {
        "jax_compilation_cache_dir": own_cache,
        "jax_compilation_cache_max_size": _CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.3,
    }
    for name, value in settings.items():
        if name.upper() in os.environ:
            continue
        if jax:
            jax.config.update(name, value)
        else:
            os.environ[name.upper()] = str(value)


@contextlib.contextmanager
def without_pytorch() -> Iterator[None]:
    """For importing a library that loads PyTorch wherever it finds it, which takes seconds, and doesn't need it."""
    if "torch" in sys.modules:
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]


@contextlib.contextmanager
def handling(signals: Sequence[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Gives the signals to `handler` for a while. Only the main thread can, so in any other this does nothing."""
    handled = signals if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handler) for number in handled}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier or signal.SIG_DFL)
