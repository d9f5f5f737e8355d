"""A split, tokenised once into the cache, and memory-mapped for random access."""

import dataclasses
import hashlib
import json
import logging.handlers
import sys
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from coat_jax.data.copies import copy_key, text_hash
from coat_jax.data.example import Example, Source, is_fleeting
from coat_jax.data.prompt import PromptFormat, Template, in_format
from coat_jax.data.unknown_tokens import UnknownShares, UnknownTally
from coat_jax.errors import CoatError
from coat_jax.storage.cache import cached
from coat_jax.storage.formats import Format
from coat_jax.storage.identity import Identity
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

# Version 2 added only what the template now gives.
FORMAT = Format((dict,))

# An example's tokens are its query ("Input: x Prediction:") and then its target, which together are its demonstration.
ARRAYS = {
    "tokens": np.int32,
    "token_offsets": np.int64,
    "query_lengths": np.int32,
    "input_hashes": np.uint64,
    "instruction_ids": np.int32,
    "texts": np.uint8,
    "text_offsets": np.int64,
    "concept_ids": np.int32,
    "concept_offsets": np.int64,
    "members": np.int64,
    "member_offsets": np.int64,
}
READER_VERSION = 3
"""Part of a store's key. Raise it when the same file comes to give other examples."""

# What reading warned of, which a later start shows again.
_WARNINGS = "warnings.json"
_WARN_ALONE = 0.5


class TokenStore:
    """The examples of one split, by index, with the members of each concept."""

    def __init__(self, folder: Path, description: str, template: Template) -> None:
        meta = FORMAT.read(folder / "store.json")
        self.description, self.template = description, template
        self.concept_names: list[str] = meta["concepts"]
        instructions = meta.get("instructions", [""])
        self._templates = [dataclasses.replace(template, instruction=one) if one else template for one in instructions]
        self._target_end = np.array(template.encoder.target_end, np.int32)
        self._reworded = {int(row): np.array(ids, np.int32) for row, ids in meta.get("reworded_targets", {}).items()}
        self.unknown = UnknownShares(meta["unknown_share"], meta["unknown_target_share"], meta["unknown_words"])
        self.digest: str = meta["digest"]
        self._arrays = arrays = {
            name: np.asarray(np.memmap(folder / name, dtype, "r", shape=(meta["sizes"][name],)))
            for name, dtype in ARRAYS.items()
            if name in meta["sizes"]
        }
        self.query_lengths = arrays["query_lengths"]
        self.input_hashes = arrays["input_hashes"]
        self.demonstration_lengths = np.diff(arrays["token_offsets"]).astype(np.int32)
        self.first_concepts = arrays["concept_ids"][arrays["concept_offsets"][:-1]]

    def __len__(self) -> int:
        return len(self.query_lengths)

    def template_of(self, index: int) -> Template:
        """With the instruction of the example's own task, if it has one."""
        return self._templates[self._arrays["instruction_ids"].item(index)]

    @property
    def frame_lengths(self) -> np.ndarray:
        """For each example, the tokens of its prompt beside the lines."""
        return np.array([one.frame_length for one in self._templates])[self._arrays["instruction_ids"]]

    @property
    def target_lengths(self) -> np.ndarray:
        lengths_N = self.demonstration_lengths - self.query_lengths + len(self._target_end)
        lengths_N[list(self._reworded)] = [len(ids) for ids in self._reworded.values()]
        return lengths_N

    @property
    def concept_sizes(self) -> np.ndarray:
        """The number of examples of each concept in `concept_names`."""
        return np.diff(self._arrays["member_offsets"])

    @property
    def alone(self) -> np.ndarray:
        """For each example, whether it is the only one of all its concepts."""
        sizes = self.concept_sizes[self._arrays["concept_ids"]]
        return np.maximum.reduceat(sizes, self._arrays["concept_offsets"][:-1]) == 1

    def _slice(self, values: str, offsets: str, index: int) -> np.ndarray:
        start, stop = self._arrays[offsets][index : index + 2]
        return self._arrays[values][start:stop]

    def demonstration(self, index: int) -> np.ndarray:
        return self._slice("tokens", "token_offsets", index)

    def query(self, index: int) -> np.ndarray:
        return self.demonstration(index)[: self.query_lengths[index]]

    def target(self, index: int) -> np.ndarray:
        """The target's ids, with its end. They are its demonstration's, unless it had to be put on one line."""
        if index in self._reworded:
            return self._reworded[index]
        return np.concatenate([self.demonstration(index)[self.query_lengths[index] :], self._target_end])

    def concepts(self, index: int) -> np.ndarray:
        """The example's concepts, as positions in `concept_names`."""
        return self._slice("concept_ids", "concept_offsets", index)

    def members(self, concept: int) -> np.ndarray:
        """The examples of a concept, shortest demonstration first."""
        return self._slice("members", "member_offsets", concept)

    def example(self, index: int) -> Example:
        """The example's texts, without its context apart."""
        example_id, text, targets = json.loads(self._slice("texts", "text_offsets", index).tobytes())
        return Example(example_id, text, tuple(targets), tuple(self.concept_names[c] for c in self.concepts(index)))


