"""Checks a task against a model and the data before any training, and describes what the model will see."""

import collections
import logging
from collections.abc import Sequence

from coat_jax.data.unknown_tokens import check_texts
from coat_jax.errors import CoatError
from coat_jax.models.cloze import ClozeFamily, is_classifier
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.modelling.language_models import LanguageModelFiles, open_language_model
from coat_jax.pet.rows import Row, keys_of, unscored_if_among
from coat_jax.pet.settings import MANY_LABELS, PetSettings
from coat_jax.pet.splits import Data, sample_indices
from coat_jax.pet.stages.plan import RunPlan, describe_duration
from coat_jax.pet.task import Task
from coat_jax.storage.files import StrPath

logger = logging.getLogger(__name__)

_MEASURED_ROWS = 2000
_TOKENS_AT_EACH_END = 12
_FEW_UNLABELED_PER_LABEL = 25


def check_length(files: LanguageModelFiles, max_length: int) -> None:
    if (most := files.family.max_length) and max_length > most:
        raise CoatError(f"{files.name} takes {most} tokens at most, so max_length can't be {max_length}.")


def make_clozes(
    task: Task, files: LanguageModelFiles, max_length: int, one_mask_from: int | None = None
) -> list[Cloze]:
    if is_classifier(files.hf_config):
        raise CoatError(f"{files.name} is a classifier. Patterns need a language model, such as its starting point.")
    check_length(files, max_length)
    one_mask = one_mask_from is not None and len(task.label_names) >= one_mask_from
    return [Cloze(task, pair, files.tokenizer, max_length, one_mask) for pair in task.pairs]


def _check_data(task: Task, data: Data, settings: PetSettings) -> None:
    untrained = settings.method == "untrained"
    if (untrained or not data.labeled) and (settings.baseline or settings.method == "supervised"):
        raise CoatError("The supervised baseline needs labelled rows, and there are none.")
    learns_from_unlabeled = settings.method == "ipet" or (settings.method == "pet" and settings.distill)
    if not data.unlabeled and (learns_from_unlabeled or settings.pretrain_steps or not (untrained or data.labeled)):
        raise CoatError("There are no unlabelled rows. Give some with --unlabeled.")
    if untrained and (data.labeled or not (data.test or data.unlabeled)):
        raise CoatError("Untrained patterns take rows to test or to label, and no labelled ones.")
    if (
        learns_from_unlabeled
        and settings.distill
        and len(data.unlabeled) < _FEW_UNLABELED_PER_LABEL * len(task.label_names)
    ):
        logger.warning(
            "The classifier learns from the unlabelled rows alone, and there are only %d. Give more with --unlabeled, "
            "or keep the ensemble with --no-distill.",
            len(data.unlabeled),
        )
    if not (untrained or settings.embedder) and len(data.labeled) > (drawn := settings.steps * settings.batch_size):
        logger.warning("A model sees only %d of the %d labelled rows. Raise --steps.", drawn, len(data.labeled))
    seen = collections.Counter(row.label for row in data.labeled if row.label is not None)
    if seen and (absent := [name for label, name in enumerate(task.label_names) if label not in seen]):
        logger.warning("No labelled row is %s, so training will teach the models to avoid it.", " or ".join(absent))
    if settings.weighting == "cross-validated" and (single := [task.label_names[c] for c in seen if seen[c] == 1]):
        logger.warning("%s: one labelled row is little to learn from, and none to check on.", ", ".join(single[:10]))


def check_spelling(files: LanguageModelFiles, rows: Sequence[Row], settings: PetSettings) -> None:
    texts = [rows[i].text for i in sample_indices(len(rows), _MEASURED_ROWS, 0)]
    check_texts(files.tokenizer, texts, "The rows", settings.allow_unknown)


def checked_plan(
    task: Task, data: Data, model: StrPath, tokenizer: str | None, settings: PetSettings, first_defaults: bool = False
) -> tuple[RunPlan, LanguageModelFiles, Sequence[Row]]:
    """The run's plan, its model without the weights, and the test rows with the labels that count."""
    settings = settings if first_defaults else settings.for_rows(len(data.labeled))
    _check_data(task, data, settings)
    scored = data.test if first_defaults else unscored_if_among(data.test, keys_of(data.labeled))
    files = open_language_model(model, tokenizer)
    if not first_defaults:
        check_spelling(files, data.rows, settings)
    return RunPlan(make_clozes(task, files, settings.max_length, settings.one_mask_from), data, settings), files, scored


def _describe_cloze(cloze: Cloze, rows: Sequence[Row]) -> list[str]:
    tokenizer = cloze.tokenizer
    tokens = [tokenizer.spell(i) for i in cloze.encode(rows[0]).tokens]
    mask = tokens.index(tokenizer.spell(tokenizer.mask))
    shown = [min(i, len(tokens) - 1 - i) < _TOKENS_AT_EACH_END or abs(i - mask) < 5 for i in range(len(tokens))]
    example = " ".join(token if shown[i] else "…" for i, token in enumerate(tokens) if shown[i] or shown[i - 1])
    words = "; ".join(
        f"{name}: " + " or ".join(" ".join(f"{tokenizer.spell(i)}={i}" for i in ids) for ids in alternatives)
        for name, alternatives in zip(cloze.task.label_names[:MANY_LABELS], cloze.word_ids, strict=False)
    ) + "; …" * (len(cloze.word_ids) > MANY_LABELS)
    whole = [cloze.encode(row, cut=False).tokens for row in rows]
    total, lost = sum(map(len, whole)), [max(len(ids) - cloze.max_length, 0) for ids in whole]
    return [
        f"Pattern {cloze.pair.id}: {cloze.pair.pattern}",
        f"  tokens  {example}",
        f"  words   {words}" + " (several tokens: hinge loss, no auxiliary loss)" * cloze.several_tokens,
        f"  length  {total / len(rows):.1f} tokens on average; {sum(map(bool, lost))} of {len(rows)} rows are cut to "
        f"{cloze.max_length}, losing {sum(lost) / total:.1%} of all tokens",
    ]


def describe(plan: RunPlan, family: ClozeFamily) -> str:
    """The rows found; each pattern's tokens, its verbalizer's ids and how much text is cut; and the work in all."""
    task, data, rows = plan.task, plan.data, plan.data.rows
    counts = collections.Counter(row.label for row in data.labeled)
    by_label = ", ".join(f"{name} {counts[label]}" for label, name in enumerate(task.label_names))
    heading = (
        f"Task {task.name}: {len(data.labeled)} labelled rows ({by_label}), {len(data.unlabeled)} unlabelled, "
        f"{len(data.test)} to test."
    )
    measured = [rows[i] for i in sample_indices(len(rows), _MEASURED_ROWS, 0)]
    trained = [stage.plan for stage in plan.stages if stage.plan]
    work = (
        f"In all: {len(trained)} models to train, {sum(one.steps for one in trained)} updates, and "
        f"{sum(stage.rows for stage in plan.stages)} rows to score.{describe_duration(plan, family)}"
    )
    return "\n".join([heading, *(line for cloze in plan.clozes for line in _describe_cloze(cloze, measured)), work])
