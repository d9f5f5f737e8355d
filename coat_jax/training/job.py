"""Everything that a run needs before its first compilation: the checked data, the model and the run folder."""

import dataclasses
import importlib.metadata
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
from jax.experimental import multihost_utils

import coat_jax
from coat_jax.data.example import is_labelled
from coat_jax.devices.inventory import log_devices
from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models import lora
from coat_jax.models.execution import device_dtype
from coat_jax.models.export import write_model
from coat_jax.models.family import Family
from coat_jax.models.loading import Model, ModelFiles, open_model, random_model
from coat_jax.models.model import with_format
from coat_jax.models.tensors import checksum
from coat_jax.selection.batches import PickedBatches
from coat_jax.selection.episode import EpisodeSet
from coat_jax.sources import named_fields
from coat_jax.storage.files import is_local, write_whole
from coat_jax.storage.formats import Json
from coat_jax.storage.migrations import edition_entry, has_first_defaults
from coat_jax.storage.paths import lasting_name
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training import disk, trackers
from coat_jax.training.data import RatedSource, TrainingData, training_sources
from coat_jax.training.gin_files import to_gin
from coat_jax.training.guards import check_earlier_stage, check_finished, check_settings
from coat_jax.training.placement import device_memory, splits_over_data
from coat_jax.training.recipe import Recipe
from coat_jax.training.validation import SourcePrompts, validation_prompts

logger = logging.getLogger(__name__)

# Up to about this many prompts, coarser padding costs a CPU less than compiling the finer lengths.
_FEW_PROMPTS = 2000


class Start(NamedTuple):
    """`adapter` is what the manifest says of one. Where that names no base, the run has to keep `own_base`."""

    family: Family
    params: Params | None
    adapter: Json | None = None
    own_base: Model | None = None


def starting_model(recipe: Recipe) -> ModelFiles:
    if path := recipe.initial_checkpoint_path:
        check_earlier_stage(path, recipe)
        return open_model(path, recipe.tokenizer)
    files = open_model(recipe.pretrained_model, recipe.tokenizer)
    if recipe.random_model:
        return random_model(
            type(files.family), files.tokenizer, recipe.random_model, recipe.random_seed, files.prompt_format
        )
    return files


def lineage(files: ModelFiles) -> Json:
    """For the model card: the Hugging Face model that the earliest stage began with, and the data of those stages."""
    if files.plain or files.history is None:
        return {"base_model": lasting_name(files.name), "data": []}
    return {"base_model": files.history.base_model, "data": list(files.history.data)}


def resumed(files: ModelFiles, manifest: Json) -> Start:
    """The engine restores the checkpoint, which for an adapter lacks the base."""
    return Start(files.family, files.adapter.read() if files.adapter else None, manifest.get("adapter"))


def fresh(recipe: Recipe, files: ModelFiles) -> Start:
    logger.info("Starting from %s.", files.name)
    if (wanted := recipe.workload.lora) is None:
        model = files.load()
        return Start(model.family, model.params)
    note: Json = {"rank": wanted.rank, "alpha": wanted.alpha}
    if files.adapter and files.adapter.lora == wanted:  # A second stage goes on with the first one's adapter.
        note |= {"base": files.adapter.base, "checksum": files.adapter.base_checksum}
        return Start(files.family, files.adapter.read(), note)
    if not (files.plain or is_local(RunFolder(recipe.model_dir).path)):
        raise CoatError(
            f"A run with LoRA in a bucket needs a Hugging Face model as its base, and {files.name} isn't one. "
            "Write it as one with `coat export`, and start from that."
        )
    model = files.load()
    adapter = lora.new_adapter(model.family.with_config(lora=wanted).param_shapes, recipe.random_seed)
    note |= {"base": lasting_name(files.name) if files.plain else None, "checksum": checksum(model.params)}
    return Start(model.family, lora.with_trained(model.params, adapter), note, None if files.plain else model)


def keep_base(start: Start, folder: RunFolder) -> None:
    """A checkpoint of another run may be pruned, and PEFT can't read one, so such a base is copied."""
    if start.own_base and jax.process_index() == 0:
        folder.frozen_base.rmtree(missing_ok=True)
        write_model(start.own_base, Path(folder.frozen_base), {})


@dataclasses.dataclass
class Job:
    """A run that is ready to start or to resume. `initial_params` is None when a checkpoint has all the weights."""

    recipe: Recipe
    folder: RunFolder
    family: Family
    model_files: ModelFiles
    episodes: EpisodeSet
    batches: PickedBatches
    validation_episodes: EpisodeSet
    validation: list[SourcePrompts]
    initial_params: Params | None

    @property
    def splits_over_data(self) -> bool:
        return splits_over_data(self.recipe.workload, self.family, jax.device_count(), device_memory())

    def take_initial_params(self) -> Params:
        """Hands the host's copy of the weights over, so that it can be freed."""
        params, self.initial_params = self.initial_params, None
        if params is None:
            raise CoatError(f"The checkpoints of {self.folder.path} vanished while the run was starting.")
        return params


