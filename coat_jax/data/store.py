"""Random access to a tokenised split, memory-mapped. `store_builder` writes the folder."""

import json
from pathlib import Path

import numpy as np

from coat_jax.data.example import Example
from coat_jax.data.prompt import Template
from coat_jax.data.unknown_tokens import UnknownShares
from coat_jax.storage.formats import Format

# Version 2 added only what the template now gives.
FORMAT = Format((dict,))

# An example's tokens are its query ("Input: x Prediction:") and then its target, which together are its demonstration.
ARRAYS = {
    "tokens": np.int32,
    "token_offsets": np.int64,
    "query_lengths": np.int32,
    "input_hashes": np.uint64,
    "texts": np.uint8,
    "text_offsets": np.int64,
    "concept_ids": np.int32,
    "concept_offsets": np.int64,
    "members": np.int64,
    "member_offsets": np.int64,
}


class TokenStore:
    """The examples of one split, by index, with the members of each concept."""

    def __init__(self, folder: Path, description: str, template: Template) -> None:
        meta = FORMAT.read(folder / "store.json")
        self.description, self.template = description, template
        self.concept_names: list[str] = meta["concepts"]
        self._target_end = np.array(template.encoder.target_end, np.int32)
        self._reworded = {int(row): np.array(ids, np.int32) for row, ids in meta.get("reworded_targets", {}).items()}
        self.unknown = UnknownShares(meta["unknown_share"], meta["unknown_target_share"], meta["unknown_words"])
        self.digest: str = meta["digest"]
        self._arrays = arrays = {
            name: np.asarray(np.memmap(folder / name, dtype, "r", shape=(meta["sizes"][name],)))
            for name, dtype in ARRAYS.items()
        }
        self.query_lengths = arrays["query_lengths"]
        self.input_hashes = arrays["input_hashes"]
        self.demonstration_lengths = np.diff(arrays["token_offsets"]).astype(np.int32)
        self.first_concepts = arrays["concept_ids"][arrays["concept_offsets"][:-1]]

    def __len__(self) -> int:
        return len(self.query_lengths)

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
