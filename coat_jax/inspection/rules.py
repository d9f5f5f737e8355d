"""What bears on the choice of a selection rule: how often prompts show a near copy, and what each rule costs."""

import functools
from collections.abc import Sequence

import numpy as np

from coat_jax.models.family import Request
from coat_jax.selection import selectors
from coat_jax.selection.episode import StoredRow
from coat_jax.selection.picking import Picks, select

_NEAR_COPY = 0.8
# A gradient step reads its prompt three times over: once forwards, and twice that backwards.
_PASSES_A_STEP = 3
_EPISODES_COSTED = 20
_SCORING: dict[str, selectors.Selector] = {
    "one_round": selectors.hardest_alone,
    "shortlist_3": functools.partial(selectors.coat, shortlist=3),
    "coat": selectors.coat,
}


def has_target_of(row: StoredRow, sample: StoredRow) -> bool:
    return row.targets[0].casefold() == sample.targets[0].casefold()


def is_near_copy(row: StoredRow, sample: StoredRow) -> bool:
    shared = selectors.likeness(selectors.words_of(row), selectors.words_of(sample))
    return has_target_of(row, sample) and shared >= _NEAR_COPY


def _tokens_scored(all_picks: Sequence[Picks], selector: selectors.Selector) -> int:
    lengths = list[int]()

    def counted(requests: Sequence[Request]) -> list[np.ndarray]:
        lengths.extend(request.length for request in requests)
        return [np.zeros(1) for _ in requests]

    select([picks.episode for picks in all_picks], counted, selector=selector)
    return sum(lengths)


def costs(unpicked: Sequence[Picks]) -> dict[str, float]:
    """The arithmetic of an update under each mode of `coat`, as a multiple of that under a rule that scores nothing."""
    some = unpicked[:_EPISODES_COSTED]
    step = _PASSES_A_STEP * sum(picks.request().length for picks in some)
    return {name: round(1 + _tokens_scored(some, selector) / step, 1) for name, selector in _SCORING.items()}
