"""What happens in one update, whichever engine holds the weights: select, step, log, validate, save, stop."""

import dataclasses
import functools
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import jax
import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError, TrainingDiverged, out_of_memory_advice
from coat_jax.inference.scoring import Scorer
from coat_jax.models.family import Request
from coat_jax.models.lora import trained
from coat_jax.models.tensors import checksum
from coat_jax.models.working import WorkingCopy
from coat_jax.selection import picking
from coat_jax.selection.picking import audit, gain_kept
from coat_jax.storage.run_folder import CHECKSUMS, METRICS, PROMPTS, VALIDATION, best_step, out_of_patience
from coat_jax.training import validation
from coat_jax.training.job import Job
from coat_jax.training.objective import microbatches
from coat_jax.training.optimizer import learning_rate
from coat_jax.training.recipe import Recipe
from coat_jax.training.step import STATE_TOO_LARGE, Learner, StopRequests, take_step
from coat_jax.training.trackers import WriteScalars

logger = logging.getLogger(__name__)

_PROMPTS_KEPT = 8
_AUDITS_POOLED = 20


class Engine(Learner, Protocol):
    """A learner that also keeps checkpoints."""

    @property
    def optimizer_state(self) -> Any: ...

    @property
    def step(self) -> int:
        """The number of updates made."""

    def save(self) -> None:
        """Returns once `checkpoint_{step}` is whole."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """How a run ended. `validation` maps steps to losses, with the untrained model's at step 0."""

    model_dir: str
    step: int
    best_step: int
    stopped_early: bool
    validation: dict[int, float]

    @classmethod
    def at(cls, step: int, recipe: Recipe, validations: Sequence[Mapping[str, Any]]) -> Self:
        early = out_of_patience(validations, recipe.patience) and step < recipe.train_steps
        losses = {row["step"]: row["loss"] for row in validations}
        return cls(recipe.model_dir, step, best_step(validations) or step, early, losses)

    def describe(self) -> str:
        ending = "Stopped early, as validation no longer improved," if self.stopped_early else "Finished"
        before, best = self.validation.get(0), self.validation.get(self.best_step)
        text = f"{ending} after {self.step} updates. The best model is that of update {self.best_step}"
        if before is None or best is None:
            return f"{text}."
        worse = " Training didn't lower it: try another learning rate, or more updates." if best >= before else ""
        return f"{text}: validation loss {best:.4f}, from {before:.4f} before training.{worse}"


