"""Three of the natural datasets on which the paper measures the use of concepts, in the wording of its table 3."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from coat_jax.data.copies import text_hash
from coat_jax.data.readers.records import Record
from coat_jax.data.readers.rows import read_records
from coat_jax.data.readers.table_rows import read_cells
from coat_jax.evaluation.official.benchmarks import SCRIPTS
from coat_jax.evaluation.suites.explanations import main_verb, relation_with_tail
from coat_jax.evaluation.suites.files import Folders, layout_of, prepared_tfds
from coat_jax.evaluation.task import ANSWER_METRICS, CONCEPT, CONCEPTS, RANDOM, EvaluationTask, Item


def _row(row_id: str, text: str, answer: str, concepts: Iterable[str], labels: Sequence[str] = ()) -> Item:
    fields = {"input": text, "references": [answer], "labels": labels}
    return Item(row_id, text_hash(text), fields, tuple(sorted(set(concepts) - {""})))


def _task(name: str, samples: Sequence[Item], more: Sequence[Item] = ()) -> EvaluationTask:
    """Demonstrations come from the other samples and from `more`."""
    return EvaluationTask(
        name=f"concepts_{name}",
        family=CONCEPTS,
        dataset=name,
        samples=samples,
        pool=[*samples, *more],
        conditions=(RANDOM, CONCEPT),
        metrics=ANSWER_METRICS + SCRIPTS.get(name, ()),
    )


def _hotpot_fields(record: Record) -> dict[str, Any]:
    """In the authors' layout. Hugging Face's copy has a list for each part of what they keep as pairs."""
    one = dict(record.fields)
    if isinstance(context := one["context"], dict):
        facts = one["supporting_facts"]
        one["_id"] = one["id"]
        one["context"] = list(zip(context["title"], context["sentences"], strict=True))
        one["supporting_facts"] = list(zip(facts["title"], facts["sent_id"], strict=True))
    return one


def hotpot_qa(folders: Folders) -> EvaluationTask:
    """The concepts are the relations of R4C's derivations, each with its tail.

    The input holds the supporting paragraphs, where a row has them all, and else its first two. With all ten, four
    examples would be twice the length that the models are trained on.
    """
    pattern = "hotpot_qa/hotpot_dev_{}_v1.{}"
    folders.require(pattern.format("*", "*"), "hotpot_qa")
    derivations = next(read_records(folders.require("r4c/dev_csf.json", "r4c")), Record("", {}))
    rows: dict[str, Item] = {}
    names = itertools.product(("distractor", "fullwiki"), ("json", "parquet"))
    for path in filter(None, (folders.find(pattern.format(*name)) for name in names)):
        for record in read_records(path):
            with layout_of("HotpotQA", record.where):
                one = _hotpot_fields(record)
                if one["_id"] in rows or one["_id"] not in derivations.fields or not one["context"]:
                    continue
                supporting = {title for title, _ in one["supporting_facts"]}
                paragraphs = sorted(one["context"], key=lambda paragraph: paragraph[0] not in supporting)[:2]
                context = " ".join("".join(sentences).strip() for _, sentences in paragraphs)
                text = f"{one['question'].strip()} Context: {context}"
                row = _row(one["_id"], text, one["answer"], ())
            with layout_of("R4C", f"{derivations.where}, {row.id}"):
                steps = [step[2] for derivation in derivations.fields[row.id] for step in derivation]
                concepts = {relation_with_tail(relation, tail) for _, relation, tail in steps}
            rows[row.id] = dataclasses.replace(row, concepts=tuple(sorted(concepts - {""})))
    return _task("hotpot_qa", list(rows.values()))


def _openbookqa_rows(records: Iterable[Record]) -> list[Item]:
    rows = {}
    for record in records:
        with layout_of("OpenBookQA", record.where):
            one, question = record.fields, record.fields["question"]
            if "choices" in question:
                options = {choice["label"]: choice["text"] for choice in question["choices"]}
            else:
                options = {letter: question[f"choice_{letter}"] for letter in "ABCD"}
            text = f"{question['stem']} Choices: {', '.join(options.values())}."
            # TFDS drops the ids, so the text names a row.
            row_id = f"{text_hash(text):016x}"
            answer = options[one["answerkey"]]
            rows[row_id] = _row(row_id, text, answer, [main_verb(one["fact1"])], list(options.values()))
    return list(rows.values())


def openbookqa(folders: Folders) -> EvaluationTask:
    """The concept is the main verb of the fact that a question was written about. The fact isn't shown."""
    pattern = "openbookqa/Additional/{}_complete.jsonl"
    if test := folders.find(pattern.format("test")):
        train = folders.find(pattern.format("train"))
        splits = [read_records(test), read_records(train) if train else ()]
    elif records := prepared_tfds("openbookqa", "test"):
        splits = [records, prepared_tfds("openbookqa", "train") or ()]
    else:
        raise folders.missing(pattern.format("test"), "openbookqa")
    return _task("openbookqa", *map(_openbookqa_rows, splits))


def _worldtree_facts(folder: Path) -> dict[str, str]:
    """Each fact's sentence by its id. The tables repeat column names, so they are read by position."""
    facts: dict[str, str] = {}
    for path in sorted(folder.glob("*.tsv")):
        with layout_of("a WorldTree table", str(path)):
            header, *lines = (cells for _, cells in read_cells(path, None, "\t"))
            uid = header.index("[SKIP] UID")
        for cells in (cells for cells in lines if len(cells) > uid):
            parts = [cell for name, cell in zip(header, cells, strict=False) if not name.startswith("[SKIP]")]
            facts.setdefault(cells[uid], " ".join(" ".join(parts).split()))
    return facts


def _worldtree_rows(path: Path, facts: dict[str, str]) -> Iterator[Item | None]:
    """None stands for a question without an explanation."""
    for record in read_records(path, wanted=["questionid", "question"]):
        with layout_of("WorldTree", record.where):
            one = record.fields
            roles = dict(item.split("|")[:2] for item in one["explanation"].split())
            marks = "1-5" if one["answerkey"].isdigit() else "A-E"
            _, *parts = re.split(rf"\(([{marks}])\)", one["question"])
            options = {mark: text.strip() for mark, text in zip(parts[::2], parts[1::2], strict=True)}
            text = f"Facts: {' '.join(f'{facts[uid]}.' for uid in roles)} Question: {one['question'].strip()}"
            central = [uid for uid, role in roles.items() if role == "CENTRAL"]
            # The options carry marks, so a model that names the right one by its mark is right too.
            forms = {mark: [option, f"({mark})", f"({mark}) {option}"] for mark, option in options.items()}
            labels = [form for some in forms.values() for form in some]
            fields = {"input": text, "references": forms[one["answerkey"]], "labels": labels}
        yield Item(one["questionid"], text_hash(one["question"]), fields, tuple(sorted(central))) if roles else None


def worldtree(folders: Folders) -> EvaluationTask:
    """The concepts are the central facts of a question's explanation. Each input holds all of its own facts."""
    facts = _worldtree_facts(folders.require("worldtree/tablestore/v2.1/tables/*.tsv", "worldtree").parent)
    files = [folders.require(f"worldtree/questions/questions.{split}.tsv", "worldtree") for split in ("dev", "train")]
    dev, train = (list(_worldtree_rows(path, facts)) for path in files)
    task = _task("worldtree", list(filter(None, dev)), list(filter(None, train)))
    return dataclasses.replace(task, without_concept=len(dev) - len(task.samples))
