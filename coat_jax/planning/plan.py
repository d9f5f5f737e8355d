"""A recipe's plan: the model's sizes, the memory on each engine, and the time of an update."""

import dataclasses
import datetime
import functools
import itertools
import logging

import numpy as np

from coat_jax.data.concepts import FIRST_WORD
from coat_jax.errors import CoatError
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.family import Family
from coat_jax.models.loading import open_model, random_model
from coat_jax.planning.devices import HERE, Device, find_device, measured_device
from coat_jax.planning.duration import EXAMPLE_TOKENS, PAPER_UPDATES, update_seconds
from coat_jax.planning.memory import Memory, estimate_memory
from coat_jax.sources import open_source
from coat_jax.storage.files import StrPath, as_path
from coat_jax.training.data import shares_of
from coat_jax.training.recipe import Recipe, workload_of

logger = logging.getLogger(__name__)


def _model_name(recipe: Recipe) -> str:
    """Stage 2 can be planned before stage 1 has run."""
    start = recipe.initial_checkpoint_path
    unmade = start and start.startswith(("/", "runs/")) and not as_path(start).exists()
    return recipe.pretrained_model if unmade or not start else start


def _family(recipe: Recipe) -> Family:
    if (name := _model_name(recipe)) in KNOWN_MODELS and not recipe.random_model:
        return KNOWN_MODELS[name]
    files = open_model(name, recipe.tokenizer)
    if recipe.random_model:
        files = random_model(type(files.family), files.tokenizer, recipe.random_model, 0)
    return files.family


def _example_tokens(recipe: Recipe) -> float:
    try:
        # Lengths don't depend on the concept, which may be costly to find.
        options = dataclasses.replace(recipe.data, concept=recipe.data.concept and FIRST_WORD)
        module, shares = recipe.mixture_or_task_module, shares_of(recipe)
        sources = [open_source(name, recipe.data_dir, options, module) for name in shares]
        samples = [list(itertools.islice(source.examples("train"), 1000)) for source in sources]
        files = open_model(_model_name(recipe), recipe.tokenizer)
    except CoatError as error:
        logger.warning("An example is taken to have %d tokens, as they can't be counted: %s", EXAMPLE_TOKENS, error)
        return EXAMPLE_TOKENS
    texts = [[f"{files.prompt_format.query(one.input)} {one.targets[0]}" for one in some] for some in samples]
    means = [np.mean([len(files.tokenizer.encode(text)) for text in some]) for some in texts]
    return float(np.average(means, weights=list(shares.values())))


@dataclasses.dataclass(frozen=True)
class EnginePlan:
    devices: int
    memory: Memory
    selection_seconds: float
    step_seconds: float


@dataclasses.dataclass(frozen=True)
class Plan:
    """`engines` has `t5x` on all devices, and `embedded` on as many of them as one host has."""

    recipe: Recipe
    family: Family
    device: Device
    example_tokens: float
    engines: dict[str, EnginePlan]

    def fits(self, engine: str) -> bool:
        return self.engines[engine].memory.peak <= self.device.memory

    def _verdict(self, engine: str) -> str:
        memory = self.engines[engine].memory
        if self.fits(engine):
            return "fits"
        held = memory.process + memory.state + memory.gradient
        if held + memory.step <= self.device.memory:
            return "doesn't fit: lower SCORER_MEMORY_MB"
        if held > self.device.memory:
            return "doesn't fit: use more devices, with SPLIT_WEIGHTS_OVER_DATA, or a smaller model"
        lower = "MICROBATCH_SIZE" if self.recipe.microbatch_size > 1 else "MAX_PROMPT_TOKENS"
        return f"doesn't fit: {'' if self.family.config.remat else 'set REMAT = True, or '}lower {lower}"

    def describe(self) -> str:
        recipe, device, updates = self.recipe, self.device, min(self.recipe.train_steps, PAPER_UPDATES)
        lines = [
            f"An estimate, not a measurement, for {self.family.parameter_count / 1e6:,.0f} million parameters in "
            f"{self.family.config.dtype} on {device.name}, with {device.memory / 1e9:.1f} GB to use on each device.",
            f"Memory is for prompts of {recipe.rules.max_prompt_tokens} tokens. Time is for examples of "
            f"{self.example_tokens:.0f} tokens, at {device.describe_rates()}. It leaves out compiling, validating, "
            f"saving and traffic between {'hosts' if device.measured else 'devices'}.",
        ]
        for name, plan in self.engines.items():
            memory, seconds = plan.memory, plan.selection_seconds + plan.step_seconds
            sizes = {
                **({"Python and the compiler": memory.process} if memory.process else {}),
                "weights and optimiser" + ", split" * memory.split: memory.state,
                "then for selection": memory.scorer,
                "or for the gradient": memory.gradient,
                "  and its temporaries": memory.step,
            }
            lines += ["", f"The {name} engine on {plan.devices} device{'s' * (plan.devices > 1)}"]
            lines += [f"  {what:<30}{size / 1e9:6.1f} GB" for what, size in sizes.items()]
            lines += [
                f"  {'peak':<30}{memory.peak / 1e9:6.1f} GB, which {self._verdict(name)}",
                f"  {'the scorer takes':<30}  {memory.scoring}",
                f"  {'an update':<30}{seconds:6.1f} s, of which selection {plan.selection_seconds:.1f}",
                f"  {f'{updates:,} updates':<30}  {datetime.timedelta(seconds=round(seconds * updates, -1))}",
            ]
        return "\n".join(lines)


def make_plan(
    recipe: Recipe,
    device: str = HERE,
    devices: int | None = None,
    example_tokens: float | None = None,
    *,
    selftest: StrPath | None = None,
) -> Plan:
    """Compiles the recipe's largest programs without running them. No weights are downloaded.

    The file of a `selftest` takes the place of `device`, with that machine's devices and measured rates.
    """
    kind = measured_device(selftest) if selftest else find_device(device)
    count = devices or (kind.per_host if selftest or device == HERE else 1)
    untrained = _family(recipe)
    recipe = recipe.for_model(untrained)
    workload = workload_of(recipe)
    family = workload.for_training(untrained, kind.platform)
    tokens = example_tokens or _example_tokens(recipe)

    @functools.cache
    def on(count: int) -> EnginePlan:
        memory = estimate_memory(workload, family, kind, count)
        return EnginePlan(count, memory, *update_seconds(workload, family, kind.rates, count, tokens))

    return Plan(recipe, family, kind, tokens, {"t5x": on(count), "embedded": on(min(count, kind.per_host))})