class Run:
    """A run at the engine's step. Every host makes the same calls; the first one writes the logs.

    A step's logs and validation are written before its checkpoint, and resuming drops whatever is later than the
    checkpoint. So a kill at any moment neither skips nor repeats a line, and early stopping needs no state of its own.
    """

    def __init__(self, job: Job, engine: Engine, stop: StopRequests, writers: Sequence[WriteScalars]) -> None:
        self._writers = writers
        self._job, self._recipe, self._engine, self._stop = job, job.recipe, engine, stop
        self._workload = job.recipe.workload
        self._copy = WorkingCopy(engine.layout, job.family.config.execution)
        self._scorer = Scorer(job.family, self._copy.scoring_layout, self._workload.scorer_memory_mb)
        job.batches.step, job.batches.log_probs = engine.step, self._log_probs
        self._writes = jax.process_index() == 0
        self._saved_step = engine.step
        self.validations = [row for row in job.folder.log(VALIDATION).rows() if row["step"] <= engine.step]
        if engine.step == 0:  # Without a checkpoint, the logs may be those of other settings.
            self.validations = []
        self._audits = [
            row for row in job.folder.log(METRICS).rows() if "audit_gain" in row and row["step"] <= engine.step
        ]

    def start(self) -> None:
        step, rules = self._engine.step, self._recipe.rules
        # A budget too small for the longest prompt allowed must fail now, not hours from now.
        self._scorer.of_family.check_fits(rules.max_prompt_tokens, rules.max_target_tokens)
        if step:
            self._job.folder.verify(step, self._job.folder.checkpoint(step), **self._checksums())
        if self._writes:
            self._job.folder.rewind_logs(step or -1)
        if step and not self.finished:
            logger.info("Resuming at update %d.", step)
        left_out = self._job.episodes.left_out
        self._write_scalars(step, {f"left_out/{reason}": count for reason, count in left_out.items()})
        self._close_step()

    @property
    def stopped_early(self) -> bool:
        return out_of_patience(self.validations, self._recipe.patience)

    @property
    def finished(self) -> bool:
        return self._engine.step >= self._recipe.train_steps or self.stopped_early

    def outcome(self) -> Outcome:
        return Outcome.at(self._engine.step, self._recipe, self.validations)

    def advance(self, batches: Iterator[Sequence[picking.Picks]]) -> dict[str, Any]:
        """Trains on the next of the job's batches. Gives its line of `metrics.jsonl`, and any validation's figures."""
        try:
            row = self._update(batches)
            self._close_step()
        except TrainingDiverged as error:
            kept = (
                f"The checkpoint of update {self._saved_step} is intact." if self._saved_step else "Nothing was saved."
            )
            raise TrainingDiverged(
                f"Training diverged after update {self._engine.step}. {error} {kept} Try a lower learning rate."
            ) from error
        if self.validations and self.validations[-1]["step"] == row["step"]:
            return row | validation.as_scalars(self.validations[-1])
        return row

    def _weights(self) -> Params:
        with out_of_memory_advice("casting the weights", STATE_TOO_LARGE):
            return self._copy.for_inference(self._engine.params)

    def _log_probs(self, requests: Sequence[Request]) -> Iterator[np.ndarray]:
        self._stop_if_asked()
        return self._scorer.as_made(self._weights(), requests)

    def _judge(self, all_picks: Sequence[picking.Picks]) -> dict[str, float]:
        """Tells whether selection is working. What `info` would have shown costs one more prompt a sample."""
        workload = self._workload
        info = picking.Likelihoods(self._log_probs)([(one.episode, one.episode.unpicked()) for one in all_picks])
        figures = {
            "likelihood": float(np.mean(picking.final_likelihoods(all_picks, self._log_probs))),
            "info_likelihood": float(np.mean(info)),
        }
        if not workload.rules.is_exact and workload.audit_period and self._engine.step % workload.audit_period == 0:
            count = workload.audit_episodes
            self._audits.append(audit(all_picks[:count], info[:count], self._log_probs))
            figures |= self._audits[-1]
            if (kept := gain_kept(self._audits[-_AUDITS_POOLED:])) is not None:
                figures["gain_kept"] = kept
                logger.info("The fast picks kept %.0f%% of exact selection's gain in the latest audits.", 100 * kept)
        return figures

    def _update(self, batches: Iterator[Sequence[picking.Picks]]) -> dict[str, Any]:
        recipe, engine, done = self._recipe, self._engine, self._engine.step
        started = time.perf_counter()
        all_picks = next(batches)
        selection = {"k": float(np.mean([len(picks.demonstrations) for picks in all_picks]))}
        if by_model := [picks for picks in all_picks if picks.scored]:
            selection |= self._judge(by_model)
        self._stop_if_asked()

        selected = time.perf_counter()
        requests = [picks.request() for picks in all_picks]
        answers = [picks.episode.taught_answers(picks.demonstrations) for picks in all_picks]
        batching = self._workload.batching(self._job.family, engine.layout.shards)
        parts = microbatches(self._job.family, requests, batching, recipe.random_seed, done, answers)
        advice = f"To save memory, {self._workload.memory_advice(self._job.family)}. `coat plan` shows what fits."
        loss, norm = take_step(engine, parts, advice, self._copy)

        scalars = {
            "loss": loss,
            "learning_rate": float(learning_rate(recipe.optimizer, done)),
            "gradient_norm": norm,
            **selection,
            "prompt_tokens": float(np.mean([request.length for request in requests])),
            "selection_seconds": selected - started,
            "step_seconds": time.perf_counter() - selected,
        }
        row = {"step": done + 1, **scalars}
        self._append(METRICS, [row])
        self._write_scalars(done + 1, scalars)
        if done == 0 or (done + 1) % recipe.save_period == 0:
            records = [picks.record(with_candidates=True) for picks in all_picks[:_PROMPTS_KEPT]]
            self._append(PROMPTS, [{"step": done + 1, **record} for record in records])
        return row

    def _close_step(self) -> None:
        """Validates and saves if either is due and not done. Any validated step may be the best, so each is saved."""
        step = self._engine.step
        validates = step % self._recipe.eval_period == 0 or step >= self._recipe.train_steps
        if validates and not (self.validations and self.validations[-1]["step"] == step):
            self._validate()
        if validates or step % self._recipe.save_period == 0:
            self._save()

    def _validate(self) -> None:
        step = self._engine.step
        # A pass over the validation prompts is short beside the updates that it judges, so it isn't interrupted.
        row = validation.validate(self._job.validation, functools.partial(self._scorer.log_probs, self._weights()))
        self.validations.append({"step": step, **row})
        self._append(VALIDATION, self.validations[-1:])
        self._write_scalars(step, validation.as_scalars(row))
        best = " (best so far)" if best_step(self.validations) == step else ""
        logger.info("Update %d: validation %s%s", step, validation.describe(row), best)
        for name, figures in row.get("sources", {}).items():
            logger.info("  %s: %s", name, validation.describe(figures))

    def _checksums(self) -> dict[str, int]:
        engine = self._engine
        return {"weights": checksum(trained(engine.params)), "optimizer": checksum(engine.optimizer_state)}

    def _save(self) -> None:
        if self._engine.step == self._saved_step:
            return
        self._append(CHECKSUMS, [{"step": self._engine.step, **self._checksums()}])
        try:
            self._engine.save()
        except (OSError, ValueError) as error:
            raise CoatError(
                f"{self._job.folder.checkpoint(self._engine.step)} couldn't be written ({str(error).strip()[:200]}). "
                "Earlier checkpoints are intact. Free some space, or mend the access to a bucket, and the same command "
                "resumes the run."
            ) from error
        self._saved_step = self._engine.step
        if self._writes:
            self._job.folder.prune_checkpoints()

    def _stop_if_asked(self) -> None:
        self._stop.if_asked(self._save, f"Stopped after update {self._engine.step}. The same command resumes the run.")

    def _write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        for write in self._writers:
            write(step, scalars)

    def _append(self, log: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if self._writes:
            self._job.folder.log(log).append(*rows)
