"""PET's steps in their order: pretraining, the teachers' weights, the generations, and the classifiers."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.pet.learning import training
from coat_jax.pet.learning.updates import Trained, Trainer
from coat_jax.pet.modelling import heads
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.modelling.language_models import LanguageModel, open_language_model
from coat_jax.pet.modelling.scoring import Tick, classifier_scores, pattern_scores
from coat_jax.pet.modelling.verbalizers import centred_accuracy, with_words_from
from coat_jax.pet.rows import Row
from coat_jax.pet.splits import Data
from coat_jax.pet.stages import embedding, ipet
from coat_jax.pet.stages.embedding import Embedded, Probe
from coat_jax.pet.stages.ensemble import Member, Vote, merge, probabilities, unlabeled_scores
from coat_jax.pet.stages.folder import PRETRAINED, Scores
from coat_jax.pet.stages.plan import PetStage
from coat_jax.pet.stages.runner import StageRunner
from coat_jax.storage.identity import Identity

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Generation:
    """Its models were each trained on `examples` rows, and scored on the test rows with these indices.

    Where there is an embedder, it is the last member, with this `probe`. The vote's scores are times `scale`.
    """

    number: int
    examples: int
    test_indices: np.ndarray
    members: list[Member]
    trained: bool
    probe: Probe | None = None
    scale: float = 1.0

    @property
    def test_NC(self) -> np.ndarray:
        """The vote's scores."""
        return self.scale * merge([one.test_NC for one in self.members], [one.weight for one in self.members])


@dataclasses.dataclass
class PetOutcome:
    """All that was scored. Classifiers and baselines are their logits `[N, C]` on the test rows, one for each seed."""

    accuracies_before: list[float] = dataclasses.field(default_factory=list)
    vote: Vote | None = None
    untrained: Generation | None = None
    generations: list[Generation] = dataclasses.field(default_factory=list)
    classifiers: list[np.ndarray] = dataclasses.field(default_factory=list)
    baselines: list[np.ndarray] = dataclasses.field(default_factory=list)


def _joined(generation: Generation, embedded: Embedded, vote: Vote) -> Generation:
    """With the embedder, which first learns what the whole ensemble says of the unlabelled rows."""
    patterns_share, indices = vote.patterns_share, generation.test_indices
    total = sum(member.weight for member in generation.members)
    patterns = [dataclasses.replace(one, weight=patterns_share * (one.weight / total)) for one in generation.members]
    probe = embedded.probe()
    if len(embedded.unlabeled_NF):
        probe = embedded.probe(teachers=[*patterns, embedded.member(probe, 1 - patterns_share, indices)])
    members = [*patterns, embedded.member(probe, 1 - patterns_share, indices)]
    return dataclasses.replace(generation, members=members, probe=probe, scale=vote.scale)


