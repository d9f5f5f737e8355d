"""What is doubtful in a column of labels: several to a row, one that may mean none, or one class spelt two ways."""

import unicodedata
from typing import Any

from coat_jax.data import limits
from coat_jax.data.field_names import is_label_name
from coat_jax.data.readers.class_labels import NO_LABEL, ClassName, label_number
from coat_jax.data.readers.doubts import Doubts
from coat_jax.data.readers.records import composed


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


class LabelDoubts:
    """Watches the targets in `field`, if they are labels. `named` says that the user chose that field."""

    def __init__(self, doubts: Doubts, field: str, *, named: bool) -> None:
        self._doubts, self._field, self._named = doubts, field, named
        self._is_label, self._spellings = is_label_name(field), Spellings(doubts)

    def check(self, where: str, target: Any) -> None:
        if isinstance(target, list) and len(target) > 1 and (self._is_label or isinstance(target[0], ClassName)):
            advice = "Each counts as a right answer, and only the first is trained on."
            self._doubts.note(where, "there are several labels", advice)
        if not (self._is_label and isinstance(target, str)):
            return
        if label_number(target) == NO_LABEL and not self._named:
            self._doubts.note(
                where,
                f"the label is {NO_LABEL}",
                "It is read as a target. If it means no label, as in Hugging Face's datasets, remove such rows or "
                f"export them as Parquet. If it is a class, say so with --target-field {self._field}.",
            )
        self._spellings.check(where, target)