def open_store(
    source: Source,
    split: str,
    tokenizer: Tokenizer,
    prompt_format: PromptFormat,
    *,
    allow_unknown: bool = False,
    first_defaults: bool = False,
) -> TokenStore:
    """The split's store, built unless the cache has one for the same rows, tokenizer and prompt format.

    With `first_defaults`, a copy of an input must be spelt as it is.
    """
    prompt_format, tokenizer = in_format(prompt_format, tokenizer)
    tokenizer.check_pieces(prompt_format.query("a"))
    template, description = Template(prompt_format, source.instruction, tokenizer), source.describe(split)
    # Warnings name their file, so the description counts too.
    parts = {"reader": READER_VERSION, "rows": source.fingerprint(split), "description": description}
    parts |= {"instruction": source.instruction, "tokenizer": tokenizer.fingerprint, "words": prompt_format}
    readers, heard = logging.getLogger("coat_jax.data"), logging.handlers.BufferingHandler(sys.maxsize)
    heard.setLevel(logging.WARNING)
    key = text_hash if first_defaults else copy_key

    def write(folder: Path) -> None:
        folder.mkdir(mode=0o700)
        readers.addHandler(heard)
        try:
            write_store(folder, source.examples(split), template, description, key)
        finally:
            readers.removeHandler(heard)
        FORMAT.write(folder / _WARNINGS, {"warnings": list(dict.fromkeys(one.getMessage() for one in heard.buffer))})

    def read(folder: Path) -> TokenStore:
        store = TokenStore(folder, description, template)
        for warning in () if heard.buffer else FORMAT.read(folder / _WARNINGS)["warnings"]:
            logger.warning("%s", warning)
        return store

    identity = Identity("token store", parts | {"first_defaults": first_defaults})
    store = cached("stores/{}", identity, read, write, fleeting=is_fleeting(source))
    _report(store, allow_unknown)
    return store


def _report(store: TokenStore, allow_unknown: bool) -> None:
    counts = f"{len(store)} examples, {len(store.concept_names)} concepts, {store.unknown.overall:.2%} unknown tokens"
    logger.info("%s: %s.", store.description, counts)
    if (alone := int(store.alone.sum())) > _WARN_ALONE * len(store):
        logger.warning(
            "%s: %d of %d examples share their concept with no other. Compare broader ones with `coat data inspect`.",
            *(store.description, alone, len(store)),
        )
    store.unknown.check(store.description, allow_unknown)


