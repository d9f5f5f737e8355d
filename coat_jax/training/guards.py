"""What keeps a run from harming a folder, or from building on the wrong one."""

import contextlib
import logging
import os
from collections.abc import Mapping
from typing import Any

import jax

from coat_jax.data.functions import OWN_FUNCTION
from coat_jax.errors import CoatError
from coat_jax.storage import run_folder
from coat_jax.storage.formats import changed_settings
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.recipe import Recipe, default_settings

logger = logging.getLogger(__name__)

# Settings that a resumed run may change. Data may move or be named differently, because its content is compared.
_FREE = {
    *("model_dir", "train_steps", "patience", "save_period", "eval_period", "fit_to_data", "allow_unknown"),
    *("mixture_or_task_name", "mixture_or_task_module", "data_dir", "validation_file", "encoding", "tokenizer"),
    *("infer_eval_task", "infer_eval_period", "infer_eval_examples", "audit_period", "audit_episodes"),
    "trackers",
}
# These too, as running out of memory may call for it, but rounding and dropout masks then change.
_INEXACT = {
    *("microbatch_size", "microbatch_tokens", "scorer_memory_mb", "remat", "dtype"),
    *("num_partitions", "split_weights_over_data"),
}


def locked(recipe: Recipe) -> contextlib.AbstractContextManager[None]:
    """The first host takes the run's folder for all of them."""
    return RunFolder(recipe.model_dir).locked("training in") if jax.process_index() == 0 else contextlib.nullcontext()


def check_earlier_stage(path: str, recipe: Recipe) -> None:
    """Refuses a missing folder to start from, and warns of one that probably isn't the one meant."""
    stage = RunFolder(path)
    # Other names with one slash may be on the Hub.
    if (os.path.isabs(path) or path.startswith("runs/")) and not stage.path.exists():
        raise CoatError(
            f"This run starts from {path} (INITIAL_CHECKPOINT_PATH), which doesn't exist. Train stage 1 first, point "
            "--gin.INITIAL_CHECKPOINT_PATH at its folder, or set that to None to start from the pretrained model."
        )
    if not (stage.exists() and stage.steps()):
        return
    theirs, step = stage.read_manifest()["recipe"], stage.steps()[-1]
    validations = stage.log(run_folder.VALIDATION).rows()
    if step < theirs["train_steps"] and not run_folder.out_of_patience(validations, theirs["patience"]):
        logger.warning("%s hasn't finished: it is at update %d of %d.", path, step, theirs["train_steps"])
    if recipe.rules.strategy and theirs["strategy"] not in (recipe.rules.strategy_name, "mixed", None):
        logger.warning("This %s run starts from %s, a %s run.", recipe.rules.strategy_name, path, theirs["strategy"])
    if "pretrained_model" in recipe.given and theirs["pretrained_model"] != recipe.pretrained_model:
        logger.warning(
            "%s is ignored: this run starts from %s, trained from %s.",
            recipe.pretrained_model,
            path,
            theirs["pretrained_model"],
        )


def check_finished(folder: RunFolder, recipe: Recipe) -> None:
    """A run that kept only its final weights can't go on."""
    step, validations = folder.last_validated_step(), folder.log(run_folder.VALIDATION).rows()
    if step < recipe.train_steps and not run_folder.out_of_patience(validations, recipe.patience):
        raise CoatError(
            f"{folder.path} kept only its final weights after update {step}, so it can't go on. Start a new run, with "
            "that folder as its model."
        )


def check_settings(folder: RunFolder, manifest: Mapping[str, Any], recipe: Recipe) -> None:
    earlier, now = manifest["recipe"], recipe.settings()
    if all(str(one["strategy"]).startswith(OWN_FUNCTION) for one in (earlier, now)):
        if manifest["rule"] != recipe.rules.rule_key:
            raise CoatError(
                f"{folder.path} holds a run whose rule, {earlier['strategy']}, had other code. Restore it, or use a "
                "new folder."
            )
        now["strategy"] = earlier["strategy"]
    if all(str(one.get("concept")).startswith(OWN_FUNCTION) for one in (earlier, now)):
        now["concept"] = earlier["concept"]  # What the function gives is compared, with the data.

    def plain(value: Any) -> Any:
        return os.path.normpath(value) if isinstance(value, str) else value

    differing = changed_settings(earlier, now, default_settings())
    changed = [name for name, (then, value) in differing.items() if name not in _FREE and plain(then) != plain(value)]
    if refused := [name for name in changed if name not in _INEXACT]:
        differences = "; ".join(
            f"{name.upper()} was {differing[name][0]!r} and is now {now[name]!r}" for name in refused
        )
        raise CoatError(
            f"{folder.path} holds a run with other settings: {differences}. Restore them, or use a new folder."
        )
    if changed:
        logger.warning("%s changed, so the run won't equal an unbroken one bit for bit.", ", ".join(changed).upper())
