"""The ten SuperGLUE tasks (Wang et al., 2019), with the fields that PromptSource's templates expect."""

import dataclasses
import logging
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from coat_jax.data.copies import text_hash
from coat_jax.data.readers.files import shipped_table
from coat_jax.data.readers.records import Record
from coat_jax.data.readers.rows import read_records
from coat_jax.errors import CoatError
from coat_jax.evaluation import official
from coat_jax.evaluation.suites.files import Folders, layout_of, prepared_tfds
from coat_jax.evaluation.task import FLIPPED, LABELS, NONSENSE, RANDOM, SUPER_GLUE, EvaluationTask, Item
from coat_jax.evaluation.templates import JinjaTemplate, read_promptsource
from coat_jax.text.words import words

logger = logging.getLogger(__name__)

_TWO_WAY, _TRUTH = ("entailment", "not_entailment"), ("false", "true")
PROTOCOL_NOTE = (
    "The paper's own figures (its tables 1 and 5), not measured here; * marks a task that the model saw in training. "
    "They aren't comparable with ours to the point. The paper takes the best of PromptSource's templates. As read, the "
    "authors' code scores eight tasks on the first 500 training rows, where we use the validation rows, and appears to "
    "swap AX-b's two labels, which may explain Flan's 22 there."
)


@dataclasses.dataclass(frozen=True)
class _Dataset:
    folder: str
    texts: tuple[str, ...]
    labels: tuple[str, ...]


# In the order of the paper's tables.
DATASETS = {
    "axg": _Dataset("AX-g", ("premise", "hypothesis"), _TWO_WAY),
    "axb": _Dataset("AX-b", ("sentence1", "sentence2"), _TWO_WAY),
    "wsc": _Dataset("WSC", ("text", "span1_text", "span2_text"), _TRUTH),
    "cb": _Dataset("CB", ("premise", "hypothesis"), ("entailment", "contradiction", "neutral")),
    "rte": _Dataset("RTE", ("premise", "hypothesis"), _TWO_WAY),
    "wic": _Dataset("WiC", ("word", "sentence1", "sentence2"), _TRUTH),
    "record": _Dataset("ReCoRD", ("passage", "query"), ()),
    "boolq": _Dataset("BoolQ", ("passage", "question"), _TRUTH),
    "copa": _Dataset("COPA", ("premise", "question", "choice1", "choice2"), ("choice1", "choice2")),
    "multirc": _Dataset("MultiRC", ("paragraph", "question", "answer"), _TRUTH),
}
WITH_DISCRETE_LABELS = tuple(name for name in DATASETS if name not in ("record", "copa"))
_PLACES = ("span1_index", "span2_index", "start1", "start2", "end1", "end2")
_DIAGNOSTICS = ("axg", "axb")
_METRICS = ("rouge_l", "exact_match")
# A shorter piece of a text is likelier to end in an abbreviation, as "Mr." does, than to be a sentence.
_SENTENCE_WORDS = 4


def sentences_of(texts: Iterable[str]) -> frozenset[int]:
    """Hashes of the texts and of their sentences. AX-b, the GLUE diagnostics, uses a sentence in several rows."""
    found = []
    for text in texts:
        sentences = map(words, re.split(r"(?<=[.!?])\s", text))
        found += [words(text), *(one for one in sentences if len(one) >= _SENTENCE_WORDS)]
    return frozenset(text_hash(" ".join(one)) for one in found)


