"""How much demonstrations of a sample's concept raise its target's likelihood over random ones."""

import dataclasses
from typing import Any

import numpy as np

from coat_jax.data.limits import DEFAULT_SCORER_MEMORY_MB
from coat_jax.errors import CoatError
from coat_jax.evaluation.statistics import mean_interval, paired_difference
from coat_jax.inference.scoring import scorer_of
from coat_jax.inspection.survey import Survey
from coat_jax.models.loading import Model
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.selection.picking import Likelihoods

_SAMPLES_A_CALL = 16


@dataclasses.dataclass(frozen=True)
class Gain:
    """Each drawn sample's likelihood under the two kinds of demonstrations."""

    ids: list[str]
    shared_N: np.ndarray
    random_N: np.ndarray

    def findings(self) -> dict[str, Any]:
        # Likelihoods are continuous, and differ by hundredths: imagined extremes would swamp that.
        return {
            "shared": mean_interval(self.shared_N, bounded=False)._asdict(),
            "random": mean_interval(self.random_N, bounded=False)._asdict(),
            "difference": paired_difference(self.shared_N, self.random_N, bounded=False)._asdict(),
            "scores": [
                {"id": id_, "shared": shared, "random": random}
                for id_, shared, random in zip(self.ids, self.shared_N.tolist(), self.random_N.tolist(), strict=True)
            ],
        }


def measure_gain(
    survey: Survey,
    model: Model,
    *,
    dtype: str = "auto",
    scorer_memory_mb: int = DEFAULT_SCORER_MEMORY_MB,
    on_progress: OnProgress | None = None,
) -> Gain:
    """The survey must have been made with the model's tokenizer, and have usable samples."""
    if survey.unusable:
        raise CoatError(survey.unusable)
    if survey.tokenizer.fingerprint != model.tokenizer.fingerprint:
        raise CoatError("The survey wasn't made with this model's tokenizer. Pass `model.tokenizer` to Survey.")
    score, report = Likelihoods(scorer_of(model, dtype, scorer_memory_mb)), on_progress or ignore_progress
    samples = [picks.episode.sample for picks in survey.arms["shared"]]
    scores: dict[str, list[float]] = {name: [] for name in survey.arms}
    for start in range(0, len(samples), _SAMPLES_A_CALL):
        for name, arm in survey.arms.items():
            prompts = [(one.episode, one.demonstrations) for one in arm[start : start + _SAMPLES_A_CALL]]
            scores[name] += score(prompts)
        report(len(scores["shared"]), len(samples), "")
    ids = [sample.id for sample in samples]
    return Gain(ids, np.array(scores["shared"]), np.array(scores["random"]))