def write_store(
    folder: Path,
    examples: Iterable[Example],
    template: Template,
    description: str,
    key: Callable[[str], int] = copy_key,
) -> None:
    """Writes a `TokenStore`'s files into an empty folder. `store.json`, which makes it whole, comes last.

    Inputs with one `key` are copies.
    """
    token_offsets, text_offsets, concept_offsets = array("q", [0]), array("q", [0]), array("q", [0])
    query_lengths, concept_ids, input_hashes, id_hashes = array("i"), array("i"), array("Q"), array("Q")
    concepts: dict[str, int] = {}
    instructions, instruction_ids = {"": 0}, array("i")
    reworded: dict[str, list[int]] = {}
    tokenizer = template.encoder
    unknown = UnknownTally(tokenizer, template.query_ids(""))
    digest = hashlib.sha256()
    with (folder / "tokens").open("wb") as tokens, (folder / "texts").open("wb") as texts:
        for example in examples:
            query_ids = template.query_ids(example.input)
            has_target = example.targets and example.targets[0].strip()
            target_ids = template.answer_ids(example.targets[0]) if has_target else []
            if not (target_ids and example.concepts):
                lacking = "concept" if target_ids else "target"
                raise CoatError(
                    f"{description}, id {example.id}: the {lacking} is empty. Fill it in or remove the row."
                )
            if (written := template.target_ids(example.targets[0])) != [*target_ids, *tokenizer.target_end]:
                reworded[str(len(query_lengths))] = written
            unknown.add(f"{example.input} {example.targets[0]}", query_ids, target_ids)
            row = array("i", query_ids + target_ids)
            text = json.dumps([example.id, example.input, example.targets], ensure_ascii=False).encode()
            tokens.write(row)
            texts.write(text)
            digest.update(row.tobytes() + json.dumps(example.concepts).encode() + example.instruction.encode())
            token_offsets.append(token_offsets[-1] + len(row))
            text_offsets.append(text_offsets[-1] + len(text))
            query_lengths.append(len(query_ids))
            instruction_ids.append(instructions.setdefault(example.instruction, len(instructions)))
            input_hashes.append(key(example.input))
            id_hashes.append(text_hash(example.id))
            concept_ids.extend(concepts.setdefault(name, len(concepts)) for name in example.concepts)
            concept_offsets.append(len(concept_ids))
    if not query_lengths:
        raise CoatError(f"{description} has no examples.")
    _refuse_repeated_ids(np.asarray(id_hashes), folder / "texts", text_offsets, description)

    owners = np.repeat(np.arange(len(query_lengths)), np.diff(concept_offsets))
    arrays = {
        "token_offsets": token_offsets,
        "query_lengths": query_lengths,
        "input_hashes": input_hashes,
        "instruction_ids": instruction_ids,
        "text_offsets": text_offsets,
        "concept_ids": concept_ids,
        "concept_offsets": concept_offsets,
        "members": owners[np.lexsort((np.diff(token_offsets)[owners], np.asarray(concept_ids)))],
        "member_offsets": np.concatenate([[0], np.cumsum(np.bincount(concept_ids))]),
    }
    for name, values in arrays.items():
        (folder / name).write_bytes(np.asarray(values, ARRAYS[name]).data)
    digest.update(template.instruction.encode())
    meta = {
        "sizes": {name: (folder / name).stat().st_size // np.dtype(dtype).itemsize for name, dtype in ARRAYS.items()},
        "concepts": list(concepts),
        "instructions": list(instructions),
        "reworded_targets": reworded,
        **dict(zip(("unknown_share", "unknown_target_share", "unknown_words"), unknown.shares(), strict=True)),
        "digest": digest.hexdigest(),
    }
    FORMAT.write(folder / "store.json", meta)


def _refuse_repeated_ids(hashes: np.ndarray, texts: Path, offsets: "array[int]", description: str) -> None:
    """Outputs name demonstrations by id, so an id must mean one example."""
    order = np.argsort(hashes, kind="stable")
    repeats = np.flatnonzero(hashes[order][1:] == hashes[order][:-1])
    if len(repeats):
        first, second = order[repeats[0]], order[repeats[0] + 1]
        with texts.open("rb") as file:
            file.seek(offsets[first])
            repeated = json.loads(file.read(offsets[first + 1] - offsets[first]))[0]
        raise CoatError(
            f"{description}: examples {first + 1} and {second + 1} both have the id {repeated!r}. "
            "Make the ids unique, or remove that field."
        )
