"""Jinja templates in PromptSource's form, `input ||| answer`, run in a sandbox."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from coat_jax.data.readers.files import read_yaml
from coat_jax.errors import CoatError
from coat_jax.evaluation.task import FLIPPED, NONSENSE, WordedItem

_NONSENSE_LABELS = ("Foo", "Bar", "Baz")
# Stands for `|||` while a template is rendered, so that a row's own `|||` stays text. It is a Unicode noncharacter.
_SEPARATOR = "\ufdd0"
_MAX_REPEATS = 10_000


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [abs(x) if isinstance(x, int | float) else len(x) for x in (left, right)]
        if operator == "**" or sizes[0] * sizes[1] > _MAX_REPEATS:
            raise SecurityError(f"{operator} could fill the memory")
        return super().call_binop(context, operator, left, right)


@jinja2.pass_context
def _choice(context: Context, options: Sequence[Any]) -> Any:
    """PromptSource draws one of a row's answers at random. Here each is taken in turn, and all are references."""
    return options[context["turn"] % len(options)]


_ENVIRONMENT = _Sandbox(undefined=jinja2.StrictUndefined)
_ENVIRONMENT.filters["choice"] = _choice
_ENVIRONMENT.globals["zip"] = zip


@functools.cache
def _compiled(source: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(source.replace("|||", _SEPARATOR))


class JinjaTemplate:
    """`choices` renders to the labels, separated by `|||`, which `text` sees as `answer_choices`.

    Nonsense and flipped labels replace those, so they reach every place where `text` uses them.
    """

    def __init__(self, text: str, choices: str | None, where: str) -> None:
        self._text, self._choices, self._where = text, choices, where

    def _parts(self, source: str, **fields: Any) -> list[str]:
        try:
            return [part.strip() for part in _compiled(source).render(**fields).split(_SEPARATOR)]
        except Exception as error:  # A template can raise whatever the methods of a string or a list can.
            raise CoatError(f"{self._where} can't be rendered: {error}.") from error

    def __call__(self, fields: Mapping[str, Any], condition: str) -> WordedItem | None:
        labels = self._parts(self._choices, **fields) if self._choices else []
        if condition == NONSENSE:
            labels = list(_NONSENSE_LABELS[: len(labels)])
        elif condition == FLIPPED:
            labels = [*labels[1:], labels[0]]
        turns = range(len(fields.get("answers", ())) or 1)
        rendered = [self._parts(self._text, **fields, answer_choices=labels, turn=turn) for turn in turns]
        if len(rendered[0]) < 2 or not all(rendered[0]):
            return None
        references = dict.fromkeys(answer for parts in rendered for answer in parts[1:])
        return WordedItem(rendered[0][0], tuple(references), tuple(labels))


def read_promptsource(folder: Path, dataset: str) -> dict[str, JinjaTemplate]:
    """A dataset's templates by name. `folder` is PromptSource's checkout, its package or its `templates` folder."""
    tried = [folder / inner / dataset / "templates.yaml" for inner in ("", "templates", "promptsource/templates")]
    path = next((path for path in tried if path.is_file()), None)
    if path is None:
        raise CoatError(f"There is no {tried[0]}. Give --promptsource the `templates` folder of PromptSource.")
    content = read_yaml(path)
    try:
        entries = content["templates"].values()
        templates = {}
        for entry in entries:
            choices = None if entry.get("answer_choices") in ("null", "~") else entry.get("answer_choices")
            if entry["name"] in templates:
                raise CoatError(f"{path}: two templates are called {entry['name']!r}. Rename one.")
            templates[entry["name"]] = JinjaTemplate(entry["jinja"], choices, f"{path}: the template {entry['name']!r}")
    except (KeyError, TypeError, AttributeError) as error:
        raise CoatError(f"{path} must hold `templates`, each with a `name` and its `jinja`.") from error
    return templates
