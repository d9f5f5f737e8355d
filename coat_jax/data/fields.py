"""Turns rows into examples: what each field may contain, and which rows are left out."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from coat_jax.data import concepts, field_names, layouts
from coat_jax.data.example import Example, with_context
from coat_jax.data.field_names import MISSING
from coat_jax.data.label_tables import Spellings
from coat_jax.data.readers.class_labels import NO_LABEL, ClassName, label_number
from coat_jax.data.readers.records import Doubts, Origin, Record, is_printed
from coat_jax.data.task_file import TaskSpec
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)


def _texts(value: Any, record: Record, name: str) -> list[str]:
    """The non-empty texts in a value: one, a list, SQuAD's answers in either layout, or TeaBReaC's."""
    if isinstance(value, list):
        return [text for item in value for text in _texts(item, record, name)]
    if not isinstance(value, dict):
        text = record.as_text(value, name).strip()
        return [text] if text else []
    if "text" in value:
        return _texts(value["text"], record, name)
    if not value.keys() & {"number", "date", "spans"}:
        raise CoatError(
            f"{record.where}: {name!r} is an object with {', '.join(value) or 'nothing'}. "
            f"Name the part that holds the text, as in {name}.{next(iter(value), 'text')}."
        )
    date = value.get("date")
    date_parts = [date.get(part) for part in ("day", "month", "year")] if isinstance(date, dict) else date
    for parts, glue in ((value.get("number"), ""), (date_parts, " "), (value.get("spans"), ", ")):
        if texts := _texts(parts, record, name):
            return [glue.join(texts)]
    return []


def _is_unanswerable(record: Record, target: Any) -> bool:
    """Whether an empty target says that the question has no answer, as SQuAD 2.0's do, and wasn't just forgotten."""
    if isinstance(target, ClassName):
        return False
    if record.origin == Origin.PASSAGE or str(record.fields.get("is_impossible")).lower() in ("true", "1"):
        return True
    return (target.get("text") if isinstance(target, dict) else target) == []


class _ExampleMaker:
    """Makes the examples of one file, whose fields are settled on its first row, and afterwards reports on them."""

    def __init__(
        self, first: Record, spec: TaskSpec, roles: tuple[str, ...], max_context_chars: int | None, published: bool
    ) -> None:
        chosen = field_names.choose_names(first, spec, roles)
        self._names = {
            role: name for role, name in chosen.items() if role in ("id", "context", "system", "instruction", *roles)
        }
        self._spec, self._max_context_chars, self._published = spec, max_context_chars, published
        self._labeller = concepts.Labeller(spec.concept if "concept" in roles else None)
        self._wants_concepts, self._wants_fields = "concept" in roles, "fields" in roles
        self._late = set() if "context" in chosen else set(field_names.USUAL_NAMES["context"]) - set(chosen.values())
        # Many a request is complete without a context, and a chat has one only after its first answer.
        self._context_is_optional = first.origin == Origin.CHAT or chosen["input"] == "instruction"
        self._may_be_absent = {"id", "system", *(["context"] if self._context_is_optional else [])}
        if chosen["input"] == "instruction" and not spec.fields.input and "input" not in chosen.values():
            self._names.setdefault("context", "input")  # Alpaca's first row may lack what later ones have.
        self._doubts, self._left_out = Doubts(), Doubts()
        self._is_label = field_names.is_label_name(self._names.get("target", ""))
        self._spellings = Spellings(self._doubts)

    def _values(self, record: Record) -> dict[str, Any]:
        if late := self._late.intersection(record.fields):
            raise CoatError(
                f"{record.where}: this row has {min(late)!r} but the first row hasn't. Give it to all rows."
            )
        values = {role: field_names.lookup(record.fields, name) for role, name in self._names.items()}
        absent = [role for role, value in values.items() if value is MISSING]
        if missing := {role: [self._names[role]] for role in absent if role not in self._may_be_absent}:
            raise field_names.no_fields(record, missing)
        return values | dict.fromkeys(absent)

    def _text(self, record: Record, values: dict[str, Any], role: str) -> str:
        return record.as_text(values[role], self._names[role]).strip() if role in values else ""

    def _empty(self, where: str, role: str) -> CoatError:
        return CoatError(f"{where}: the {role} ({self._names[role]!r}) is empty. Fill it in or remove the row.")

    def _leave_out(self, record: Record, target: Any) -> None:
        """Counts a row without a target, if its file's conventions allow for one."""
        if isinstance(target, ClassName):
            self._left_out.note(record.where, f"no label ({NO_LABEL})")
        elif _is_unanswerable(record, target):
            self._left_out.note(record.where, "no answer", "To keep such rows, name their target with --unanswerable.")
        elif self._published or record.origin == Origin.CHAT:
            self._left_out.note(record.where, "an empty answer")
        else:
            raise self._empty(record.where, "target")

    def _note_printed(self, record: Record, values: dict[str, Any]) -> None:
        for role, value in values.items():
            is_split = role == "concept" and self._labeller.rule.kind == concepts.TAGS
            if is_printed(value, record.origin) and not is_split:
                self._doubts.note(
                    record.where,
                    f"the {role} ({self._names[role]!r}) is a list or an object printed as text",
                    "It is read as one text, brackets and all. To keep its parts, save the rows as JSONL or Parquet.",
                )

    def _note_labels(self, where: str, target: Any) -> None:
        if isinstance(target, list) and len(target) > 1 and (self._is_label or isinstance(target[0], ClassName)):
            advice = "Each counts as a right answer, and only the first is trained on."
            self._doubts.note(where, "there are several labels", advice)
        if not (self._is_label and isinstance(target, str)):
            return
        if label_number(target) == NO_LABEL and not self._spec.fields.target:
            self._doubts.note(
                where,
                f"the label is {NO_LABEL}",
                "It is read as a target. If it means no label, as in Hugging Face's datasets, remove such rows or "
                f"export them as Parquet. If it is a class, say so with --target-field {self._names['target']}.",
            )
        self._spellings.check(where, target)

    def make(self, record: Record, number: int) -> Example | None:
        """None for a row that is left out."""
        values, spec = self._values(record), self._spec
        text, context = self._text(record, values, "input"), self._text(record, values, "context")
        for old, new in spec.replace_in_context.items():
            context = context.replace(old, new)
        if not text:
            raise self._empty(record.where, "input")
        listed = [role for role in ("target", "concept") if role in values]
        found = {role: _texts(values[role], record, self._names[role]) for role in listed}
        if found.get("target") == []:
            if spec.unanswerable and _is_unanswerable(record, values["target"]):
                found["target"] = [spec.unanswerable]
            elif self._max_context_chars is None or len(context) < self._max_context_chars:
                self._leave_out(record, values["target"])
                return None
        if found.get("concept") == []:
            raise self._empty(record.where, "concept")
        self._note_printed(record, values)
        self._note_labels(record.where, values.get("target"))
        if "context" in values and not context and not self._context_is_optional:
            self._doubts.note(record.where, "the context is empty")
        labels = self._labeller.label(record.where, text, found.get("target", []), found.get("concept", []))
        in_order = spec.concept_is_sequence or self._names.get("concept") == "program_modules"
        if in_order and self._labeller.rule.kind != concepts.TAGS:
            labels = [" ".join(labels)]
        parts = self._text(record, values, "system"), with_context(text, context)
        return Example(
            id=self._text(record, values, "id") or str(number),
            input=" ".join(filter(None, parts)),
            targets=tuple(dict.fromkeys(found.get("target", ()))),
            concepts=tuple(dict.fromkeys(labels)),
            context=context,
            instruction=self._text(record, values, "instruction"),
            fields=record.fields if self._wants_fields else None,
        )

    def report(self, rows: int) -> None:
        none_is_kept = sum(count for _, count in self._left_out.noted.values()) == rows
        for (reason, advice), (where, count) in self._left_out.noted.items():
            if none_is_kept:
                problem = f"the target ({self._names['target']!r}) is empty, as the row has {reason}"
                raise CoatError(f"{where}: {problem}. No row has one: use a file with targets. {advice}".strip())
            counted = f"{count} of {rows} rows are left out for having {reason}"
            logger.warning("%s", f"{counted}; the first is {where}. {advice}".strip())
        if self._wants_concepts:
            self._labeller.report()
        self._doubts.report()


