"""Tells a table of labels from one of questions and answers, by its fields' names and its first rows."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from coat_jax.data import field_names, layouts, limits
from coat_jax.data.readers.class_labels import ClassName
from coat_jax.data.readers.records import Origin, Record
from coat_jax.data.task_file import TaskSpec

_ROWS_READ = 2 * limits.LABELS


class TableKind(NamedTuple):
    has_labels: bool = False
    has_concepts: bool = False


def kind_of_table(records: Iterable[Record], spec: TaskSpec) -> TableKind:
    """Targets are labels if their field is called so, or if they keep recurring beside texts that ask nothing."""
    rows = layouts.flattened(records, field_names.input_names(spec), field_names.target_names(spec))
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
