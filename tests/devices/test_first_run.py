"""What the first run on a new machine meets: a foreign cuDNN, the GPU's memory, and another working folder."""

import os

import pytest
import support

from coat_jax import runtime


@pytest.fixture
def two_cudnns(tmp_path):
    """The variables of a machine with JAX's CUDA wheels, and another cuDNN where the loader looks first."""
    own, other = tmp_path / "site/nvidia/cudnn/lib", tmp_path / "cuda12"
    for folder in (own, other, tmp_path / "site/jax_cuda13_plugin"):
        folder.mkdir(parents=True)
        (folder / "libcudnn.so.9").touch()
    return own, other, {"PYTHONPATH": f"{support.ROOT}{os.pathsep}{tmp_path / 'site'}", "LD_LIBRARY_PATH": str(other)}


def test_a_program_starts_again_with_jax_s_own_cudnn_first(two_cudnns):
    own, other, variables = two_cudnns
    code = """
import os, sys
from coat_jax.devices import cudnn
cudnn.restart_with_own()
print(os.environ["LD_LIBRARY_PATH"], sys.argv[1])
"""
    result = support.run_python("-c", code, "--flag", **variables)
    assert result.stdout.split() == [f"{own}{os.pathsep}{other}", "--flag"], result.stderr


def test_the_doctor_names_the_clash(two_cudnns):
    own, other, variables = two_cudnns
    report = support.run_python("-m", "coat_jax", "doctor", **variables).stdout
    assert f"The cuDNN in {other} hides JAX's own. Put that first: export LD_LIBRARY_PATH={own}:" in report


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"XLA_CLIENT_MEM_FRACTION": "0.95"}),
        ({"XLA_CLIENT_MEM_FRACTION": "0.5"}, {"XLA_CLIENT_MEM_FRACTION": "0.5"}),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}),
    ],
)
def test_a_gpu_s_share_is_set_under_one_name(monkeypatch, given, expected):
    monkeypatch.setattr(os, "environ", given | {"JAX_COMPILATION_CACHE_DIR": "kept"})
    runtime.configure()
    assert {name: value for name, value in os.environ.items() if "FRACTION" in name} == expected


def test_gin_s_own_reader_finds_every_recipe_from_any_folder(tmp_path):
    names = [f"coat_jax/recipes/{path.relative_to(support.ROOT / 'gin')}" for path in support.ROOT.glob("gin/**/*.gin")]
    code = f"""
import importlib.util
from gin.resource_reader import system_path_file_exists
print([name for name in {names} if not system_path_file_exists(name)])
"""
    assert support.run_python("-c", code, cwd=tmp_path).stdout.strip() == "[]"
