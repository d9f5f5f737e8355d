"""The one loop from episodes to picked batches. Both engines, `coat construct` and SeqIO's preprocessor read it."""

import dataclasses
from collections.abc import Callable, Iterator

from coat_jax.inference.scoring import LogProbs
from coat_jax.selection import picking, selectors
from coat_jax.selection.episode import Episode


@dataclasses.dataclass
class PickedBatches(Iterator[list[picking.Picks]]):
    """Batch number `step` comes next, and needs no earlier one. It is picked only when it is asked for.

    So in training, where `log_probs` reads the live weights, no batch is picked under stale ones. Without a `count` of
    episodes it never ends. Until batch number `pick_after`, a rule that scores gives way to `info`.
    """

    episode_at: Callable[[int], Episode]
    size: int
    log_probs: LogProbs | None = None
    step: int = 0
    count: int | None = None
    pick_after: int = 0
    always_score: bool = False

    def __next__(self) -> list[picking.Picks]:
        positions = range(self.step * self.size, (self.step + 1) * self.size)
        batch = [self.episode_at(position) for position in positions if self.count is None or position < self.count]
        if not batch:
            raise StopIteration
        waits = self.step < self.pick_after and any(episode.rules.may_score for episode in batch)
        selector = selectors.info if waits else None
        all_picks = picking.select(batch, self.log_probs, selector=selector, always_score=self.always_score)
        self.step += 1
        return all_picks
