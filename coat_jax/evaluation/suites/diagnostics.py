"""The GLUE diagnostics as a test of the use of concepts, in the wording of the paper's table 3."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from coat_jax.data.copies import text_hash
from coat_jax.data.readers.rows import read_records
from coat_jax.evaluation.suites import super_glue
from coat_jax.evaluation.suites.files import Folders, layout_of
from coat_jax.evaluation.task import CONCEPT, CONCEPTS, RANDOM, EvaluationTask, Item

_THREE_WAY = {"entailment": "True", "contradiction": "False", "neutral": "Neither"}
_TWO_WAY = ("True", "False")


def _item(row_id: str, pair: tuple[str, str], answer: str, labels: Sequence[str], logic: Iterable[str]) -> Item:
    options = "True, False, or Neither?" if len(labels) == 3 else "True or False?"
    text = f"{pair[0]} Question: {pair[1]} {options}"
    fields = {"input": text, "references": [answer], "labels": labels}
    return Item(row_id, text_hash(text), fields, tuple(sorted(set(logic) - {""})), super_glue.sentences_of(pair))


def _three_way_rows(path: Path) -> Iterator[Item]:
    labels = list(_THREE_WAY.values())
    for number, record in enumerate(read_records(path, wanted=["premise", "logic"])):
        with layout_of("the GLUE diagnostics", record.where):
            one = record.fields
            pair, answer = (one["premise"], one["hypothesis"]), _THREE_WAY[one["label"]]
            row = _item(str(number), pair, answer, labels, one["logic"].split(";"))
        yield row


def _two_way_rows(folders: Folders) -> Iterator[Item]:
    for row in super_glue.read_splits("axb", folders)[0]:
        pair = row.fields["sentence1"], row.fields["sentence2"]
        yield _item(row.id, pair, _TWO_WAY[row.fields["label"]], _TWO_WAY, row.concepts)


def glue_diagnostics(folders: Folders) -> EvaluationTask:
    """The concept is the kind of logic. Without GLUE's own file, AX-b gives the same rows with two-way labels."""
    path = folders.find("glue/diagnostic-full.tsv")
    rows = list(_three_way_rows(path) if path else _two_way_rows(folders))
    samples = [row for row in rows if row.concepts]
    return EvaluationTask(
        name="concepts_glue_diagnostics",
        family=CONCEPTS,
        dataset="glue_diagnostics",
        samples=samples,
        pool=samples,
        conditions=(RANDOM, CONCEPT),
        without_concept=len(rows) - len(samples),
    )
