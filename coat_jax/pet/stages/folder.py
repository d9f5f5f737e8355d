"""The files of a PET run: what it is, each finished model's scores, the kept weights and the results."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coat_jax.errors import CoatError
from coat_jax.pet.settings import make_settings
from coat_jax.storage.arrays import read_arrays, write_arrays
from coat_jax.storage.formats import Format, Journal, changed_settings
from coat_jax.storage.identity import Identity, record
from coat_jax.storage.migrations import matches
from coat_jax.storage.outputs import Folder

# That of every JSON file but the manifest, and of the notes in a saved model's config.
OUTPUT_FORMAT = Format()
MANIFEST, RESULTS, REPORT = "pet.json", "results.json", "report.html"
PREDICTIONS, UNLABELED = "predictions.jsonl", "unlabeled.jsonl"
CLASSIFIER, PRETRAINED, ENSEMBLE = "classifier", "pretrained", "ensemble.json"
TUNED_EMBEDDER = "models/embedder"
SNAPSHOT, PROBE, FAMILIAR, TASK = "snapshot.npz", "probe.npz", "familiar.npz", "task.yaml"
# An estimator's labels, which may be numbers.
CLASSES = "classes.json"
# What the stages that weigh the patterns are called. They take seconds, so they alone don't bind a folder.
WEIGHING = "weight"
# Settings that a resumed run may change.
_FREE = ("batch_tokens", "allow_unknown")

Scores = dict[str, np.ndarray]


def _differences(old: Mapping[str, Any], settings: Mapping[str, Any], inputs: Mapping[str, Identity]) -> list[str]:
    changed = changed_settings(old["settings"], settings, make_settings("paper").model_dump(mode="json"))
    worded = [f"{name} was {then}, not {now}" for name, (then, now) in changed.items() if name not in _FREE]
    return worded or [
        f"the {name} changed" for name, one in inputs.items() if not matches(one, old["inputs"].get(name))
    ]


class PetFolder(Folder):
    holds, manifest, format = "a PET run", MANIFEST, Format((dict,))  # Version 1 differs in its keys alone.

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        OUTPUT_FORMAT.write(self.path / name, content)

    def write_lines(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        Journal(self.path / name).rewrite(rows)

    @contextlib.contextmanager
    def opened(self, described: Mapping[str, Any], inputs: Mapping[str, Identity]) -> Iterator[None]:
        """Starts the run that is described, or resumes it. No other process can write meanwhile."""
        with self.locked("running PET in"):
            earlier = self.read_manifest() if self.exists() else {}
            has_work = any(not file.name.startswith(WEIGHING) for file in Path(self.path).rglob("*.npz"))
            if earlier and has_work and (changes := _differences(earlier, described["settings"], inputs)):
                raise CoatError(
                    f"{self.path} holds another run: {'; '.join(changes)}. Name a new folder; with --reuse {self.path} "
                    "it takes over the models that the two runs share."
                )
            self.write_manifest({**described, "inputs": record(inputs)})
            (self.path / "scores").mkdir(exist_ok=True)
            yield

    def finished(self, name: str, identity: Identity, weights: str | None) -> Scores | None:
        """A model's scores, if it was finished under this `identity` and its `weights` folder, if wanted, is there."""
        has_weights = not weights or (self.path / weights).is_dir()
        return read_arrays(self.path / "scores" / f"{name}.npz", identity) if has_weights else None

    def finish(self, name: str, identity: Identity, scores: Scores) -> None:
        write_arrays(self.path / "scores" / f"{name}.npz", identity, scores)

    def clear_weights(self, weights: str) -> Path:
        """Makes way for a model that was never finished, which a kill may have left in part."""
        if (self.path / weights).exists():
            shutil.rmtree(self.path / weights)
        return Path(self.path / weights)
