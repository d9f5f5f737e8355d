"""Which models a run trains, what each of them scores, and roughly how long that takes."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from coat_jax.devices.rate import matmul_rate
from coat_jax.models.cloze import ClozeFamily
from coat_jax.pet.learning import training
from coat_jax.pet.learning.updates import UpdatePlan
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.settings import MANY_LABELS, PetSettings
from coat_jax.pet.splits import Data, sample_indices
from coat_jax.pet.stages import ipet
from coat_jax.pet.stages.embedding import texts_to_embed
from coat_jax.pet.stages.ensemble import EMBEDDER, FOLDS, fold_numbers
from coat_jax.pet.stages.folder import CLASSIFIER, PRETRAINED, TUNED_EMBEDDER, WEIGHING

# Less than this takes seconds anywhere.
_WORTH_SAYING = 1e12
# The share of the device's rate that is reached, and the FLOPs that take as long as the optimiser needs for a weight.
_EFFICIENCY, _UPDATE_FLOPS = 0.55, 600
_COMPILING_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class PetStage:
    """A model to train by `plan`, if it has one, and to score `rows` with. `weights` is the folder to keep it in."""

    name: str
    plan: UpdatePlan | None
    rows: int
    weights: str | None = None

    @property
    def cost(self) -> int:
        return self.rows + (self.plan.steps * self.plan.update_cost if self.plan else 0)


class RunPlan:
    """Making one settles every stage, so that the whole run can be checked and measured before it starts."""

    def __init__(self, clozes: Sequence[Cloze], data: Data, settings: PetSettings) -> None:
        self.clozes, self.data, self.settings = clozes, data, settings
        self.task, self.label_names = clozes[0].task, clozes[0].task.label_names
        self.labeled_C = np.bincount(np.array([row.label for row in data.labeled], int), None, len(self.label_names))
        has_patterns = settings.method != "supervised"
        self.numbers = [0, *ipet.later_generations(self.labeled_C, settings)] if has_patterns else []
        self.distills = settings.distill and settings.method in ("pet", "ipet")
        patterns, untrained_rows = range(len(clozes)), len(self.test_indices(None))
        self.pretraining, self.weighing, self.untrained, self.students, self.baselines = [], [], [], [], []
        if settings.pretrain_steps:
            self.pretraining = [PetStage("pretraining", training.pretraining_plan(settings), 0, PRETRAINED)]
        if has_patterns and data.labeled and settings.pattern_models:
            self.weighing = [PetStage(f"{WEIGHING}-p{i}", None, len(data.labeled)) for i in patterns]
        if settings.untrained and data.test and data.labeled:
            self.untrained = [PetStage(f"untrained-p{i}", None, untrained_rows) for i in patterns]
        self._plan_embedder()
        if self.distills and settings.student == "model":
            self.students = self._classifier_stages("classifier", training.student_plan(settings), True)
        if not has_patterns or (settings.baseline and data.test):
            self.baselines = self._classifier_stages("supervised", training.baseline_plan(settings), not has_patterns)
        # Until the patterns have been weighed, the first ones stand in for the best.
        self.plan_members([0.0] * len(clozes))

    @property
    def stages(self) -> list[PetStage]:
        first = [*self.pretraining, *self.weighing, *self.untrained, *self.embedding, *self.embedder_folds]
        return [*first, *(stage for stage, _ in self.pattern_models), *self.students, *self.baselines]

    @property
    def pattern_models(self) -> list[tuple[PetStage, Cloze]]:
        return [*self.folds, *(one for stages in self.members.values() for one in stages)]

    @property
    def fold_numbers(self) -> list[int]:
        return sorted({*self.folds_N.tolist()} - {-1})

    @property
    def cost(self) -> int:
        return sum(stage.cost for stage in self.stages)

    def _plan_embedder(self) -> None:
        """It is tuned only where a row is one text. By contrast that takes minutes, so the folds get it untuned."""
        settings, labeled = self.settings, self.data.labeled
        self.embedding, self.embedder_folds, self.folds_N = list[PetStage](), list[PetStage](), np.zeros(0, int)
        if not (settings.embedder and settings.method in ("pet", "ipet")):
            return
        if labeled and settings.weighting == "cross-validated":
            self.folds_N = fold_numbers(labeled, settings.seed)
        rows, labels = len(texts_to_embed(self.task, self.data)), np.count_nonzero(self.labeled_C)
        tunes = settings.tune_embedder and len(self.task.text_fields) == 1 and labels > 1
        if tunes and settings.contrasts(len(self.label_names)):
            self.embedding = [PetStage(EMBEDDER, training.contrast_plan(settings, len(labeled)), rows, TUNED_EMBEDDER)]
            self.embedder_folds = [PetStage(f"{EMBEDDER}-untuned", None, len(self.label_names) + len(labeled))]
            return
        if not (tunes and labels < MANY_LABELS):
            self.embedding = [PetStage(EMBEDDER, None, rows)]
            return
        self.embedding = [PetStage(EMBEDDER, training.embedder_plan(settings, len(labeled)), rows, TUNED_EMBEDDER)]
        of_fold = training.embedder_plan(settings, len(labeled), share=1 - 1 / FOLDS)
        self.embedder_folds = [
            PetStage(f"{EMBEDDER}-fold-{fold}", of_fold, len(self.label_names) + len(labeled))
            for fold in self.fold_numbers
        ]

    def _is_final(self, number: int | None) -> bool:
        """Whether this generation's ensemble is the run's product."""
        return not self.distills and [number] == self.numbers[-1:]

    def test_indices(self, number: int | None) -> np.ndarray:
        return sample_indices(
            len(self.data.test), None if self._is_final(number) else self.settings.pattern_test_rows, 0
        )

    def plan_members(self, accuracies: Sequence[float]) -> None:
        """Of patterns that are equally good on the labelled rows, the earlier is kept. Without such rows, all are."""
        count = (self.data.labeled and self.settings.best_patterns) or None
        best = [self.clozes[i] for i in sorted(np.argsort(-np.array(accuracies), kind="stable")[:count])]
        best = best if self.settings.pattern_models else []
        self.members = {number: self._member_stages(number, best) for number in self.numbers}
        self.folds = [self._fold_stage(fold, best[fold % len(best)]) for fold in self.fold_numbers if best]

    def _fold_stage(self, fold: int, cloze: Cloze) -> tuple[PetStage, Cloze]:
        plan = training.pattern_plan(self.settings, cloze, len(self.data.labeled), share=1 - 1 / FOLDS)
        return PetStage(f"fold-{fold}", plan, int(np.sum(self.folds_N == fold))), cloze

    def _member_stages(self, number: int, clozes: Sequence[Cloze]) -> list[tuple[PetStage, Cloze]]:
        rows = len(self.data.unlabeled) + len(self.test_indices(number))
        if number == 0 and not self.data.labeled:
            return [(PetStage(f"untrained-p{cloze.pair.id}", None, rows), cloze) for cloze in clozes]
        drawn_C = ipet.pseudo_label_counts(self.labeled_C, number, self.settings.growth) if number else 0
        settings = self.settings
        if number and settings.ipet_steps:
            settings = settings.model_copy(update={"steps": max(settings.steps, settings.ipet_steps)})
        stages, examples = [], int(np.sum(self.labeled_C + drawn_C))
        for cloze in clozes:
            for repetition in range(self.settings.repetitions):
                name = f"g{number}-p{cloze.pair.id}-r{repetition}"
                weights = f"models/{name}" if self._is_final(number) else None
                stages.append((PetStage(name, training.pattern_plan(settings, cloze, examples), rows, weights), cloze))
        return stages

    def _classifier_stages(self, kind: str, plan: UpdatePlan, is_final: bool) -> list[PetStage]:
        # Further seeds only measure the spread, which takes test rows.
        return [
            PetStage(f"{kind}-r{i}", plan, len(self.data.test), CLASSIFIER if is_final and i == 0 else None)
            for i in range(self.settings.classifier_runs if self.data.test else 1)
        ]


def _passes(cloze: Cloze, decoding: str) -> int:
    """Of the network, to score one row. Labels of one length share their first."""
    if not cloze.several_tokens or cloze.tokenizer.sentinels:
        return 1
    lengths = [len(word) for (word,) in cloze.word_ids]
    return len(set(lengths)) + (0 if decoding == "parallel" else sum(lengths) - len(lengths))


def run_flops(plan: RunPlan, family: ClozeFamily) -> float:
    """The embedder is counted as if it were the language model."""
    rows = plan.data.rows
    tokens = np.mean([len(plan.clozes[0].encode(rows[i]).tokens) for i in sample_indices(len(rows), 200, 0)])
    of_row = 2 * tokens * (family.parameter_count - family.config.vocab_size * family.config.width)
    patterns = [*plan.pattern_models, *zip(plan.weighing, plan.clozes, strict=False)]
    passes = {stage.name: _passes(cloze, plan.settings.decoding) for stage, cloze in patterns}
    flops = sum(stage.rows * passes.get(stage.name, 1) * of_row for stage in plan.stages)
    for updates in filter(None, (stage.plan for stage in plan.stages)):
        of_update = 3 * (updates.labeled + updates.unlabeled) * of_row + _UPDATE_FLOPS * family.parameter_count
        flops += updates.steps * of_update
    return float(flops)


def describe_duration(plan: RunPlan, family: ClozeFamily) -> str:
    """A sentence, or nothing for a run that is short on any device."""
    if (flops := run_flops(plan, family)) < _WORTH_SAYING:
        return ""
    minutes = (_COMPILING_SECONDS + flops / (_EFFICIENCY * matmul_rate() * jax.local_device_count())) / 60
    time = f"{minutes / 60:.0f} hours" if minutes > 120 else f"{max(minutes, 2):.0f} minutes"
    most = max(_passes(cloze, plan.settings.decoding) for cloze in plan.clozes)
    advice = f" Scoring a row takes {most} passes, and --one-mask-from 2 would make that one." if most > 10 else ""
    return f" From the start, that should take about {time} here.{advice}"
