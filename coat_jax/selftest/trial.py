"""What a self-test works on: this host's devices, the recipe for such hardware, and random models and prompts."""

import ast
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import PartitionSpec

from coat_jax.data.limits import PAPER_MODEL
from coat_jax.devices.layout import MeshLayout, Params
from coat_jax.errors import CoatError
from coat_jax.models import families
from coat_jax.models.family import Family, Request
from coat_jax.planning.devices import HERE, Device, find_device
from coat_jax.settings import built
from coat_jax.storage.formats import json_object
from coat_jax.storage.paths import recipes_dir
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.placement import training_layout
from coat_jax.training.workload import OptimizerSettings, Workload

SCHEDULE = OptimizerSettings(learning_rate=1e-3, warmup_steps=0, decay_steps=10**6, weight_decay=0.0, clip_norm=1.0)


class CheckResult(NamedTuple):
    """A check's result: a sentence for the table, and the figures behind it."""

    passed: bool
    detail: str
    figures: Mapping[str, Any]


class NotApplicable(Exception):
    """A check can't be made on this machine. The message says why."""


def within(errors: Mapping[str, float], tolerance: float) -> CheckResult:
    """An error that isn't a number fails too."""
    listed = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
    passed = all(error <= tolerance for error in errors.values())
    return CheckResult(passed, f"error of {listed}; limit {tolerance:g}", {"errors": errors, "tolerance": tolerance})


def random_params(family: Family, layout: MeshLayout) -> Params:
    def initialise(seed: jax.Array) -> Params:
        # JAX's default generator takes far longer to compile for hundreds of tensors.
        return dict(family.init(jax.random.key(seed, impl="rbg"))["params"])

    params: Params = layout.partition(initialise, (PartitionSpec(),), layout.param_specs)(np.int32(0))
    return params


def random_requests(family: Family, lengths: Sequence[tuple[int, int]]) -> list[Request]:
    """One for each prompt length and target length. A prompt is shortened to what the model's positions allow."""
    lengths = [(family.config.longest_prompt(prompt, target), target) for prompt, target in lengths]
    rng, size = np.random.default_rng(0), family.config.vocab_size
    return [Request.whole(*(rng.integers(size, size=length, dtype=np.int32) for length in pair)) for pair in lengths]


def started(family: Family, layout: MeshLayout, params: Params | None = None) -> OptaxLearner:
    learner = OptaxLearner(layout, SCHEDULE, family.param_shapes)
    learner.start(random_params(family, layout) if params is None else params)
    return learner


@dataclasses.dataclass(frozen=True)
class Trial:
    """`family` has the model's full size, and `planned` is the one whose training time is projected."""

    model_name: str
    family: Family
    planned_name: str
    planned: Family
    recipe_name: str
    workload: Workload
    devices: tuple[jax.Device, ...]

    @property
    def platform(self) -> str:
        return str(self.devices[0].platform)

    @functools.cached_property
    def device(self) -> Device:
        return find_device(HERE)

    @property
    def plain(self) -> Family:
        """The reference: two layers of the model's sizes, in float32, with nothing that saves memory or time."""
        return self.family.shallow()

    @functools.cached_property
    def plain_params(self) -> Params:
        """On the host."""
        params: Params = jax.device_get(random_params(self.plain, MeshLayout.data_parallel(self.devices[:1])))
        return params

    def layout(self, family: Family, num_partitions: int = 1, over_data: bool = False) -> MeshLayout:
        return training_layout(family, self.devices, num_partitions, over_data)


def hardware_recipe(platform: str, devices: int) -> str:
    if platform == "gpu":
        return "hardware/a100_x8.gin" if devices >= 8 else "hardware/a100.gin"
    return "hardware/tpu_v4_32.gin" if platform == "tpu" else "hardware/cpu.gin"


def read_workload(recipe_name: str, changes: Mapping[str, Any]) -> Workload:
    """A hardware file only gives macros literal values, so Python's parser can read it where gin is absent."""
    lines = [line for line in ast.parse((recipes_dir() / recipe_name).read_text()).body if isinstance(line, ast.Assign)]
    settings = {ast.unparse(line.targets[0]).lower(): ast.literal_eval(line.value) for line in lines} | dict(changes)
    return built(Workload, settings)


def _named_family(name: str) -> Family:
    if name in families.KNOWN_MODELS:
        return families.KNOWN_MODELS[name]
    if (config := Path(name).expanduser() / "config.json").is_file():
        raw = json_object(config.read_bytes(), config)
        try:
            return families.kind_of(raw, families.FAMILIES, name).from_config(raw, name)
        except ImportError as error:
            raise CoatError(
                f"Reading {config} needs Transformers ({error}). Install it, or leave --model out."
            ) from error
    known = ", ".join(families.KNOWN_MODELS)
    raise CoatError(
        f"The self-test downloads nothing, so --model takes a folder with a config.json, or one of {known}."
    )


def make_trial(model: str | None, changes: Mapping[str, Any]) -> Trial:
    """`changes` replace settings of the hardware's recipe."""
    planned_name, devices = model or PAPER_MODEL, tuple(jax.local_devices())
    planned, platform = _named_family(planned_name), devices[0].platform
    name, family = ("a small T5", families.SMALL) if platform == "cpu" and not model else (planned_name, planned)
    recipe_name = hardware_recipe(platform, len(devices))
    workload = read_workload(recipe_name, changes)
    workload = dataclasses.replace(workload, rules=workload.rules.within(family.config))
    return Trial(name, family, planned_name, planned, recipe_name, workload, devices)
