"""The rows of a store that can stand for a class: those whose input has that one label, each input once."""

import functools

import numpy as np

from coat_jax.data.store import TokenStore


class ClassRows:
    """The store's concepts are its classes. `left_out` counts the other rows, by reason."""

    def __init__(self, store: TokenStore, max_label_tokens: int) -> None:
        self._store = store
        members = [store.members(c) for c in range(len(store.concept_names))]
        inputs = [np.unique(store.input_hashes[rows_N]) for rows_N in members]
        hashes, classes_of_each = np.unique(np.concatenate(inputs), return_counts=True)
        ambiguous_N = np.isin(store.input_hashes, hashes[classes_of_each > 1])
        repeated_N = np.ones(len(store), bool)
        repeated_N[np.unique(store.input_hashes, return_index=True)[1]] = False
        label_lengths_N = store.target_lengths
        long_N = label_lengths_N > max_label_tokens
        self.left_out = {
            "with_several_labels": int(ambiguous_N.sum()),
            "repeated": int((repeated_N & ~ambiguous_N).sum()),
            "target_too_long": int((long_N & ~repeated_N & ~ambiguous_N).sum()),
        }
        kept_N = ~(ambiguous_N | repeated_N | long_N)
        # In the file's order, so that every tokenizer draws the same rows.
        self._rows = {name: np.sort(r[kept_N[r]]) for name, r in zip(store.concept_names, members, strict=True)}
        self.names = sorted(self._rows)
        shown_lengths_N = store.demonstration_lengths - store.query_lengths
        self.longest_label = int(shown_lengths_N.max(where=kept_N, initial=0))
        self.within = functools.cache(self._within)

    def _within(self, name: str, query_tokens: int) -> np.ndarray:
        """The rows of a class whose queries have at most so many tokens."""
        rows_N = self._rows.get(name, np.zeros(0, int))
        return rows_N[self._store.query_lengths[rows_N] <= query_tokens]
