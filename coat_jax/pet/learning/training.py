"""What each kind of model learns from: pattern models, classifiers, and in-domain pretraining.

Each function gives a trained copy of the model and its losses.
"""

import math
from collections.abc import Sequence

import numpy as np

from coat_jax.models.cloze import Query
from coat_jax.pet.learning.updates import Term, Trained, Trainer, UpdatePlan
from coat_jax.pet.modelling import heads
from coat_jax.pet.modelling.cloze import Cloze, encode_plain
from coat_jax.pet.modelling.scoring import classifier_queries, pattern_head
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import UNLABELED_PER_LABELED, PetSettings
from coat_jax.text.tokenizer import ClozeTokenizer, Ids
from coat_jax.training.workload import OptimizerSettings

HIDDEN_SHARE = 0.15
CONTRASTED_LABELS, CONTRASTED_ROWS = 16, 3


def _with_masks(tokens: Ids, picked: list[int], tokenizer: ClozeTokenizer, rng: np.random.Generator) -> Query:
    """An encoder's objective: of the picked tokens 80% become the mask, 10% a random token, and 10% stay."""
    shown = list(tokens)
    for position, draw in zip(picked, rng.random(len(picked)), strict=True):
        if draw < 0.9:
            shown[position] = tokenizer.mask if draw < 0.8 else int(rng.integers(tokenizer.size))
    return Query(tuple(shown), tuple(picked), tuple(tokens[position] for position in picked))


def _with_sentinels(tokens: Ids, picked: list[int], tokenizer: ClozeTokenizer) -> Query:
    """T5's objective: each run of picked tokens becomes a sentinel, and the decoder writes it after that sentinel."""
    unused = [i for i in reversed(tokenizer.sentinels) if i not in tokens]
    shown: list[int] = []
    decoded: list[int] = []
    slots: list[int] = []
    in_run = False
    for position, token in enumerate(tokens):
        if position not in picked or not (in_run or unused):
            shown.append(token)
            in_run = False
            continue
        if not in_run:
            shown.append(unused.pop())
            decoded.append(shown[-1])
        slots.append(len(decoded))
        decoded.append(token)
        in_run = True
    return Query(tuple(shown), tuple(slots), tuple(decoded[slot] for slot in slots), tuple(decoded))


def hide_tokens(tokens: Ids, tokenizer: ClozeTokenizer, rng: np.random.Generator) -> Query:
    """A query for the hidden tokens. It has no slots if none was picked. No special token is ever hidden."""
    draws = zip(tokens, rng.random(len(tokens)), strict=True)
    picked = [i for i, (token, draw) in enumerate(draws) if draw < HIDDEN_SHARE and token not in tokenizer.special]
    if tokenizer.sentinels:
        return _with_sentinels(tokens, picked, tokenizer)
    return _with_masks(tokens, picked, tokenizer, rng)


def _schedule(settings: PetSettings, steps: int, rate: float) -> OptimizerSettings:
    return OptimizerSettings(
        learning_rate=rate,
        warmup_steps=int(settings.warmup_share * steps),
        decay_steps=steps,
        weight_decay=settings.weight_decay,
        clip_norm=settings.clip_norm,
    )


def _steps(settings: PetSettings, rows: int, share: float) -> int:
    enough = settings.epochs * rows / settings.batch_size if settings.epochs and rows else math.inf
    return math.ceil(share * min(settings.steps, enough))


def embedder_plan(settings: PetSettings, rows: int, share: float = 1.0) -> UpdatePlan:
    """As long as a pattern model's without the auxiliary loss."""
    schedule = _schedule(settings, _steps(settings, rows, share), settings.embedder_learning_rate)
    return UpdatePlan(schedule, settings.batch_size)


def contrast_plan(settings: PetSettings, rows: int) -> UpdatePlan:
    """An update has a few rows of each of several labels."""
    size = CONTRASTED_LABELS * CONTRASTED_ROWS
    return embedder_plan(settings.model_copy(update={"batch_size": size}), rows)


