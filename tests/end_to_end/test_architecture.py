import ast
import collections

import contracts
import pytest
import support

import coat_jax


@pytest.mark.parametrize(
    "code",
    ["from somewhere import T5Config", "t5.T5(config)", "inputs_BL > 0", "0 != batch.tokens_BL[:, 0]", "token == 1"],
)
def test_the_lint_contract_finds_what_ties_code_to_t5(code):
    assert list(contracts.faults(code))


def test_no_two_classes_have_one_name():
    files = collections.defaultdict(list)
    for file in support.ROOT.glob("coat_jax/**/*.py"):
        for node in ast.parse(file.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(file.name)
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_the_package_s_own_names_are_imported_only_when_used():
    code = "import sys, coat_jax.cli.main; print(sorted({'jax', 'numpy', 'etils', 'gin'} & set(sys.modules)))"
    assert support.run_python("-c", code).stdout.strip() == "[]"
    named = [name for name in coat_jax.__all__ if name not in ("Selector", "SELECTORS")]
    assert [getattr(coat_jax, name).__name__ for name in named] == named
    assert not hasattr(coat_jax, "misspelt")
