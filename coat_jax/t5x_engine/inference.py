"""What `t5x.train` and `t5x.eval` both need to run SeqIO's evaluator."""

import functools
from collections.abc import Callable
from typing import Any

import gin
import jax
import seqio
from t5x import utils

from coat_jax import tasks
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.sources import TASK_SUFFIXES
from coat_jax.t5x_engine.messages import plain_errors
from coat_jax.training.gin_files import Macros

# The arguments of T5X's programs that a user may bind, and those that our wiring binds to a plain value.
_OPEN = {"actions", "concurrent_metrics", "gc_period", "run_eval_before_training", "summarize_config_fn"}
_PLAIN = {"stats_period": 1, "train_eval_dataset_cfg": None, "eval_steps": 0}


def _has_effect(configurable: str, argument: str, value: Any) -> bool:
    if configurable.startswith(("__main__.", "t5x.train.", "t5x.eval.")):
        is_wired = str(getattr(value, "name", "")).endswith("_arguments.argument")
        return is_wired or argument in _OPEN or (argument, value) in _PLAIN.items()
    return not configurable.startswith("t5x.") or configurable.endswith("Action")


def parsed_macros() -> Macros:
    """The macros of the gin files and flags that T5X was started with."""
    macros = Macros(under_t5x=True)
    macros.read(gin.config_str(), "The gin configuration")
    for (configurable, argument), value in macros.bindings.items():
        if not _has_effect(configurable, argument, value):
            raise CoatError(
                f"The binding of {configurable.removeprefix('__main__.')}.{argument} has no effect here, as the "
                "recipe's macros decide that (docs/reference/settings.md). Remove it, or use gin/stock_t5x.gin."
            )
    return macros


def dataset_config(name: str, split: str, rows: int) -> Any:
    """A registered Task or Mixture, or a task file, with prompts that are never trimmed."""
    if name.endswith(TASK_SUFFIXES):
        name = f"{tasks.register_task_file(name).name}_few_shot"
    scored = [task for task in seqio.TaskRegistry.names() if seqio.TaskRegistry.get(task).metric_objs]
    known = [*scored, *seqio.MixtureRegistry.names()]
    if name not in known:
        raise CoatError(f"{name} isn't a registered task with metrics.{did_you_mean(f'{name}_few_shot', known)}")
    return utils.DatasetConfig(name, None, split, rows, shuffle=False, seed=0)


def evaluator(examples: int | None) -> Callable[..., seqio.Evaluator]:
    loggers = (seqio.PyLoggingLogger, seqio.TensorBoardLogger, seqio.JSONLogger) if jax.process_index() == 0 else ()
    return plain_errors()(functools.partial(seqio.Evaluator, num_examples=examples, logger_cls=loggers))
