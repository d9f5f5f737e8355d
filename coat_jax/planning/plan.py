"""A recipe's plan: the model's sizes, its compiled programs, their memory, and the time of an update."""

import dataclasses
import datetime
import itertools
import json
import logging
from pathlib import Path

import numpy as np

from coat_jax.data.concepts import FIRST_WORD
from coat_jax.errors import CoatError
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.family import Family
from coat_jax.models.loading import open_model, random_model
from coat_jax.planning.compiling import Compiled
from coat_jax.planning.devices import HERE, Device, find_device, measured_device
from coat_jax.planning.duration import EXAMPLE_TOKENS, PAPER_UPDATES, update_seconds
from coat_jax.planning.rehearsal import Rehearsal, has_t5x, rehearse
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.sources import open_source
from coat_jax.storage.files import StrPath, as_path, write_whole
from coat_jax.storage.formats import Json, json_object
from coat_jax.training.data import shares_of
from coat_jax.training.recipe import Recipe

logger = logging.getLogger(__name__)

PLAN_FILE = "plan.json"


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
class Plan:
    """Nothing in it was run. The two times are an update's, at the device's assumed or measured rates."""

    recipe: Recipe
    family: Family
    device: Device
    example_tokens: float
    rehearsal: Rehearsal
    selection_seconds: float
    step_seconds: float

    @property
    def fits(self) -> bool:
        return self.rehearsal.memory.peak <= self.device.memory

    @property
    def compile_seconds(self) -> float:
        return sum(one.compile_seconds for one in self.rehearsal.programs)

    def _verdict(self) -> str:
        memory, room = self.rehearsal.memory, self.device.memory
        phases = memory.phases
        if self.fits:
            return "fits"
        if max(phases["the gradient step"] - memory.step, phases["the update"]) > room:
            return "doesn't fit: use more devices, with SPLIT_WEIGHTS_OVER_DATA, or a smaller model"
        if phases["the gradient step"] > room:
            return f"doesn't fit: {self.recipe.workload.memory_advice(self.family)}"
        if phases["selection"] > room:
            return "doesn't fit: lower SCORER_MEMORY_MB"
        return "doesn't fit: lower MICROBATCH_SIZE, or set INFER_EVAL_PERIOD = 0"

    def _program_line(self, kind: str, title: str) -> str:
        """Of the program that serves a prompt of the usual length, or else of the longest."""
        usual = ((self.recipe.rules.k_min + self.recipe.rules.k_max) / 2 + 1) * self.example_tokens
        of_kind = sorted((one for one in self.rehearsal.programs if one.kind == kind), key=lambda one: one.length)
        one = next((one for one in of_kind if one.length >= usual), of_kind[-1])
        text = (
            f"  {f'{title}, at {one.length:,} tokens':<34}{(one.bytes_moved or 0) / one.tokens / 1e6:6.1f} MB a token"
        )
        if floors := one.floors(self.device):
            times = ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in floors.items())
            text += f"; {one.binds(self.device)} binds ({times})"
        return text

    def describe(self) -> str:
        recipe, device, rehearsal, memory = self.recipe, self.device, self.rehearsal, self.rehearsal.memory
        count, updates = len(rehearsal.compiler.devices), min(recipe.train_steps, PAPER_UPDATES)
        seconds = self.selection_seconds + self.step_seconds
        sizes = {"weights and optimiser" + ", split" * memory.split: memory.state}
        sizes |= {f"in all, during {phase}": size for phase, size in memory.phases.items()}
        lines = [
            f"An estimate, not a measurement, for {self.family.parameter_count / 1e6:,.0f} million parameters in "
            f"{self.family.config.dtype} on {count} x {device.name}, under the {rehearsal.engine} engine.",
            f"It was compiled by {rehearsal.compiler.describe()}."
            + " Install the `cuda` extra for the real one." * (rehearsal.compiler.stands_in and bool(device.card)),
            "",
            f"Memory on each device, of {device.memory / 1e9:.1f} GB, with prompts of up to "
            f"{recipe.rules.max_prompt_tokens:,} tokens",
            *(f"  {what:<34}{size / 1e9:6.1f} GB" for what, size in sizes.items()),
            f"  {'peak':<34}{memory.peak / 1e9:6.1f} GB, which {self._verdict()}",
            f"  {'the scorer takes':<34}  {rehearsal.scoring}",
        ]
        if rehearsal.compiler.name != "cpu":
            which = f"{'all' if rehearsal.complete else 'the largest'} {len(rehearsal.programs)}"
            lines += ["", "Programs", f"  {f'compiling {which}':<34}{self.compile_seconds:6.0f} s of a processor"]
        if rehearsal.compiler.name == "cuda":
            lines += [self._program_line("score", "the scorer moves"), self._program_line("step", "the step moves")]
        lines += [
            "",
            f"Time, for examples of {self.example_tokens:.0f} tokens, at {device.describe_rates()}. It leaves out "
            f"compiling, validating, saving and traffic between {'hosts' if device.measured else 'devices'}",
            f"  {'an update':<34}{seconds:6.1f} s, of which selection {self.selection_seconds:.1f}",
            f"  {f'{updates:,} updates':<34}  {datetime.timedelta(seconds=round(seconds * updates, -1))}",
        ]
        return "\n".join(lines)

    def _record(self, program: Compiled, file_name: str) -> Json:
        figures = {name: value for name, value in vars(program).items() if name not in ("lower", "text")}
        return {
            **figures,
            "floor_seconds": program.floors(self.device),
            "binds": program.binds(self.device),
            "hlo": file_name,
        }

    def write(self, folder: Path) -> None:
        """`plan.json`, and beside it each compiled program's text."""
        rehearsal, records = self.rehearsal, []
        for name in earlier_programs(folder):
            (folder / name).unlink(missing_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        for number, program in enumerate(rehearsal.programs):
            name = f"{number:03}_{program.kind}{f'_{program.length}' if program.length else ''}.hlo"
            write_whole(folder / name, program.text.encode())
            records.append(self._record(program, name))
        plan = {
            "device": self.device.name,
            "devices": len(rehearsal.compiler.devices),
            "compiler": rehearsal.compiler.name,
            "engine": rehearsal.engine,
            "parameters": self.family.parameter_count,
            "fits": self.fits,
            "device_bytes": int(self.device.memory),
            "peak_bytes": rehearsal.memory.peak,
            "memory": dataclasses.asdict(rehearsal.memory),
            "selection_seconds": self.selection_seconds,
            "step_seconds": self.step_seconds,
            "compile_seconds": self.compile_seconds,
            "complete": rehearsal.complete,
            "programs": records,
        }
        write_whole(folder / PLAN_FILE, json.dumps(plan, indent=2).encode())


def earlier_programs(folder: Path) -> list[str]:
    """The files of the plan that is in the folder. A plan replaces an earlier one, and nothing else."""
    if folder.is_file():
        raise CoatError(f"{folder} is a file. Name a folder with --out.")
    if not (file := folder / PLAN_FILE).exists():
        return []
    if "programs" not in (plan := json_object(file.read_bytes(), file)):
        raise CoatError(f"{file} isn't a plan of `coat plan`. Name another folder with --out.")
    return [Path(record["hlo"]).name for record in plan["programs"]]


def make_plan(
    recipe: Recipe,
    device: str = HERE,
    devices: int | None = None,
    example_tokens: float | None = None,
    *,
    selftest: StrPath | None = None,
    largest_only: bool = False,
    on_progress: OnProgress = ignore_progress,
) -> Plan:
    """Compiles the recipe's programs without running them, under T5X if it is importable. No weights are downloaded.

    The file of a `selftest` takes the place of `device`, with that machine's devices and measured rates.
    `largest_only` is quicker: it compiles only the programs that set the memory.
    """
    kind = measured_device(selftest) if selftest else find_device(device)
    count = devices or (kind.per_host if selftest or device == HERE else 1)
    untrained = _family(recipe)
    recipe = recipe.for_model(untrained).for_rows([False])
    workload = recipe.workload
    family = workload.for_training(untrained, kind.platform)
    tokens = example_tokens or _example_tokens(recipe)
    rehearsal = rehearse(
        workload,
        recipe.optimizer,
        family,
        kind,
        count,
        under_t5x=has_t5x(),
        answers=recipe.infer_eval_period > 0,
        largest_only=largest_only,
        on_progress=on_progress,
    )
    return Plan(recipe, family, kind, tokens, rehearsal, *update_seconds(workload, family, kind.rates, count, tokens))
