"""Sends a run's figures to Weights & Biases or MLflow. Each takes its address and project from its own variables."""

import contextlib
import importlib.util
import logging
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import jax

from coat_jax.errors import CoatError, Interrupted
from coat_jax.storage.formats import Format
from coat_jax.storage.identity import json_key
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.recipe import Recipe

logger = logging.getLogger(__name__)

# Each tracker's id for the run, so that a resumed run goes on under it.
_IDS, _FORMAT = "trackers.json", Format()


class Tracker(Protocol):
    run_id: str

    def add(self, step: int, scalars: Mapping[str, float]) -> None: ...

    def close(self, error: BaseException | None) -> None: ...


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


_KINDS: dict[str, Callable[[str, Mapping[str, Any], str | None], Tracker]] = {
    "wandb": WandbTracker,
    "mlflow": MlflowTracker,
}


def require_installed(names: Sequence[str]) -> None:
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise CoatError(f"The tracker {name} isn't installed. Install coat_jax's `{name}` extra.")


class Trackers:
    """One that fails during a run is dropped with a warning, since the run's folder has the same figures."""

    def __init__(self) -> None:
        self._open: dict[str, Tracker] = {}
        self._dropped: set[str] = set()

    def start(self, recipe: Recipe) -> None:
        path = RunFolder(recipe.model_dir).path / _IDS
        ids = _FORMAT.read(path)["ids"] if path.exists() else {}
        for name in dict.fromkeys(recipe.trackers):
            try:
                self._open[name] = _KINDS[name](path.parent.name, recipe.settings(), ids.get(name))
            except Exception as error:
                again = f" To begin a new run there, remove {path}." if name in ids else ""
                raise CoatError(f"The tracker {name} couldn't start: {str(error).strip()[:600]}{again}") from error
            ids[name] = self._open[name].run_id
            _FORMAT.write(path, {"ids": ids})

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        for name, tracker in self._open.items():
            if name not in self._dropped:
                with self._dropping(name):
                    tracker.add(step, scalars)

    def close(self, error: BaseException | None) -> None:
        for name, tracker in self._open.items():
            with self._dropping(name):
                tracker.close(error)

    @contextlib.contextmanager
    def _dropping(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._dropped.add(name)
            logger.warning("The tracker %s failed, and gets no more figures: %s", name, str(error).strip()[:600])


@contextlib.contextmanager
def tracking(recipe: Recipe) -> Iterator[Trackers]:
    """The recipe's trackers, on the first host alone."""
    trackers = Trackers()
    try:
        if recipe.trackers and jax.process_index() == 0:
            trackers.start(recipe)
        yield trackers
    except BaseException as error:
        trackers.close(error)
        raise
    trackers.close(None)