def _flattened(name: str, row: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """An official row as TFDS has it: MultiRC and ReCoRD nest their questions, and WSC its spans."""
    passage = row.get("passage")
    if name == "multirc" and isinstance(passage, dict):
        for question in passage["questions"]:
            asked = {"paragraph": passage["text"], "question": question["question"]}
            for answer in question["answers"]:
                idx = {"paragraph": row["idx"], "question": question["idx"], "answer": answer["idx"]}
                yield asked | {"answer": answer["text"], "label": answer["label"], "idx": idx}
    elif name == "record" and isinstance(passage, dict):
        text = passage["text"]
        entities = sorted({text[int(span["start"]) : int(span["end"]) + 1] for span in passage["entities"]})
        for query in row["qas"]:
            answers = sorted({answer["text"] for answer in query["answers"]})
            idx = {"passage": row["idx"], "query": query["idx"]}
            yield {"passage": text, "query": query["query"], "entities": entities, "answers": answers, "idx": idx}
    else:
        flat = {**row, **row.get("target", {})}
        yield flat | {place: int(flat[place]) for place in _PLACES if place in flat}


def _label_number(label: Any, labels: tuple[str, ...]) -> int:
    """Copies write a label as its name, a boolean or its number."""
    numbers = {name: number for number, label in enumerate(labels) for name in (label, str(number))}
    if (text := str(label).strip().lower()) not in numbers:
        raise ValueError(f"the label {label!r} isn't one of {', '.join(labels)}")
    return numbers[text]


def _group(name: str, idx: Any) -> str:
    """MultiRC's question, or Winogender's pair."""
    if name == "multirc" and isinstance(idx, dict):
        return f"{idx['paragraph']}-{idx['question']}"
    return str(int(idx) // 2) if name == "axg" else ""


def _rows(name: str, records: Iterable[Record]) -> list[Item]:
    dataset, rows = DATASETS[name], []
    for record in records:
        with layout_of(dataset.folder, record.where):
            for fields in _flattened(name, record.fields):
                if dataset.labels:
                    fields["label"] = _label_number(fields["label"], dataset.labels)
                idx, texts = fields["idx"], [fields[text] for text in dataset.texts]
                row_id = "-".join(str(idx[part]) for part in sorted(idx)[::-1]) if isinstance(idx, dict) else str(idx)
                # Winogender's rows come in pairs that differ in a pronoun alone, and share hypothesis and label.
                key = f"{fields['hypothesis']} {fields['label']}" if name == "axg" else " ".join(texts)
                concepts = tuple(filter(None, (fields.get("logic") or "").split(";")))
                sentences = sentences_of(texts) if name == "axb" else frozenset()
                rows.append(Item(row_id, text_hash(key), fields, concepts, sentences, _group(name, idx)))
    return rows


def _subset(name: str) -> str:
    return f"super_glue/{'wsc.fixed' if name == 'wsc' else name}"


def read_splits(name: str, folders: Folders) -> tuple[list[Item], list[Item]]:
    """The validation rows and the training rows. The two diagnostic sets have no training rows."""
    folder = f"super_glue/{DATASETS[name].folder}"
    diagnostic = name in _DIAGNOSTICS
    official = f"{folder}/{DATASETS[name].folder if diagnostic else 'val'}.jsonl"
    if path := folders.find(official, f"{folder}/dev*.jsonl"):
        if path.name != Path(official).name:
            logger.warning("There is no %s, so %s stands in for it.", official, path.name)
        train = folders.find(f"{folder}/train.jsonl")
        samples = _rows(name, read_records(path))
        if not samples:
            raise CoatError(f"{path} has no rows.")
        return samples, _rows(name, read_records(train)) if train else []
    if records := prepared_tfds(_subset(name), "test" if diagnostic else "validation"):
        return _rows(name, records), [] if diagnostic else _rows(name, prepared_tfds(_subset(name), "train") or ())
    raise folders.missing(official, "super_glue")


def own_templates(name: str) -> dict[str, JinjaTemplate]:
    entries = shipped_table("evaluation/templates.yaml")[name]
    return {key: JinjaTemplate(one["text"], one["choices"], f"The template {key!r}") for key, one in entries.items()}


def quality(name: str, folders: Folders) -> EvaluationTask:
    """The task under every template, scored by ROUGE-L as in the paper, with its official metrics beside that."""
    samples, pool = read_splits(name, folders)
    if not {row.fields.get("label") for row in samples} <= {row.fields.get("label") for row in pool}:
        if name not in _DIAGNOSTICS:
            logger.info("%s has no training rows of some label, so its other validation rows are shown.", name)
        pool = samples
    theirs = folders.promptsource
    return EvaluationTask(
        name=f"super_glue_{name}",
        family=SUPER_GLUE,
        dataset=name,
        samples=samples,
        pool=pool,
        templates=read_promptsource(Path(theirs).expanduser(), _subset(name)) if theirs else own_templates(name),
        metrics=_METRICS + official.SUPER_GLUE[name],
    )


def label_reliance(name: str, folders: Folders) -> EvaluationTask:
    """The task with its own, nonsense and flipped labels, under our first template.

    PromptSource's templates spell their options out, where no change of labels could reach them.
    """
    task = quality(name, dataclasses.replace(folders, promptsource=None))
    first = next(iter(task.templates))
    return dataclasses.replace(
        task,
        name=f"label_reliance_{name}",
        family=LABELS,
        templates={first: task.templates[first]},
        conditions=(RANDOM, NONSENSE, FLIPPED),
        metrics=_METRICS,
    )


def line_up() -> dict[str, str]:
    """The Hugging Face name of each public model, by its name in the paper."""
    return dict(shipped_table("evaluation/paper.yaml")["line_up"])


def published_scores() -> dict[str, list[str]]:
    """Each model's cells as the paper prints them, in the order of `DATASETS`."""
    return {name: row.split() for name, row in shipped_table("evaluation/paper.yaml")["super_glue"].items()}
