"""Reads and checks a language file: its names, its themes, and its templates for facts and questions."""

import functools
import hashlib
import string
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import pydantic

from coat_jax.data.generator.forms import FORMS, Form
from coat_jax.data.generator.planning import MAX_NAMES
from coat_jax.data.generator.scenes import LABELS_IN_A_SCENE
from coat_jax.data.generator.settings import MAX_SPARE, MAX_STEPS
from coat_jax.data.generator.values import ROLES, Type
from coat_jax.data.readers.files import read_yaml
from coat_jax.data.validation import ONE_OR_MORE, Section, validated
from coat_jax.errors import CoatError

_FOLDER = Path(__file__).parent
_NOUN_FIELDS = {"one", "many", "at"}
_ASKED = ("name", "names", "number", "numbers", "date", "label", "truth", "verdict")
_MEASURES = ("project", "grouped_count", "grouped_sum", "grouped_mean")


def _distinct(words: list[str]) -> list[str]:
    if repeated := [word for i, word in enumerate(words) if word in words[:i]]:
        raise ValueError(f"{repeated[0]!r} appears twice")
    return words


def _words(fewest: int, most: int | None = None) -> tuple[Any, ...]:
    return pydantic.Field(min_length=fewest, max_length=most), pydantic.AfterValidator(_distinct)


Choices = Annotated[list[str], ONE_OR_MORE, pydantic.Field(min_length=1)]


class Noun(NamedTuple):
    """What a relation is called, and the labels that it may state."""

    one: str
    many: str
    at: str
    labels: list[str]


def takes_list(form: Form) -> bool:
    """Whether the form's phrase has `{list}` for any number of inputs, in place of `{a}`, `{b}` and `{c}`."""
    return form.phrase in ("union", "sum") or form.gives is Type.OPTION


def _fields_of(form: Form) -> set[str]:
    count = len(form.takes) + len(form.constants) - form.keyed
    return ({"list"} if takes_list(form) else set("abc"[:count])) | ({"measure"} if form.keyed else set())


def _fields_in(template: str, where: str) -> set[str]:
    """A field's attribute, conversion or format counts as part of its name, and so is never allowed."""
    try:
        parts = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"{where} has unmatched braces in {template!r}") from error
    return {f"{name}{spec}{how or ''}" for _, name, spec, how in parts if name is not None}


def _check_templates(
    section: str, templates: Mapping[str, Iterable[str]], needed: Mapping[str, set[str]], *, nouns: Iterable[str] = ()
) -> None:
    """`needed` has the fields of each key. The keys in `nouns` must name their relation too."""
    if unmatched := templates.keys() ^ needed.keys():
        key = min(unmatched)
        raise ValueError(f"{section}.{key} is {'missing' if key in needed else 'not a known key'}")
    for key, choices in templates.items():
        for template in choices:
            fields = _fields_in(template, f"{section}.{key}")
            if key in nouns and not fields & {"one", "many"}:
                raise ValueError(f"{section}.{key} must hold {{one}} or {{many}}, unlike {template!r}")
            if fields - (_NOUN_FIELDS if key in nouns else set()) != needed[key]:
                wanted = ", ".join(f"{{{name}}}" for name in sorted(needed[key])) or "no other field"
                raise ValueError(f"{section}.{key} must hold {wanted}, unlike {template!r}")


class Wording(Section):
    """A language file's contents. `en.yaml` explains them."""

    names: Annotated[list[str], *_words(MAX_NAMES + MAX_SPARE)]
    places: Annotated[list[str], *_words(MAX_STEPS)]
    months: Annotated[list[str], *_words(12, 12)]
    truths: Annotated[list[str], *_words(2, 2)]
    ordinals: Annotated[list[str], *_words(MAX_STEPS, MAX_STEPS)]
    cardinals: Annotated[list[str], *_words(MAX_STEPS, MAX_STEPS)]
    below_above: tuple[Choices, Choices]
    before_after: tuple[Choices, Choices]
    labels: dict[str, Annotated[list[str], *_words(LABELS_IN_A_SCENE)]]
    prepositions: dict[str, str]
    themes: Annotated[dict[str, dict[str, list[str]]], pydantic.Field(min_length=1)]
    facts: dict[str, Choices]
    lists: dict[str, Choices]
    measures: dict[str, Choices]
    phrases: dict[str, Choices]
    questions: dict[str, Choices]
    whole_questions: dict[str, Choices] = {}

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        phrases = {form.phrase: _fields_of(form) for form in FORMS}
        _check_templates("phrases", self.phrases, phrases, nouns={form.phrase for form in FORMS if form.role})
        plain = {form.phrase for form in FORMS if not form.role} & self.whole_questions.keys()
        _check_templates("whole_questions", self.whole_questions, {key: phrases[key] for key in plain})
        _check_templates("questions", self.questions, {key: {"a"} for key in _ASKED})
        _check_templates("measures", self.measures, {key: set() for key in _MEASURES}, nouns=_MEASURES)
        _check_templates("facts", self.facts, {key: {"a"} for key in ("value", "trait", "mark")}, nouns=self.facts)
        _check_templates("lists", self.lists, {key: {"a", "b"} for key in ("comma", "and", "or", "lettered")})
        if "default" not in self.prepositions:
            raise ValueError("prepositions.default is missing")
        for name, theme in self.themes.items():
            for role, about in ROLES.items():
                if len(theme.get(role, ())) < about.most:
                    raise ValueError(f"themes.{name}.{role} needs at least {about.most} words")
            if unknown := [noun for noun in theme["label"] if noun not in self.labels]:
                raise ValueError(f"labels.{unknown[0]} is missing")
            _distinct([noun.partition("/")[0] for nouns in theme.values() for noun in nouns])
        return self

    @functools.cached_property
    def nouns(self) -> list[dict[str, list[Noun]]]:
        """For each theme, the nouns of each role."""

        def noun(role: str, entry: str) -> Noun:
            one, _, many = entry.partition("/")
            at = self.prepositions.get(role, self.prepositions["default"])
            return Noun(one, many or one, at, self.labels.get(one, []))

        return [
            {role: [noun(role, entry) for entry in theme[role]] for role in ROLES} for theme in self.themes.values()
        ]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


def builtin_languages() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_wording(language: str) -> Wording:
    """A built-in language, or a language file by its path."""
    if language in builtin_languages():
        return _builtin(language)
    if not language.lower().endswith((".yaml", ".yml")):
        known = ", ".join(builtin_languages())
        raise CoatError(f"There is no language {language!r}. Choose from {known}, or name a .yaml file of your own.")
    return _read(Path(language).expanduser())


@functools.cache
def _builtin(language: str) -> Wording:
    return _read(_FOLDER / f"{language}.yaml")


def _read(path: Path) -> Wording:
    content = read_yaml(path)
    try:
        return validated(Wording, content, path)
    except CoatError as error:
        raise CoatError(f"{error} {_FOLDER / 'en.yaml'} shows the form of a language file.") from error
