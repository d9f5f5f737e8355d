"""Builds a `Recipe` from gin macros, for both engines.

This reads gin's statements with gin's parser but keeps them out of its global registry. So the embedded engine can
skip exactly T5X's wiring, and a misspelt macro, which gin would accept, is refused by name.
"""

import contextlib
import dataclasses
import os
import pydoc
import tokenize
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import gin
from gin import config_parser

from coat_jax.data.readers.files import read_text
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.settings import Fields, named_in_capitals, resolved, short_names
from coat_jax.sources import import_task_module
from coat_jax.storage import paths
from coat_jax.training.recipe import FIELDS, Recipe

T5X_WIRING = "coat_jax/t5x_engine/train.gin"


@dataclasses.dataclass(frozen=True)
class _Reference:
    """`%NAME`, or `@name` when `to_macro` is false."""

    name: str
    to_macro: bool


class Macros(config_parser.ParserDelegate):
    """The macros of some gin text. Unless `under_t5x`, includes are followed, and other bindings are refused."""

    def __init__(self, under_t5x: bool = False, search_paths: Sequence[str] = ()) -> None:
        self._under_t5x = under_t5x
        self._search_paths = ["", *search_paths]
        self._values: dict[str, Any] = {}
        self._places: dict[str, str] = {}
        self._referenced: set[str] = set()
        self._imports: dict[str, str] = {}
        self._open_files: list[Path] = []
        # Under T5X: for each configurable's full name and each argument that is bound, the value that it gets.
        self.bindings: dict[tuple[str, str], Any] = {}

    @classmethod
    def of(
        cls, files: Sequence[str | os.PathLike[str]], bindings: Sequence[str] = (), search_paths: Sequence[str] = ()
    ) -> Self:
        macros = cls(search_paths=search_paths)
        for file in files:
            macros.read_file(os.fspath(file))
        for binding in bindings:
            macros.read(binding, f"The binding `{binding}`")
        return macros

    def configurable_reference(self, name: str, evaluate: bool) -> _Reference:
        return _Reference(name, to_macro=False)

    def macro(self, name: str) -> _Reference:
        self._referenced.add(name)
        return _Reference(name, to_macro=True)

    def _find(self, name: str) -> Path:
        places = [Path(prefix, name).expanduser() for prefix in self._search_paths]
        for prefix in ("coat_jax/recipes/", "gin/"):
            if name.startswith(prefix):
                places.append(paths.recipes_dir() / name.removeprefix(prefix))
        if name.startswith("coat_jax/"):
            places.append(Path(paths.__file__).parents[2] / name)
        shipped = [f"gin/{path.relative_to(paths.recipes_dir())}" for path in paths.recipes_dir().rglob("*.gin")]
        found = next((place for place in places if place.is_file()), None)
        if found is None:
            raise CoatError(f"There is no gin file {name}.{did_you_mean(name, shipped)}")
        return found.resolve()

    def read_file(self, name: str) -> None:
        path = self._find(name)
        if path in self._open_files:
            raise CoatError(f"{name} includes itself.")
        self._open_files.append(path)
        self.read(read_text(path), name)
        self._open_files.pop()

    def read(self, text: str, origin: str) -> None:
        try:
            statements = list(config_parser.ConfigParser(text, self))
        except (SyntaxError, tokenize.TokenError) as error:
            line = f", line {error.lineno}" if isinstance(error, SyntaxError) and "\n" in text else ""
            problem = str(error.args[0]).splitlines()[0]
            raise CoatError(
                f"{origin}{line} isn't valid gin: {problem} Text needs quotes, as in NAME = 'text'."
            ) from error
        for statement in statements:
            place = f"{origin}, line {statement.location.line_num}" if self._open_files else origin
            if isinstance(statement, config_parser.BindingStatement) and not statement.arg_name:
                name = "/".join(filter(None, (statement.scope, statement.selector)))
                self._values.pop(name, None)  # A later macro wins over the same setting's other name too.
                self._values[name], self._places[name] = statement.value, place
            elif isinstance(statement, config_parser.ImportStatement) and not statement.module.startswith("__gin__"):
                import_task_module(statement.module)
                self._imports[statement.bound_name()] = statement.module
            elif self._under_t5x and isinstance(statement, config_parser.BindingStatement):
                first, _, rest = statement.selector.partition(".")
                configurable = ".".join(filter(None, (self._imports.get(first, first), rest)))
                self.bindings[configurable, statement.arg_name] = statement.value
            elif self._under_t5x or isinstance(statement, config_parser.ImportStatement):
                continue
            elif isinstance(statement, config_parser.IncludeStatement):
                if statement.filename != T5X_WIRING:
                    self.read_file(statement.filename)
            else:
                raise CoatError(
                    f"{place}: {statement.selector} is a configurable, and `coat train` takes macros alone, such as "
                    "TRAIN_STEPS = 100. Bindings of T5X's classes work under `python -m t5x.train`."
                )

    def _function(self, name: str) -> Any:
        """What `@name` stands for: a configurable, or a function of an imported module. None if there is none."""
        with contextlib.suppress(ValueError):
            return gin.get_configurable(name)
        first, _, rest = name.partition(".")
        paths = [name, f"{self._imports.get(first)}.{rest}", *(f"{module}.{name}" for module in self._imports.values())]
        return next(filter(callable, map(pydoc.locate, paths)), None)

    def _resolve(self, value: Any, chain: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: self._resolve(item, chain) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._resolve(item, chain) for item in value]
        if not isinstance(value, _Reference):
            return value
        if not value.to_macro and chain[0] in ("STRATEGY", "CONCEPT"):
            if function := self._function(value.name):
                return function
            raise CoatError(f"{self._places[chain[0]]}: there is no function {value.name}. Import its module first.")
        if not value.to_macro or value.name in chain or value.name not in self._values:
            raise CoatError(f"{self._places[chain[0]]}: {chain[0]} needs a plain value, and {value.name} gives none.")
        return self._resolve(self._values[value.name], (*chain, value.name))

    def settings(self, fields: Fields = FIELDS) -> dict[str, Any]:
        """The values of the macros that are these settings in capitals. Any other macro must be used by something."""
        known = {name.upper(): name for name in fields}
        known |= {name.upper(): name for name in short_names(fields) if name.upper() not in self._referenced}
        for macro in self._values:
            if macro not in known and macro not in self._referenced:
                raise CoatError(f"{self._places[macro]}: there is no setting {macro}.{did_you_mean(macro, known)}")
        values: dict[str, Any] = {}
        for macro, value in self._values.items():
            with named_in_capitals():
                values |= resolved({known[macro]: self._resolve(value, (macro,))}, fields) if macro in known else {}
        return values


def load_recipe(
    files: Sequence[str | os.PathLike[str]] = (),
    bindings: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    search_paths: Sequence[str] = (),
    defaults: Mapping[str, Any] | None = None,
) -> Recipe:
    """The recipe of `defaults`, gin files, bindings such as "TRAIN_STEPS = 5" and `overrides`; later ones win."""
    macros, overrides = Macros.of(files, bindings, search_paths).settings(), resolved(overrides or {}, FIELDS)
    # With None, a file says that its schedule is made for its own data.
    if "mixture_or_task_name" in overrides and macros.get("fit_to_data", True) is None:
        del macros["fit_to_data"]
    return Recipe.from_settings({**(defaults or {}), **macros, **overrides})


def to_gin(recipe: Recipe) -> str:
    """A gin file with every setting, which either engine runs as it is."""
    macros = [f"{name.upper()} = {value!r}" for name, value in recipe.settings().items()]
    return "\n".join([f"include '{T5X_WIRING}'", "", *macros, ""])
