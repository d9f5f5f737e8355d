"""What the rows settle before a run starts: its language model, its embedders, and whether it needs patterns."""

import functools
import logging

from coat_jax.data.example import Example
from coat_jax.inference import embedders
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.weighing import LeftOut, best_neighbours
from coat_jax.pet.settings import DEFAULT_MODEL, MANY_LABELS, MULTILINGUAL_MODEL, PetSettings
from coat_jax.pet.splits import Data
from coat_jax.pet.stages.folder import PetFolder
from coat_jax.pet.task import Task
from coat_jax.storage.files import StrPath

logger = logging.getLogger(__name__)

_CHOSEN = ("embedder", "tune_embedder", "pattern_models")
# Among many labels, patterns don't add to an embedder with this accuracy.
_BEYOND_PATTERNS = 0.8


def _candidates(task: Task, settings: PetSettings, english: bool) -> list[tuple[str, ...]]:
    """The preset's pair is for English with few labels, where it gains most from tuning."""
    if english and len(task.label_names) < MANY_LABELS:
        return [settings.embedder]
    if english:
        return [(embedders.ENGLISH[0],), (embedders.ENGLISH[0], DEFAULT_EMBEDDER), (DEFAULT_EMBEDDER,)]
    return embedders.together_and_alone(embedders.MULTILINGUAL)


def _needless(left: LeftOut, labels: int) -> tuple[str, ...]:
    """The settings whose training would add nothing."""
    if left.is_settled:
        logger.info("The embedder alone labels the rows that are left out, so no model needs training.")
        return "tune_embedder", "pattern_models"
    if labels >= MANY_LABELS and left.accuracy >= _BEYOND_PATTERNS:
        logger.info(
            "The embedder gets %.0f%% of the rows that are left out, so no pattern is trained.", 100 * left.accuracy
        )
        return ("pattern_models",)
    return ()


def chosen_for(
    task: Task, data: Data, model: StrPath | None, settings: PetSettings, out: StrPath | None, own_patterns: bool
) -> tuple[StrPath, PetSettings]:
    """What the user has named stays, and a run that has begun in `out` keeps what it chose."""
    free = [name for name in _CHOSEN if name not in settings.model_fields_set]
    if out and (folder := PetFolder(out)).exists():
        earlier = folder.read_manifest()
        kept = PetSettings(**earlier["settings"]).model_dump(include=set(free))
        return model or earlier["model"], settings.model_copy(update=kept)
    texts = [row.text for row in data.labeled or data.rows]
    is_english = functools.cache(lambda: embedders.is_english(texts))
    if settings.embedder and "embedder" in free:
        rows = [Example(row.id, row.text, (task.label_names[row.label or 0],)) for row in data.labeled]
        candidates = _candidates(task, settings, is_english())
        left = best_neighbours(rows, candidates, settings.seed)
        changes: dict[str, object] = {"embedder": left.neighbours.embedders if left else candidates[0]}
        wants_patterns = model or own_patterns or settings.method != "pet" or settings.distill
        if left and not wants_patterns:
            needless = _needless(left, len(task.label_names))
            changes |= {name: False for name in needless if name in free}
        settings = settings.model_copy(update=changes)
    if not (model or is_english()):
        logger.info("The text isn't English, so the model is %s.", model := MULTILINGUAL_MODEL)
    return model or DEFAULT_MODEL, settings
