"""AdversarialQA's episodes for the benchmarks, read without the libraries that task files need."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from coat_jax.data.example import Example
from coat_jax.data.prompt import Template
from coat_jax.data.store import TokenStore, write_store
from coat_jax.models.loading import Model
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.rules import Rules
from coat_jax.storage.paths import data_dir

_SCRATCH = tempfile.TemporaryDirectory()


def questions(folder: str | None) -> Iterator[tuple[str, str, str, str, int]]:
    """Each question's id, text, context, answer and its place, from Hugging Face's export or the official file."""
    export, official = (data_dir(folder) / "adversarial_qa" / name for name in ("train.jsonl", "combined/train.json"))
    if export.exists():
        for row in map(json.loads, export.read_bytes().splitlines()):
            answers = row["answers"]
            yield row["id"], row["question"], row["context"], answers["text"][0], answers["answer_start"][0]
    elif official.exists():
        for paragraph in (
            one for article in json.loads(official.read_bytes())["data"] for one in article["paragraphs"]
        ):
            for row in paragraph["qas"]:
                answer = row["answers"][0]
                yield row["id"], row["question"], paragraph["context"], answer["text"], answer["answer_start"]
    else:
        sys.exit(f"There is no {export} or {official}. Run `coat data fetch adversarial_qa`.")


def open_episodes(model: Model, folder: str | None, context_chars: int | None = None, seed: int = 0) -> Episodes:
    """Stage 2's episodes. `context_chars` cuts each context to about that many characters around its answer."""
    rows = []
    for row_id, question, context, answer, start in questions(folder):
        if len(context) >= 2000:
            continue
        if context_chars:
            margin = max(context_chars - len(answer), 0) // 2
            end = context.find(" ", start + len(answer) + margin)
            context = context[context.rfind(" ", 0, max(start - margin, 0)) + 1 : end if end > 0 else None]
        text = f"{question.strip()} Context: {context.strip()}"
        rows.append(Example(row_id, text, (answer.strip(),), (question.split()[0].lower(),), context.strip()))
    store = Path(tempfile.mkdtemp(dir=_SCRATCH.name))
    template = Template(model.prompt_format, tokenizer=model.tokenizer)
    write_store(store, rows, template, "AdversarialQA")
    return Episodes(TokenStore(store, "AdversarialQA", template), Rules().within(model.config), seed)
