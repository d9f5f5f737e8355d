"""The files of a training run, which both engines share. A folder may be local or in a bucket."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from etils import epath

from coat_jax.errors import CoatError
from coat_jax.storage.files import is_local, write_whole
from coat_jax.storage.formats import Journal
from coat_jax.storage.outputs import Folder

METRICS, VALIDATION, PROMPTS = "metrics.jsonl", "validation.jsonl", "prompts.jsonl"
CHECKSUMS = "checksums.jsonl"
CHECKPOINT_PREFIX = "checkpoint"
_FROZEN_BASE = "frozen_base"
_FINAL = "final_weights"
_DISCARDED = ".discarded"


def checkpoint_step(path: epath.Path) -> int | None:
    """The step in a finished checkpoint's name; None for any other name."""
    match = re.fullmatch(rf"{CHECKPOINT_PREFIX}_(\d+)", path.name)
    return int(match[1]) if match else None


def damaged(checkpoint: epath.Path, cause: object) -> CoatError:
    return CoatError(
        f"The checkpoint {checkpoint} can't be read ({str(cause).strip()[:200]}). "
        "If it is damaged, move it out of its run folder, and the run's other checkpoints will be used."
    )


def best_step(validations: Iterable[Mapping[str, Any]]) -> int | None:
    """The first step with the lowest loss. Step 0 is validated only for comparison: it isn't a trained model."""
    return min(((row["loss"], row["step"]) for row in validations if row["step"] > 0), default=(0, None))[1]


def out_of_patience(validations: Sequence[Mapping[str, Any]], patience: int) -> bool:
    best = best_step(validations)
    return best is not None and validations[-1]["step"] - best >= patience


class RunFolder(Folder):
    """`run.json`, the tokenizer, the logs and the `checkpoint_N` folders."""

    holds, manifest, may_be_in_bucket = "a training run", "run.json", True

    def is_in_the_way(self, name: str) -> bool:
        ours = METRICS, VALIDATION, PROMPTS, _FROZEN_BASE, _FINAL, "config.json"
        return name in ours or checkpoint_step(self.path / name) is not None

    @property
    def frozen_base(self) -> epath.Path:
        """Where a run with LoRA keeps a starting model that isn't a Hugging Face model already."""
        return self.path / _FROZEN_BASE

    @property
    def final(self) -> epath.Path:
        """Where a finished run that gave up its checkpoints has an export of the best one."""
        return self.path / _FINAL

    def write_tokenizer(self, files: Mapping[str, bytes]) -> None:
        folder = self.path / "tokenizer"
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_whole(folder / name, content)
        # A start that saved no checkpoint may have been from another model, whose files would change the ids.
        for left in [path for path in folder.iterdir() if path.name not in files and not path.is_dir()]:
            left.unlink()

    def tokenizer_file(self, name: str) -> epath.Path | None:
        path = self.path / "tokenizer" / name
        return path if path.exists() else None

    def checkpoint(self, step: int) -> epath.Path:
        return self.path / f"{CHECKPOINT_PREFIX}_{step}"

    def steps(self) -> list[int]:
        """The steps with a finished checkpoint."""
        if not self.path.is_dir():
            return []
        found = [(checkpoint_step(child), child) for child in self.path.iterdir()]
        # On disk a checkpoint gets its name when it is whole. Buckets can't rename, so Orbax leaves a marker there.
        markers = ("commit_success.txt", "checkpoint")
        return sorted(
            step
            for step, child in found
            if step is not None and (is_local(child) or any((child / marker).exists() for marker in markers))
        )

    def verify(self, step: int, path: epath.Path, **checksums: int) -> None:
        """Refuses what was read from the `path`, unless it has the checksums that were logged for the step."""
        saved = next((row for row in reversed(self.log(CHECKSUMS).rows()) if row["step"] == step), None)
        if saved and (changed := [name for name, value in checksums.items() if saved[name] != value]):
            cause = f"the checksum of its {changed[0]} isn't the one that was saved"
            if path == self.final:
                raise CoatError(f"{path} is damaged: {cause}. Restore it from a copy, or train again.")
            raise damaged(path, cause)

    def best_checkpoint(self) -> epath.Path:
        """The checkpoint with the lowest validation loss; the latest when none has been validated."""
        steps = self.steps()
        if not steps:
            raise CoatError(f"{self.path} has no checkpoint yet.")
        return self.checkpoint(
            best_step(row for row in self.log(VALIDATION).rows() if row["step"] in steps) or steps[-1]
        )

    def latest_weights(self) -> epath.Path | None:
        """The final weights or the latest checkpoint, if the run has saved any."""
        if not self.exists():
            return None
        if self.final.exists():
            return self.final
        return self.checkpoint(self.steps()[-1]) if self.steps() else None

    def prune_checkpoints(self) -> None:
        """Keeps the latest two, so that one may be damaged, and the best as of each of them."""
        steps, validations = self.steps(), self.log(VALIDATION).rows()
        latest = steps[-2:]
        kept = {*latest, *(best_step(row for row in validations if row["step"] <= step) for step in latest)}
        self.discard([step for step in steps if step not in kept])

    def discard(self, steps: Sequence[int]) -> None:
        for path in map(self.checkpoint, steps):
            # Renamed first, so that a kill can't leave half a checkpoint under a whole one's name.
            (path.rename(path.with_name(path.name + _DISCARDED)) if is_local(path) else path).rmtree()

    def remove_unfinished(self) -> None:
        """Removes what a kill left of a save or of a removal."""
        whole = {self.checkpoint(step).name for step in self.steps()}
        for child in list(self.path.iterdir()):
            ours = re.fullmatch(rf"{CHECKPOINT_PREFIX}_\d+({_DISCARDED}|\.orbax-checkpoint-tmp.*)?", child.name)
            if ours and child.name not in whole:
                child.rmtree()

    def last_validated_step(self) -> int:
        """A run's last update is always validated."""
        return max((row["step"] for row in self.log(VALIDATION).rows()), default=0)

    def log(self, name: str) -> Journal:
        return Journal(self.path / name)

    def rewind_logs(self, step: int) -> None:
        """Drops what was logged after `step`, which the run is about to do again."""
        for log in map(self.log, (METRICS, VALIDATION, PROMPTS, CHECKSUMS)):
            log.rewrite(row for row in log.rows() if row["step"] <= step)