def _reading(sources: Sequence[RatedSource], recipe: Recipe) -> Json:
    """What `coat predict` will assume of its files: that on which all sources agree."""
    first, *others = [named_fields(one.name, recipe.data) for one in sources]
    instructions = {one.source.instruction for one in sources}
    return {
        "fields": {role: name for role, name in first.items() if all(one.get(role) == name for one in others)},
        "instruction": instructions.pop() if len(instructions) == 1 else "",
        "labelled": all(is_labelled(one.source) for one in sources),
    }


def _dtype(recipe: Recipe, earlier: Json) -> str:
    """With "auto", a run resumes in the type that it began in, on whatever device. Some manifests name only that."""
    if not earlier or not recipe.workload.dtype == earlier["recipe"]["dtype"] == "auto":
        return recipe.workload.dtype
    return str(earlier.get("dtype") or device_dtype("auto", earlier["devices"][0]))


def prompts_scored(recipe: Recipe, validation: Sequence[SourcePrompts]) -> int:
    """In the whole run, at most about."""
    rules, validations = recipe.rules, recipe.train_steps // recipe.eval_period + 1
    picking = recipe.workload.batch_size * rules.candidates * rules.k_max if rules.may_score else 0
    return recipe.train_steps * picking + validations * sum(len(one.requests) for one in validation)


def prepare(recipe: Recipe) -> Job:
    """Checks the recipe against its data, its model and its folder, and records it there. Hold its lock meanwhile."""
    trackers.require_installed(recipe.trackers)
    folder = RunFolder(recipe.model_dir)
    saved = folder.latest_weights()
    earlier = folder.read_manifest() if saved else {}
    if first_defaults := has_first_defaults(earlier):
        recipe = recipe.under_first_defaults(earlier["recipe"])
    sources = training_sources(recipe, first_defaults)
    recipe = recipe.for_rows([is_labelled(one.source) for one in sources])
    rule_key = recipe.rules.rule_key  # A user's rule that can't be imported fails here, before any download.
    log_devices(jax.local_devices())
    files = open_model(saved) if saved else starting_model(recipe)
    recipe = recipe.for_model(files.family)
    files = with_format(files, recipe.prompt_format)
    for tokenizer in files.tokenizer.earlier_readings() if first_defaults else [files.tokenizer]:
        data = TrainingData(sources, recipe, tokenizer, files.prompt_format, first_defaults)
        if not earlier or not data.change_since(earlier["data"]):
            break
    episodes, validated = data.episodes(), data.validation_episodes()

    recipe = recipe.fitted(episodes.size, earlier.get("recipe", {}))
    if recipe.optimizer.warmup_steps > recipe.train_steps:
        logger.warning(
            "Training ends after %d updates, within the warm-up of %d, so it never reaches its learning rate. Lower "
            "WARMUP_STEPS, or leave it unset with FIT_TO_DATA = True.",
            recipe.train_steps,
            recipe.optimizer.warmup_steps,
        )
    if earlier:
        if not recipe.given & {"microbatch_size", "microbatch_tokens"}:  # It is known to fit in memory.
            recipe = recipe.changed(microbatch_size=earlier["recipe"].get("microbatch_size"))
        check_settings(folder, earlier, recipe)
        if changed := data.change_since(earlier["data"]):
            raise CoatError(
                f"{folder.path} holds a run on other data: {changed} has changed. Restore it, or "
                "start a new run, from this one's weights if you like."
            )
        if saved == folder.final:
            check_finished(folder, recipe)
        weights = resumed(files, earlier)
    else:
        weights = fresh(recipe, files)

    workload = dataclasses.replace(recipe.workload, dtype=_dtype(recipe, earlier))
    family = workload.for_training(weights.family, jax.default_backend())
    if family.config.lora:
        logger.info("LoRA trains %s of %s parameters.", f"{family.trained_count:,}", f"{family.parameter_count:,}")
    if jax.process_index() == 0:
        if not earlier:
            disk.announce(recipe, family)
        manifest = {
            **edition_entry(first_defaults),
            "recipe": recipe.settings(),
            "rule": rule_key,
            "architecture": family.config.architecture(),
            "generation": files.generation,
            "prompt_format": dataclasses.asdict(files.prompt_format),
            "started_from": earlier.get("started_from", files.name),
            "lineage": earlier.get("lineage", {}) if earlier else lineage(files),
            "adapter": weights.adapter,
            "reading": _reading(sources, recipe),
            "data": data.digests,
            "left_out": episodes.left_out,
            "validation_copies": data.validation_copies,
            "held_out_concepts": data.held_out_concepts,
            "dtype": family.config.dtype,
            "devices": [device.device_kind for device in jax.devices()],
            "versions": {"coat_jax": coat_jax.__version__}
            | {n: importlib.metadata.version(n) for n in ("jax", "flax")},
        }
        folder.write_tokenizer(files.tokenizer.files)
        folder.write_manifest(manifest)
        keep_base(weights, folder)
        folder.remove_unfinished()
        write_whole(folder.path / "operative_config.gin", to_gin(recipe).encode())
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("run folder ready")
    validation = validation_prompts(validated, recipe.validation_prompts)
    if family.config.execution.fine_padding:
        family = family.with_execution(scores_little=prompts_scored(recipe, validation) <= _FEW_PROMPTS)
    batches = PickedBatches(episodes.at, recipe.workload.batch_size, pick_after=recipe.pick_after)
    return Job(recipe, folder, family, files, episodes, batches, validated, validation, weights.params)