def to_examples(
    records: Iterable[Record],
    spec: TaskSpec,
    roles: tuple[str, ...] = ("input", "target", "concept"),
    *,
    max_context_chars: int | None = None,
    published: bool = False,
) -> Iterator[Example]:
    """The rows as examples. Of the target and the concept, only those in `roles` are read and required.

    A row with `max_context_chars` or more needs no target, as the caller drops it. The files of a `published` dataset
    aren't the user's to mend, so their rows with an empty target are left out.
    """
    rows = field_names.example_rows(records, spec, roles)
    if (first := next(rows, None)) is None:
        return
    maker, number = _ExampleMaker(first, spec, roles, max_context_chars, published), 0
    for number, record in enumerate(itertools.chain([first], rows), 1):
        if example := maker.make(record, number):
            yield example
    maker.report(number)


def columns_read(records: Iterable[Record], spec: TaskSpec, roles: tuple[str, ...]) -> set[str]:
    """The top-level fields that `to_examples` depends on, for a file that has at least one row."""
    first = next(iter(records))
    row = next(field_names.example_rows([first], spec), first)
    names = field_names.choose_names(row, spec, roles).values()
    columns = {
        *names,
        *(name.partition(".")[0] for name in names),
        *field_names.USUAL_NAMES["context"],
        "is_impossible",
    }
    # A label's name is read only beside its number, and Alpaca's first row may lack its `input`.
    columns |= {name.removesuffix("_text").removesuffix("_name") for name in names}
    columns |= {"input"} if "instruction" in names else set()
    return columns | {Origin.PASSAGE: {*layouts.PASSAGE_FIELDS}, Origin.CHAT: {*layouts.CHAT_FIELDS}}.get(
        row.origin, set()
    )
