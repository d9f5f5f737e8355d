"""How every command reads a table of labels: its fields, whether it is one at all, and what is doubtful in it."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from coat_jax.data import field_names, limits
from coat_jax.data.readers.class_labels import ClassName, name_field
from coat_jax.data.readers.records import Doubts, Origin, Record, composed
from coat_jax.data.task_file import TaskSpec

_ROWS_READ = 2 * limits.LABELS
LABELS = (*field_names.LABEL_NAMES, "target", "topic")
# The first that a table has is taken.
TEXTS = [
    *[("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2"), ("text1", "text2")],
    *[("text_a", "text_b"), ("question", "sentence"), ("question", "comment"), ("title", "text")],
    *[(name,) for name in ("text", "sentence", "utterance", "query", "input", "review", "comment", "message")],
]


class TableKind(NamedTuple):
    has_labels: bool = False
    has_concepts: bool = False


def kind_of_table(records: Iterable[Record], spec: TaskSpec) -> TableKind:
    """Targets are labels if their field is called so, or if they keep recurring beside texts that ask nothing."""
    rows = field_names.example_rows(records, spec)
    if (first := next(rows, None)) is None or first.origin in (Origin.PASSAGE, Origin.CHAT):
        return TableKind()
    names = field_names.guess_names(first, spec)
    if not names.keys() >= {"input", "target"}:
        return TableKind()
    field, has_concepts = names["target"], "concept" in names
    is_named = field_names.is_label_name(field) or isinstance(field_names.lookup(first.fields, field), ClassName)
    if not is_named and field_names.is_question_and_answer(names):
        return TableKind(has_concepts=has_concepts)
    read = itertools.islice(itertools.chain([first], rows), _ROWS_READ)
    targets = [field_names.lookup(row.fields, field) for row in read]
    distinct = {str(one) for target in targets for one in (target if isinstance(target, list) else [target])}
    return TableKind(len(distinct) <= (limits.LABELS if is_named else len(targets) / 2), has_concepts)


class TableFields(NamedTuple):
    """One text's or a pair's, and the label's. Either is empty where the row doesn't tell."""

    texts: Sequence[str]
    label: str


def table_fields(first: Record, texts: Sequence[str] = (), label: str = "") -> TableFields:
    """Those that aren't named are found by their usual names, or as the only field that is left."""
    texts = texts or next((names for names in TEXTS if set(names) <= first.fields.keys() - {label}), ())
    others = (*field_names.USUAL_NAMES["context"], *field_names.USUAL_NAMES["concept"])
    free = [name for name in field_names.unused_fields(first, dict(enumerate([*texts, label]))) if name not in others]
    free += [name for name in LABELS if name in first.fields and name not in (*free, *texts, label)]
    usual = [name for name in LABELS if name in free] or [n for n in free if isinstance(first.fields[n], ClassName)]
    label = label or next(iter(usual or (free if texts and len(free) == 1 else ())), "")
    left = [name for name in free if name not in (label, name_field(first, label))]
    return TableFields(texts or (left if label and len(left) == 1 else ()), label)


def with_table_fields(first: Record, spec: TaskSpec) -> TaskSpec:
    """For any command, a table that isn't one of questions is read by those fields. A second text is the context."""
    names = field_names.guess_names(first, spec)
    if spec.fields.input or first.origin in (Origin.PASSAGE, Origin.CHAT) or "context" in names:
        return spec
    texts, label = table_fields(first, label=names.get("target", ""))
    if "target" in names and not field_names.is_label_name(label) and tuple(texts) not in TEXTS:
        return spec
    is_pair = len(texts) == 2 and ("input" not in names or field_names.is_label_name(label))
    found = dict(zip(("input", "context"), texts, strict=False)) if is_pair or "input" not in names else {}
    if label and texts and "target" not in names and not (names.keys() & {"input"} and names["input"] not in texts):
        found["target"] = label
    return spec.model_copy(update={"fields": spec.fields.model_copy(update=found)})


class Spellings:
    """Notes the labels that differ from an earlier one only in case, width, a full stop or `.0`."""

    def __init__(self, doubts: Doubts) -> None:
        self._doubts, self._first_pair = doubts, ""
        self._by_key: dict[str, str] = {}

    def check(self, where: str, label: str) -> None:
        if len(self._by_key) < limits.LABELS:
            label = composed(label.strip())
            key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".")
            if (earlier := self._by_key.setdefault(key, label)) != label:
                self._first_pair = self._first_pair or f"{label[:40]!r} and {earlier[:40]!r}"
                advice = f"{self._first_pair} are read as two labels. If they are one, spell them alike."
                self._doubts.note(where, "the label is spelt otherwise than above", advice)
