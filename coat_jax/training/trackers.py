"""Sends a run's figures to Weights & Biases or MLflow. Each takes its address and project from its own variables."""

import contextlib
import importlib.util
import logging
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from coat_jax.errors import CoatError, Interrupted
from coat_jax.storage.formats import Format
from coat_jax.storage.identity import json_key
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.recipe import Recipe

logger = logging.getLogger(__name__)

# Takes an update's number and its figures.
WriteScalars = Callable[[int, Mapping[str, float]], None]
# Each tracker's id for the run, so that a resumed run goes on under it.
_IDS, _FORMAT = "trackers.json", Format()


class WandbTracker:
    def __init__(self, name: str, settings: Mapping[str, Any], run_id: str | None) -> None:
        import wandb

        self._run = wandb.init(id=run_id, name=name, config=dict(settings), resume="allow", reinit="create_new")
        # Its own step can't go back, and a killed run repeats the updates after its last checkpoint.
        self._run.define_metric("*", step_metric="update")
        self.run_id: str = self._run.id

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({"update": step, **scalars})

    def close(self, error: BaseException | None) -> None:
        self._run.finish(exit_code=1 if error else 0)


def _mlflow_name(name: str) -> str:
    """A figure's name may hold a source's path. MLflow takes few characters, 250 at most, and only a tidy path.

    >>> _mlflow_name("validation_loss/a.csv"), _mlflow_name("validation_loss/../a (1).csv")[:-7]
    ('validation_loss/a.csv', 'validation_loss/a _1_.csv')
    """
    if re.fullmatch(r"[/\w.\- ]{1,250}", name) and posixpath.normpath(name) == name:
        return name
    figure, _, source = name.partition("/")
    file = re.sub(r"[^\w.\- ]", "_", posixpath.basename(source))[:200]
    return f"{figure}/{file}-{json_key(source)[:6]}"


class MlflowTracker:
    def __init__(self, name: str, settings: Mapping[str, Any], run_id: str | None) -> None:
        import mlflow

        # Within a run of the caller's own, ours is its child.
        run = mlflow.start_run(run_id, run_name=name, nested=mlflow.active_run() is not None)
        self.run_id: str = run.info.run_id
        if not run.data.params:  # MLflow refuses another value for a parameter.
            mlflow.log_params(dict(settings))

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        import mlflow

        mlflow.log_metrics({_mlflow_name(name): value for name, value in scalars.items()}, step, run_id=self.run_id)

    def close(self, error: BaseException | None) -> None:
        import mlflow

        stopped = isinstance(error, Interrupted | KeyboardInterrupt)
        mlflow.end_run("KILLED" if stopped else "FAILED" if error else "FINISHED")


Tracker = WandbTracker | MlflowTracker
_KINDS: dict[str, type[Tracker]] = {"wandb": WandbTracker, "mlflow": MlflowTracker}


def require_installed(names: Sequence[str]) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise CoatError(f"The tracker {name} isn't installed. Install coat_jax's `{name}` extra.")


class _Guarded:
    """A tracker that fails during a run is dropped with a warning, since the run's folder has the same figures."""

    def __init__(self, name: str, tracker: Tracker) -> None:
        self._name, self._tracker, self._dropped = name, tracker, False

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        if not self._dropped:
            self._attempt(self._tracker.add, step, scalars)

    def on_exit(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._attempt(self._tracker.close, error)

    def _attempt(self, method: Callable[..., None], *arguments: Any) -> None:
        try:
            method(*arguments)
        except Exception as error:
            self._dropped = True
            logger.warning("The tracker %s failed, and gets no more figures: %s", self._name, str(error).strip()[:600])


def start_trackers(recipe: Recipe, held: contextlib.ExitStack) -> list[WriteScalars]:
    """The recipe's trackers, on the first host alone. They end when `held` does, and are told of its error."""
    if not recipe.trackers or jax.process_index():
        return []
    path, writers = RunFolder(recipe.model_dir).path / _IDS, list[WriteScalars]()
    ids = _FORMAT.read(path)["ids"] if path.exists() else {}
    for name in dict.fromkeys(recipe.trackers):
        try:
            tracker = _KINDS[name](path.parent.name, recipe.settings(), ids.get(name))
        except Exception as error:
            again = f" To begin a new run there, remove {path}." if name in ids else ""
            raise CoatError(f"The tracker {name} couldn't start: {str(error).strip()[:600]}{again}") from error
        guarded = _Guarded(name, tracker)
        held.push(guarded.on_exit)
        writers.append(guarded.add)
        ids[name] = tracker.run_id
        _FORMAT.write(path, {"ids": ids})
    return writers
