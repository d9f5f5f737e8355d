"""Reads a language's file: its names, its themes, and its templates for facts and questions."""

import dataclasses
import datetime
import functools
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import yaml

from coat_jax.data.generator.programs import ROLES
from coat_jax.data.generator.values import Atom


@dataclasses.dataclass(frozen=True, eq=False)
class Relation:
    """Something that facts state, such as age: the words it lends to templates, and its values if it limits them."""

    role: str
    words: Mapping[str, str]
    values: Sequence[Atom]


@dataclasses.dataclass(frozen=True)
class Theme:
    """Names and relations that make sense together, so that no hotel has a coach."""

    names: Sequence[str]
    relations: Mapping[str, Sequence[Relation]]


@dataclasses.dataclass(frozen=True)
class Wording:
    places: Sequence[str]
    people: Sequence[str]
    months: Sequence[str]
    truths: Mapping[bool, str]
    ranks: Mapping[int, str]
    comparisons: Mapping[str, Sequence[Mapping[str, str]]]
    themes: Sequence[Theme]
    facts: Mapping[str, str]
    questions: Mapping[str, Sequence[str]]

    def date_fields(self, date: datetime.date) -> dict[str, str]:
        return {"day": str(date.day), "month": self.months[date.month - 1], "year": str(date.year)}

    def say(self, value: Atom) -> str:
        """Dates read day, month, year, as a date answer does, so that a model can copy one."""
        if isinstance(value, bool):
            return self.truths[value]
        if isinstance(value, datetime.date):
            return " ".join(self.date_fields(value).values())
        return str(value)


@functools.cache
def load(language: str) -> Wording:
    text = resources.files("coat_jax.data.generator").joinpath(f"{language}.yaml").read_text(encoding="utf-8")
    fields = yaml.safe_load(text)
    fields["themes"] = [_theme(theme) for theme in fields["themes"].values()]
    return Wording(**fields)


def _theme(fields: Mapping[str, Any]) -> Theme:
    return Theme(fields["names"], {role: [_relation(role, entry) for entry in fields[role]] for role in ROLES})


def _relation(role: str, entry: Mapping[str, Any]) -> Relation:
    words = {key: word for key, word in entry.items() if key not in ("range", "values")}
    if "range" in entry:
        low, high = entry["range"]
        return Relation(role, words, range(low, high + 1))
    return Relation(role, words, entry.get("values", ()))
