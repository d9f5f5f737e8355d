"""The natural datasets on which the paper measures the use of concepts, in the wording of its table 3.

Concepts are read out of English explanations, by rules simple enough to state: no tagger is needed to rerun them.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from coat_jax.data.copies import text_hash
from coat_jax.data.readers.files import shipped_table
from coat_jax.data.readers.records import Record
from coat_jax.data.readers.rows import read_records
from coat_jax.data.readers.table_rows import read_cells
from coat_jax.evaluation.official import SCRIPTS
from coat_jax.evaluation.suites import super_glue
from coat_jax.evaluation.suites.files import Folders, layout_of, prepared_tfds
from coat_jax.evaluation.task import ANSWER_METRICS, CONCEPT, CONCEPTS, RANDOM, EvaluationTask, Item

_BE = {"is", "are", "was", "were", "be", "been"}
_AUXILIARIES = _BE | {"can", "could", "will", "would", "may", "might", "must", "should", "do", "does", "cannot"}
_DETERMINERS = {"a", "an", "the", "its", "their", "that", "some", "all", "most", "each"}
_PREPOSITIONS = {"of", "in", "on", "at", "for", "from", "by", "with", "to", "as", "into", "through", "during"}
_ENDS_A_NOUN_PHRASE = _PREPOSITIONS | {"and", "that", "which", "who", "based", "located", "known", "directed"}
_THREE_WAY = {"entailment": "True", "contradiction": "False", "neutral": "Neither"}
_TWO_WAY = ("True", "False")


def _tokens(text: str) -> list[str]:
    return re.findall(r"[\w-]+", text.lower())


def relation_with_tail(relation: str, tail: str) -> str:
    """The relation with its tail's head word. Tense, articles, modifiers and the value of a number don't count.

    >>> relation_with_tail("is", "a genus of flowering plants"), relation_with_tail("was born on", "May 4, 1971")
    ('is a genus', 'is born on #')
    """
    verb = ["is" if word in _BE else word for word in _tokens(relation) if word not in _DETERMINERS]
    phrase = _tokens(tail)
    end = next((i for i, word in enumerate(phrase) if i and word in _ENDS_A_NOUN_PHRASE), len(phrase))
    head = re.sub(r"^\d.*", "#", phrase[end - 1]) if phrase else ""
    return " ".join([*verb, *["a"] * (verb == ["is"]), head]) if verb and head and verb != ["none"] else ""


@functools.cache
def _verb_forms() -> dict[str, tuple[str, str]]:
    """Each form's verb, and whether it is the `base`, the third-person `singular` or the `past`."""
    table = shipped_table("evaluation/verbs.yaml")
    forms: dict[str, tuple[str, str]] = {}
    for verb in table["verbs"].split():
        stem = f"{verb[:-1]}i" if re.search(r"[^aeiou]y$", verb) else verb
        singular = stem + ("es" if re.search(r"(s|sh|ch|x|i|o)$", stem) else "s")
        past = table["irregular_past"].get(verb, f"{stem.removesuffix('e')}ed")
        forms |= {past: (verb, "past"), singular: (verb, "singular"), verb: (verb, "base")}
    return forms | {"has": ("have", "singular")}


def main_verb(sentence: str) -> str:
    """The first finite verb of the main clause, looking through auxiliaries; empty when none is recognised.

    >>> [main_verb(s) for s in ("a magnet attracts iron", "wool is used for hats", "as ice melts , seas will rise")]
    ['attract', 'use', 'rise']
    """
    clause = re.sub(r"^\s*(if|as|when)\b.*?(\bthen\b|,)", "", sentence, flags=re.IGNORECASE)
    tokens, forms = _tokens(clause), _verb_forms()
    for i, word in enumerate(tokens[1:], 1):
        following = [one for one in tokens[i + 1 : i + 5] if not re.fullmatch(r"not|often|also|\w+ly", one)]
        if word in _AUXILIARIES:
            if following and following[0] in _BE:
                word, following = following[0], following[1:]
            verb, form = forms.get(following[0] if following else "", ("", ""))
            return verb if form == ("past" if word in _BE else "base") else "be" if word in _BE else ""
        verb, form = forms.get(word, ("", ""))
        before, after = tokens[i - 1], following[0] if following else ""
        # A word that could be a verb is a noun after a determiner or a preposition, and before another verb.
        is_noun = before in _DETERMINERS | _PREPOSITIONS or after in _AUXILIARIES | {"of", "has", "causes", "cause"}
        plural_subject = any(one.endswith("s") or one == "people" for one in tokens[max(0, i - 2) : i])
        if not is_noun and (form == "singular" or (form == "base" and plural_subject)):
            return verb
    return ""


def _row(row_id: str, text: str, answer: str, concepts: Iterable[str], labels: Sequence[str] = ()) -> Item:
    fields = {"input": text, "references": [answer], "labels": labels}
    return Item(row_id, text_hash(text), fields, tuple(sorted(set(concepts) - {""})))


def _task(name: str, samples: Sequence[Item], more: Sequence[Item] = (), *, without_concept: int = 0) -> EvaluationTask:
    """Demonstrations come from the other samples and from `more`."""
    return EvaluationTask(
        name=f"concepts_{name}",
        family=CONCEPTS,
        dataset=name,
        samples=samples,
        pool=[*samples, *more],
        conditions=(RANDOM, CONCEPT),
        metrics=ANSWER_METRICS + SCRIPTS.get(name, ()),
        without_concept=without_concept,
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
    samples = list(filter(None, dev))
    return _task("worldtree", samples, list(filter(None, train)), without_concept=len(dev) - len(samples))


def _item(row_id: str, pair: tuple[str, str], answer: str, labels: Sequence[str], logic: Iterable[str]) -> Item:
    options = "True, False, or Neither?" if len(labels) == 3 else "True or False?"
    row = _row(row_id, f"{pair[0]} Question: {pair[1]} {options}", answer, logic, labels)
    return dataclasses.replace(row, sentences=super_glue.sentences_of(pair))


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
    return _task("glue_diagnostics", samples, without_concept=len(rows) - len(samples))
