"""Imported into a training process as its task module, this makes the fault that `FAULT` names happen there."""

import os
import signal

import jax

from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.run import Run

KIND, _, _step = os.environ["FAULT"].partition(":")


def _around(owner, method, *, before=None, after=None):
    original = getattr(owner, method)

    def wrapped(self, *arguments):
        if before:
            before(self)
        result = original(self, *arguments)
        if after:
            after(self)
        return result

    setattr(owner, method, wrapped)


def _send(number):
    def send(run):
        if run._engine.step == int(_step) and jax.process_index() == jax.process_count() - 1:
            os.kill(os.getpid(), number)

    return send


def _freeze(run):
    frozen = jax.tree.map(jax.numpy.copy, run._weights())
    run._weights = lambda: frozen


def _kill_before_pruning(folder):
    if folder.steps()[-1] == int(_step):
        os.kill(os.getpid(), signal.SIGKILL)


if KIND == "kill_after_save":
    _around(RunFolder, "prune_checkpoints", before=_kill_before_pruning)
else:
    method, hooks = {
        "kill_before_validation": ("_validate", {"before": _send(signal.SIGKILL)}),
        "kill_before_save": ("_save", {"before": _send(signal.SIGKILL)}),
        "terminate": ("_log_probs", {"after": _send(signal.SIGTERM)}),
        "frozen_scorer": ("start", {"after": _freeze}),
    }[KIND]
    _around(Run, method, **hooks)
