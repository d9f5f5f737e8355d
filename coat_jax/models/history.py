"""What a trained model was made from. An export keeps it, for its model card and for `coat predict`."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping
from typing import Any, Self

from coat_jax.errors import CoatError
from coat_jax.storage.formats import Json
from coat_jax.storage.run_folder import VALIDATION, RunFolder

logger = logging.getLogger(__name__)

# The key in an exported `config.json`.
HISTORY_KEY = "coat_training"

_RECIPE = "strategy concept k_min k_max candidates shortlist one_round likelihood max_prompt_tokens max_target_tokens"
_RECIPE += " batch_size learning_rate warmup_steps decay_steps weight_decay dropout_rate lora_rank lora_alpha"
_RECIPE += " random_seed rates"
_OF_LABELS = "label_shares classes_min classes_max close_share"


def _without_folders(name: str) -> str:
    """An export gets shared, and the folders of the machine that trained it are nobody's business."""
    is_path = os.path.exists(name) or name.startswith(("/", ".", "~")) or name.count("/") > 1
    return os.path.basename(name.rstrip("/")) if is_path else name


@dataclasses.dataclass(frozen=True, kw_only=True)
class History:
    """`data` names each stage's, and the rest is of the last stage.

    `fields` has the names that its input, context and target were read from, where the user named them. `labelled`
    says that all its episodes were of labels.
    """

    base_model: str
    data: tuple[str, ...]
    updates: int
    recipe: Mapping[str, Any]
    validation_loss_before: float | None = None
    validation_loss: float | None = None
    fields: Mapping[str, str] = dataclasses.field(default_factory=dict)
    instruction: str = ""
    labelled: bool = False

    def instruction_to_use(self, of_task: str | None, of_flag: str | None) -> str:
        """The instruction to answer under: a task's, or a flag's even if that is empty, or else this one."""
        if of_task or of_flag is not None or not self.instruction:
            return of_task or ""
        logger.info("Using the instruction that the model was trained with. --instruction '' leaves it out.")
        return self.instruction

    @classmethod
    def of_run(cls, run: RunFolder, step: int) -> Self:
        manifest = run.read_manifest()
        recipe, losses = manifest["recipe"], {row["step"]: row["loss"] for row in run.log(VALIDATION).rows()}
        lineage: Json = manifest.get("lineage") or {"base_model": manifest["started_from"], "data": []}
        names = recipe["mixture_or_task_name"]
        data = " + ".join(map(_without_folders, [names] if isinstance(names, str) else names))
        shown = f"{_RECIPE} {_OF_LABELS}" if manifest.get("reading", {}).get("labelled") else _RECIPE
        for name in ("strategy", "concept"):
            recipe[name] = re.sub(r"(?<=^python:).*/", "", recipe.get(name) or "") or None
        return cls(
            base_model=_without_folders(lineage["base_model"]),
            data=(*lineage["data"], data),
            updates=step,
            recipe={name: recipe[name] for name in shown.split() if recipe.get(name) is not None},
            validation_loss_before=losses.get(0),
            validation_loss=losses.get(step),
            **manifest.get("reading", {}),
        )

    @classmethod
    def from_json(cls, stored: object, source: str) -> Self:
        import pydantic

        try:
            return pydantic.TypeAdapter(cls).validate_python(stored)
        except pydantic.ValidationError as error:
            raise CoatError(
                f"The {HISTORY_KEY} of {source} is damaged: {error.errors()[0]['msg']}. Remove it."
            ) from error


# Stands for that of a model that coat_jax didn't train.
NO_HISTORY = History(base_model="", data=(), updates=0, recipe={})


def ranks_by_default(history: History | None) -> bool:
    """A model that has only ever learnt to answer with a label is asked for one, unless the user says otherwise."""
    return bool(history and history.labelled)
