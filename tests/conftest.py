import importlib.metadata
import os

# Before JAX and TensorFlow are imported. Tests in this process see four devices; subprocesses choose their own number.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
# The tests' time goes into compiling tiny models, which takes half as long without tuning the machine code.
# XLA aborts at a flag that it doesn't know, and later versions have lost the last one.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1"
    + (" --xla_cpu_use_fusion_emitters=false" if importlib.metadata.version("jaxlib").startswith("0.10.") else ""),
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# Each worker has a core, and threads that spin would take another's.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Subprocesses then compile the package's source once, and not each time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["NO_GCE_CHECK"] = "true"

import gc
import importlib.util
from pathlib import Path

import decoders
import hypothesis
import pytest
import support

# With JAX, TensorFlow and PyTorch loaded, a full collection takes a second.
gc.set_threshold(50_000, 20, 100)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """A file runs on one worker, so the slowest go first and none is left running alone at the end."""
    slow = ("test_faults.py", "test_selftest.py", "test_training.py", "test_commands.py", "test_pet_runs.py")
    items.sort(key=lambda item: item.path.name not in slow)


# Each has a near twin that always runs. Leaving them out keeps the suite within a quarter of an hour on two cores.
THOROUGH = {
    "test_killed_and_resumed_equals_unbroken_bit_for_bit",
    "test_public_models[openai-community/gpt2]",
    "test_pretrained_models_before_and_after_export[google-t5/t5-small]",
    "test_the_selection_benchmark_runs_on_a_bare_image",
    "test_every_add_on_makes_an_update_from_an_empty_home[gin/hardware/a100_x8.gin]",
    "test_every_add_on_makes_an_update_from_an_empty_home[gin/models/qwen2_5_1_5b.gin]",
    "test_every_add_on_makes_an_update_from_an_empty_home[gin/models/mt5_xl.gin]",
}


def pytest_runtest_setup(item):
    if item.name in THOROUGH and not os.environ.get("COAT_THOROUGH"):
        pytest.skip("COAT_THOROUGH isn't set")
    needs = {"torch": ["torch"], "peft": ["torch", "peft"], "t5x": ["t5x", "airio", "jestimator", "clu"]}
    needs["cuda"] = ["jax_cuda13_plugin"]
    for marker, modules in needs.items():
        missing = [name for name in modules if importlib.util.find_spec(name) is None]
        if missing and item.get_closest_marker(marker):
            pytest.skip(f"{', '.join(missing)} can't be imported")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COAT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_datasets_from_elsewhere():
    """A run fetches a built-in task's missing files, but a test's may come only from a server of its own."""
    from coat_jax.data import downloads
    from coat_jax.errors import CoatError

    real = downloads._request_rest

    def from_here(url, *more):
        if not url.startswith("http://127.0.0.1"):
            raise CoatError(f"A test asked for {url}.")
        return real(url, *more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(downloads, "_request_rest", from_here)
        yield


@pytest.fixture(scope="session", autouse=True)
def _small_embedders():
    """The default pair for English is a download of 570 MB."""
    from coat_jax.inference import embedders

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embedders, "ENGLISH", (embedders.DEFAULT_EMBEDDER,) * 2)
        yield


@pytest.fixture(scope="session")
def tiny_dir(tmp_path_factory):
    return support.write_model(tmp_path_factory.mktemp("tiny"), support.MT5)


@pytest.fixture(scope="session")
def tiny(tiny_dir):
    from coat_jax.models.loading import load_model

    return load_model(tiny_dir)


@pytest.fixture(scope="session")
def llama_dir(tmp_path_factory):
    return decoders.write(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="session")
def qa_file(tmp_path_factory):
    return support.write_jsonl(tmp_path_factory.mktemp("data") / "qa.jsonl", support.qa_rows(60))


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("COAT_DATA_DIR"):
        pytest.skip("COAT_DATA_DIR isn't set")
    return Path(os.environ["COAT_DATA_DIR"])


@pytest.fixture(scope="module")
def pet_on_one_device():
    """For whole runs, whose many tiny updates take twice as long on four."""
    import jax

    from coat_jax.devices.layout import MeshLayout

    with pytest.MonkeyPatch.context() as patch:
        layout = MeshLayout.data_parallel(tuple(jax.devices()[:1]))
        patch.setattr("coat_jax.pet.modelling.language_models.LanguageModel.layout", layout)
        yield


@pytest.fixture
def coat(capsys):
    """Runs a command in this process, and gives its exit status, standard output and standard error.

    A test may change a shared command by giving a flag again.
    """
    from coat_jax.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main(support.later_flags_win(arguments))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def compilations():
    """The list of programs compiled since the test began."""
    import jax

    seen = []

    def listen(event, _duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def cudnn_s_reference(monkeypatch):
    """Puts JAX's reference for cuDNN's calls in their place, and gives the shapes of the queries that they get."""
    from coat_jax.models.attention import kernels

    shapes = []

    def reference(kernel):
        return lambda queries, *more: shapes.append(queries.shape) or kernel(queries, *more, implementation="xla")

    for table in (kernels.BIASED, kernels.CAUSAL):
        monkeypatch.setitem(table, "cudnn", reference(table["cudnn"]))
    return shapes
