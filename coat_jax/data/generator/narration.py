"""Puts a program and its scene into words: the question, the facts and the answer."""

import datetime
from collections.abc import Callable, Sequence
from typing import Any

from coat_jax.data.generator.programs import Program, Step
from coat_jax.data.generator.scenes import LABELS_IN_A_SCENE, Scene
from coat_jax.data.generator.values import ROLES, Draws, Type
from coat_jax.data.generator.wording import Noun, Wording, takes_list

_OPTION_LETTERS = "ABC"
_SHORT_NAMES, _SHORT_PLACES = "DEFGHJKLMNOPQR", "STUVWXYZ"


class Narrator:
    """Draws a theme, and from it the words for a scene's names and relations."""

    def __init__(self, program: Program, scene: Scene, wording: Wording, draws: Draws, *, short_names: bool) -> None:
        self._program, self._scene, self._wording, self._draws = program, scene, wording, draws
        theme = draws.choice(wording.nouns)
        self._nouns: dict[int | None, Noun] = {}
        for relation, role in program.roles.items():
            self._nouns[relation] = draws.choice([noun for noun in theme[role] if noun not in self._nouns.values()])
        names = draws.sample(_SHORT_NAMES if short_names else wording.names, scene.size)
        places = draws.sample(_SHORT_PLACES if short_names else wording.places, program.places)
        self._labels = {
            r: draws.sample(noun.labels, LABELS_IN_A_SCENE) for r, noun in self._nouns.items() if noun.labels
        }
        self._say: dict[Type, Callable[[int], str]] = {
            Type.NAME: names.__getitem__,
            Type.PLACE: places.__getitem__,
            Type.NUMBER: str,
            Type.DATE: lambda day: " ".join(self._date(day).values()),
            Type.TRUTH: wording.truths.__getitem__,
        }

    def question(self) -> str:
        wording, phrases, last = self._wording, list[str](), self._program.steps[-1]
        for step, drawn in zip(self._program.steps, self._scene.drawn, strict=True):
            fields = self._fields(step, drawn, phrases)
            phrases.append(self._draws.choice(wording.phrases[step.form.phrase]).format_map(fields))
        if last.form.gives is Type.OPTION:
            return phrases[-1]
        if last.form.phrase in wording.whole_questions and self._draws.uniform() < 0.5:
            return self._draws.choice(wording.whole_questions[last.form.phrase]).format_map(fields)
        return self._draws.choice(wording.questions[last.form.gives.name.lower()]).format(a=phrases[-1])

    def context(self) -> str:
        """As in TeaBReaC, a fact is `description -> value`, and only a space parts it from the next."""
        facts = []
        for relation, table in self._scene.tables.items():
            role, noun = self._program.roles[relation], self._nouns[relation]
            template = self._draws.choice(self._wording.facts.get(role) or self._wording.facts["value"])
            before, _, after = template.format(one=noun.one, many=noun.many, at=noun.at, a="\0").partition("\0")
            about = ROLES[role]
            subject = self._say[about.subject]
            value = self._labels[relation].__getitem__ if about.value is Type.LABEL else self._say[about.value]
            pairs = [(key, one) for key, many in table.items() for one in many] if about.several else table.items()
            facts += [f"{before}{subject(key)}{after} -> {value(one)}" for key, one in pairs]
        return " ".join(self._draws.shuffled(facts))

    def answer(self) -> dict[str, Any]:
        """An entry of TeaBReaC's `answers_objects`."""
        gives, result = self._program.steps[-1].form.gives, self._scene.results[-1]
        answer = {"number": "", "date": {"day": "", "month": "", "year": ""}, "spans": []}
        if gives is Type.NUMBER:
            return {**answer, "number": str(result)}
        return {**answer, "date": self._date(result)} if gives is Type.DATE else {**answer, "spans": self._spans()}

    def _spans(self) -> list[str]:
        steps, scene, name = self._program.steps, self._scene, self._say[Type.NAME]
        last, result = steps[-1], scene.results[-1]
        match last.form.gives:
            case Type.OPTION if last.owners:
                owner = last.owners[result]
                return [self._say[steps[owner].form.constants[0]](scene.drawn[owner][0])]
            case Type.OPTION:
                return [_OPTION_LETTERS[result]]
            case Type.NAMES:
                return sorted(map(name, result))
            case Type.NUMBERS if last.form.keyed:
                return sorted(f"{name(key)} {n}" for key, n in zip(scene.results[last.inputs[0]], result, strict=True))
            case Type.NUMBERS:
                return [str(number) for number in sorted(result)]
            case Type.LABEL:
                return [self._labels[last.relation][result]]
            case _:
                return [name(result) if last.form.gives is Type.NAME else self._wording.truths[result]]

    def _date(self, day: int) -> dict[str, str]:
        date = datetime.date.fromordinal(day)
        return {"day": str(date.day), "month": self._wording.months[date.month - 1], "year": str(date.year)}

    def _fields(self, step: Step, drawn: Sequence[Any], phrases: Sequence[str]) -> dict[str, str]:
        form, fields = step.form, {}
        parts = [phrases[i] for i in step.inputs]
        parts += [self._constant(step, type_, value) for type_, value in zip(form.constants, drawn, strict=False)]
        if form.keyed:
            del parts[1]
            fields["measure"] = self._measure(step if form.phrase == "each" else self._program.steps[step.inputs[1]])
        if noun := self._nouns.get(step.relation):
            fields.update(one=noun.one, many=noun.many, at=noun.at)
        if takes_list(form):
            return {"list": self._list(step, parts)}
        return fields | dict(zip("abc", parts, strict=False))

    def _constant(self, step: Step, type_: Type, value: int) -> str:
        wording = self._wording
        match type_:
            case Type.LABEL:
                return self._labels[self._program.steps[step.inputs[1]].relation][value]
            case Type.ORDINAL | Type.CARDINAL:
                return (wording.ordinals if type_ is Type.ORDINAL else wording.cardinals)[value - 1]
            case Type.ABOVE | Type.AFTER:
                return self._draws.choice((wording.below_above if type_ is Type.ABOVE else wording.before_after)[value])
            case _:
                return self._say[type_](value)

    def _measure(self, step: Step) -> str:
        """What a step gives for one name, as in "rating" or "number of scores"."""
        noun = self._nouns[self._program.steps[step.inputs[1]].relation if step.form.keyed else step.relation]
        template = self._draws.choice(self._wording.measures[step.form.primitive])
        return template.format(one=noun.one, many=noun.many, at=noun.at)

    def _list(self, step: Step, parts: list[str]) -> str:
        def joined(key: str, first: str, second: str) -> str:
            return self._draws.choice(self._wording.lists[key]).format(a=first, b=second)

        chooses = step.form.gives is Type.OPTION
        if chooses and not step.owners:
            parts = [joined("lettered", *pair) for pair in zip(_OPTION_LETTERS, parts, strict=False)]
        text = parts[0]
        for part in parts[1:-1]:
            text = joined("comma", text, part)
        return joined("or" if chooses else "and", text, parts[-1])
