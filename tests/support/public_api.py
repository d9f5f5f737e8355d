"""The public names with their arguments. `python tests/support/public_api.py` records an addition.

Each is recorded under the module that a release's docs gave for it, which therefore stays.
"""

import importlib
import inspect
import json
import re

import support

import coat_jax

RECORD = support.ROOT / "tests" / "stored" / "api.json"


def _arguments(function):
    """`*` starts those that need their keyword, and `=` marks a default."""
    kinds = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [
        kinds.get(one.kind, "") + one.name + "=" * (one.default is not one.empty or one.kind is one.VAR_KEYWORD)
        for one in inspect.signature(function).parameters.values()
    ]


def current():
    found, places = {}, {name: re.match(r"[a-z_.]+(?=\.)", name)[0] for name in json.loads(RECORD.read_text())}
    wanted = [(home, name) for name, home in coat_jax._HOMES.items() if callable(getattr(coat_jax, name))]
    wanted += [(home, key.rpartition(".")[2]) for key, home in places.items() if key.rpartition(".")[0] == home]
    for module, name in dict.fromkeys(wanted):
        if name != "Selector":
            item = getattr(importlib.import_module(f"coat_jax.{module}"), name)
            is_error = isinstance(item, type) and issubclass(item, Exception)
            found[f"{module}.{name}"] = [] if is_error else _arguments(item)
            classes = [one for one in getattr(item, "__mro__", ()) if one.__module__.startswith("coat_jax")]
            for key, member in [pair for one in classes for pair in vars(one).items()]:
                if not key.startswith("_") and (inspect.isfunction(member) or isinstance(member, classmethod)):
                    found[f"{module}.{name}.{key}"] = _arguments(getattr(item, key))
    return found


def breaks(old, new):
    """Whether a call that fits the `old` arguments can fail with the `new`."""
    positions = [[one.strip("=") for one in arguments if not one.startswith("*")] for arguments in (old, new)]
    lost = {one.strip("*=") for one in old} - {one.strip("*=") for one in new}
    needed = [{one.strip("*") for one in arguments if not one.endswith("=")} for arguments in (old, new)]
    return bool(lost or needed[1] - needed[0] or positions[1][: len(positions[0])] != positions[0])


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(arguments)}" for name, arguments in current().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