class Pipeline:
    def __init__(self, runner: StageRunner) -> None:
        self.runner, self.plan = runner, runner.plan
        self.task, self.data, self.settings = self.plan.task, self.plan.data, self.plan.settings

    def run(self) -> PetOutcome:
        outcome, plan, settings, labeled = PetOutcome(), self.plan, self.settings, self.data.labeled
        embedded = self._embed(plan.embedding[0], self.data, labeled) if plan.embedding else None
        for stage in plan.pretraining:
            self._pretrain(stage)
        self.runner.model = self.runner.model.on_device()
        outcome.accuracies_before = self._choose_patterns()
        weights = outcome.accuracies_before if settings.weighting == "weighted" else []
        if weights and not any(weights):
            logger.warning("No pattern gets a labelled row right before training, so all count alike.")
        weights = weights if any(weights) else [1.0] * len(plan.clozes)
        if plan.untrained:
            outcome.untrained = self._untrained()
        vote = Vote() if settings.pattern_models else Vote(patterns_share=0)
        if embedded and plan.fold_numbers:
            vote = outcome.vote = self._cross_validate(embedded)
        for number in plan.numbers:
            generation = self._generation(number, weights, outcome.generations)
            outcome.generations.append(_joined(generation, embedded, vote) if embedded else generation)
        if plan.numbers and not labeled:
            outcome.untrained = outcome.generations[0]
        if embedded and settings.student == "embedder" and (probe := outcome.generations[-1].probe):
            outcome.classifiers.append(probe.scores(embedded.test_NF))
        for stage in plan.students:
            soft_NC = probabilities(unlabeled_scores(outcome.generations[-1].members), settings.temperature)
            loss = heads.Distillation(settings.temperature)
            outcome.classifiers.append(self._classifier(stage, self.data.unlabeled, soft_NC, loss))
        for stage in plan.baselines:
            targets_NC = training.one_hot(labeled, len(self.task.label_names))
            outcome.baselines.append(self._classifier(stage, labeled, targets_NC, heads.cross_entropy))
        return outcome

    def _embed(self, stage: PetStage, data: Data, examples: Sequence[Row]) -> Embedded:
        """All rows of the data, after learning from the `examples`."""
        names, texts = self.settings.embedder, embedding.texts_to_embed(self.task, data)
        contrasts = self.settings.contrasts(labels := len(self.task.label_names))
        named = [Row("", words, label) for label, words in enumerate(texts[:labels]) if contrasts and words[0]]
        embedders = functools.cache(lambda: list(map(SentenceEmbedder, names)))  # A finished stage needs none.

        def train(trainer: Trainer) -> Trained:
            return embedding.tune_embedder(trainer, embedders()[0], [*examples, *named], contrasts)

        def score(tuned: LanguageModel, tick: Tick) -> Scores:
            first, *others = embedders()
            first = first.with_params(tuned.params) if stage.plan else first
            return {"features": embedding.features([first, *others], texts, tick)}

        depends_on = {"embedders": names, "texts": texts, "examples": examples if stage.plan else ()}
        features_NF = self.runner.run(stage, depends_on, train, score, embedding.save_tuned)["features"]
        return Embedded(self.task, data, features_NF, contrasts)

    def _choose_patterns(self) -> list[float]:
        """Gives each one's accuracy on the labelled rows before training."""
        labeled, accuracies = self.data.labeled, []
        for stage, cloze in zip(self.plan.weighing, self.plan.clozes, strict=False):
            scores_NC = self._pattern_model(stage, cloze, (), {"labeled": labeled})["labeled"]
            if self.settings.weighting == "cross-validated":
                accuracies.append(centred_accuracy(scores_NC, labeled))
            else:
                accuracies.append(float(np.mean(scores_NC.argmax(axis=1) == [row.label for row in labeled])))
        if accuracies:
            self.plan.plan_members(accuracies)
            logger.info("Accuracy before training: %s.", ", ".join(f"{a:.0%}" for a in accuracies))
        return accuracies

    def _cross_validate(self, embedded: Embedded) -> Vote:
        """If the patterns get no share of the vote, no more of their models are trained."""
        of_patterns, of_embedder, labels = [], [], []
        for fold in self.plan.fold_numbers:
            out_N = self.plan.folds_N == fold
            kept, held_out = ([self.data.labeled[int(i)] for i in np.flatnonzero(some_N)] for some_N in (~out_N, out_N))
            if self.plan.folds:
                stage, cloze = self.plan.folds[fold]
                cloze, to_score = with_words_from(kept, self.runner.model, cloze), {"held out": held_out}
                of_patterns.append(self._pattern_model(stage, cloze, kept, to_score)["held out"])
            if fold < len(self.plan.embedder_folds):  # An embedder that was tuned on all rows knows the held-out ones.
                embedded = self._embed(self.plan.embedder_folds[fold], Data(self.data.labeled), kept)
            of_embedder.append(embedded.probe(~out_N).scores(embedded.labeled_NF[out_N]))
            labels += [row.label for row in held_out]
        patterns_NC, embedder_NC = np.vstack(of_patterns) if of_patterns else None, np.vstack(of_embedder)
        vote = Vote.of(patterns_NC, embedder_NC, np.array(labels), self.settings.calibrate)
        if patterns_NC is not None:
            accuracies = [np.mean(scores_NC.argmax(axis=1) == labels) for scores_NC in (patterns_NC, embedder_NC)]
            message = "Held-out rows: patterns get %.0f%% right and the embedder %.0f%%, so patterns have %.0f%%"
            logger.info(message + " of the vote.", *(100 * figure for figure in (*accuracies, vote.patterns_share)))
        logger.info(
            "With the embedder %s, expect about %.0f%% right: that is from half of the rows, on the other half.",
            *(" and ".join(self.settings.embedder), 100 * (vote.accuracy or 0)),
        )
        if not vote.patterns_share:
            self.plan.members = {number: [] for number in self.plan.numbers}
        return vote

    def _pretrain(self, stage: PetStage) -> None:
        """All later stages start from its weights."""
        runner, rows, max_length = self.runner, self.data.unlabeled, self.settings.max_length
        runner.run(stage, {"unlabeled": rows}, lambda one: training.pretrain(one, rows, max_length), lambda *_: {})
        parts = {"start": runner.identity, "plan": stage.plan, "unlabeled": rows}
        runner.identity = Identity("PET run after pretraining", parts)
        _, params = open_language_model(runner.folder.path / PRETRAINED).read_weights()
        runner.model = dataclasses.replace(runner.model, params=params)

    def _pattern_model(
        self, stage: PetStage, cloze: Cloze, examples: Sequence[Row], to_score: Mapping[str, Sequence[Row]]
    ) -> Scores:
        unlabeled, decoding = self.data.unlabeled if stage.plan and stage.plan.unlabeled else (), self.settings.decoding

        def train(trainer: Trainer) -> Trained:
            return training.train_pattern_model(trainer, cloze, examples, unlabeled)

        def score(model: LanguageModel, tick: Tick) -> Scores:
            return {name: pattern_scores(model, cloze, rows, decoding, tick) for name, rows in to_score.items()}

        rows = {"examples": examples, "unlabeled": unlabeled, "to_score": to_score}
        has_phrase = any(len(ids) > 1 for words in cloze.word_ids for ids in words)
        read = "at one mask" if cloze.one_mask and has_phrase else decoding
        return self.runner.run(stage, {"pair": cloze.pair, "decoding": read, **rows}, train, score)

    def _untrained(self) -> Generation:
        indices, members = self.plan.test_indices(None), []
        to_score: dict[str, Sequence[Row]] = {"unlabeled": [], "test": [self.data.test[i] for i in indices]}
        for stage, cloze in zip(self.plan.untrained, self.plan.clozes, strict=True):
            scores = self._pattern_model(stage, cloze, (), to_score)
            members.append(Member(cloze.pair.id, 1.0, scores["unlabeled"], scores["test"]))
        return Generation(0, 0, indices, members, trained=False)

    def _pseudo_labeled(self, number: int, own: int, previous: Generation, rng: np.random.Generator) -> list[Row]:
        # An untrained pattern stands for each of its repetitions, which would all be the same model.
        patterns = [member for member in previous.members if member.pair is not None]
        models = [member for member in patterns for _ in range(len(self.plan.members[number]) // len(patterns))]
        annotators = [models[i] for i in ipet.choose_annotators(len(models), own, self.settings.annotator_share, rng)]
        surest = self.settings.pseudo_labels == "surest"
        annotators = previous.members if surest else [*annotators, *previous.members[len(patterns) :]]
        drawn, unpredicted = ipet.draw_pseudo_labels(
            probabilities(unlabeled_scores(annotators)),
            ipet.pseudo_label_counts(self.plan.labeled_C, number, self.settings.growth).tolist(),
            rng,
            likeliest=not previous.trained,
            surest=surest,
        )
        if unpredicted:
            logger.warning(
                "The annotators of %s predict %s for no row, so it gets the rows that are likeliest to be that.",
                self.plan.members[number][own][0].name,
                " or ".join(self.task.label_names[label] for label in unpredicted),
            )
        return [dataclasses.replace(self.data.unlabeled[row], label=label) for row, label in drawn]

    def _generation(self, number: int, weights: list[float], earlier: list[Generation]) -> Generation:
        indices, members, examples = self.plan.test_indices(number), [], list(self.data.labeled)
        to_score = {"unlabeled": self.data.unlabeled, "test": [self.data.test[i] for i in indices]}
        for own, (stage, cloze) in enumerate(self.plan.members[number]):
            if earlier:
                drawn = self._pseudo_labeled(number, own, earlier[-1], self.runner.rng(f"{stage.name} rows"))
                examples = [*self.data.labeled, *drawn]
            scores = self._pattern_model(stage, cloze, examples, to_score)
            members.append(Member(cloze.pair.id, weights[cloze.pair.id], scores["unlabeled"], scores["test"]))
        return Generation(number, len(examples), indices, members, trained=bool(examples))

    def _classifier(self, stage: PetStage, rows: Sequence[Row], targets_NC: np.ndarray, loss: heads.Loss) -> np.ndarray:
        max_length, targets_NC = self.settings.max_length, targets_NC.astype(np.float32)

        def train(trainer: Trainer) -> Trained:
            return training.train_classifier(trainer, rows, targets_NC, loss, max_length)

        def score(model: LanguageModel, tick: Tick) -> Scores:
            return {"test": classifier_scores(model, self.data.test, max_length, tick)}

        # The task is saved with a classifier, and a loss that is a function can't be part of a key.
        task, temperature = self.task, getattr(loss, "temperature", None)
        parts = {"task": task, "temperature": temperature, "rows": rows, "targets": targets_NC.tobytes()}
        return self.runner.run(stage, parts | {"test": self.data.test}, train, score)["test"]