def pattern_plan(settings: PetSettings, cloze: Cloze, rows: int = 0, share: float = 1.0) -> UpdatePlan:
    """For a model that learns from a `share` of so many rows.

    The auxiliary loss takes three quarters of each batch, so there are four times as many updates.
    """
    steps = _steps(settings, rows, share)
    if not settings.aux_loss or cloze.several_tokens:
        return UpdatePlan(_schedule(settings, steps, settings.learning_rate), settings.batch_size)
    parts = 1 + UNLABELED_PER_LABELED
    labeled = max(settings.batch_size // parts, 1)
    schedule = _schedule(settings, steps * parts, settings.learning_rate)
    return UpdatePlan(schedule, labeled, labeled * UNLABELED_PER_LABELED, settings.alpha)


def baseline_plan(settings: PetSettings) -> UpdatePlan:
    return UpdatePlan(_schedule(settings, settings.steps, settings.classifier_learning_rate), settings.batch_size)


def student_plan(settings: PetSettings) -> UpdatePlan:
    schedule = _schedule(settings, settings.classifier_steps, settings.classifier_learning_rate)
    return UpdatePlan(schedule, settings.classifier_batch_size)


def pretraining_plan(settings: PetSettings) -> UpdatePlan:
    return UpdatePlan(_schedule(settings, settings.pretrain_steps, settings.learning_rate), 0, settings.batch_size, 1.0)


def _language_term(trainer: Trainer, sequences: Sequence[Ids]) -> Term:
    tokenizer, rng = trainer.model.tokenizer, trainer.rng
    queries = [query for tokens in sequences if (query := hide_tokens(tokens, tokenizer, rng)).slots]
    hidden = sum(len(query.slots) for query in queries)
    return Term(heads.target_log_probs, heads.language_modelling, queries, trainer.plan.alpha / max(hidden, 1))


def one_hot(rows: Sequence[Row], labels: int) -> np.ndarray:
    return np.eye(labels, dtype=np.float32)[np.array([row.label for row in rows])]


def train_pattern_model(trainer: Trainer, cloze: Cloze, labeled: Sequence[Row], unlabeled: Sequence[Row]) -> Trained:
    model, plan = trainer.model, trainer.plan
    queries = [model.family.at_mask(cloze.encode(row)) for row in labeled]
    targets_NC = one_hot(labeled, len(cloze.word_ids))
    head, loss = pattern_head(cloze), heads.hinge if cloze.several_tokens else heads.cross_entropy

    def terms(chosen: list[int], others: list[int]) -> list[Term]:
        weight = (1 - plan.alpha) / len(chosen)
        return [
            Term(head, loss, [queries[i] for i in chosen], weight, targets_NC[chosen], cloze.label_tokens_CK),
            _language_term(trainer, [cloze.encode(unlabeled[i]).tokens for i in others]),
        ]

    chosen, others = trainer.draws(len(labeled), plan.labeled), trainer.draws(len(unlabeled), plan.unlabeled)
    return trainer.run(model, map(terms, chosen, others))


def train_classifier(
    trainer: Trainer, rows: Sequence[Row], targets_NC: np.ndarray, loss: heads.Loss, max_length: int
) -> Trained:
    """Gives the language model a new head, and trains it on text without a pattern."""
    model = trainer.model.as_classifier(targets_NC.shape[1], trainer.rng)
    queries = classifier_queries(model, rows, max_length)
    updates = (
        [Term(heads.class_logits, loss, [queries[i] for i in chosen], 1 / len(chosen), targets_NC[chosen])]
        for chosen in trainer.draws(len(rows), trainer.plan.labeled)
    )
    return trainer.run(model, updates)


def pretrain(trainer: Trainer, rows: Sequence[Row], max_length: int) -> Trained:
    """Goes on with the model's own objective, on text without a pattern."""
    updates = (
        [_language_term(trainer, [encode_plain(rows[i], trainer.model.tokenizer, max_length) for i in chosen])]
        for chosen in trainer.draws(len(rows), trainer.plan.unlabeled)
    )
    return trainer.run(trainer.model, updates)
