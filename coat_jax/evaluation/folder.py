"""The files of an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.evaluation.results import classified_samples
from coat_jax.storage.files import replacing
from coat_jax.storage.formats import Format, Journal, Json, changed_settings, json_line, json_object
from coat_jax.storage.identity import Identity
from coat_jax.storage.migrations import edition_entry, has_first_defaults, matches
from coat_jax.storage.outputs import Folder

_RESULTS_FORMAT = Format()
_LONGEST_MANIFEST = 2**16
RESULTS, SAMPLES, ANSWERS = "results.json", "samples.jsonl", "answers.jsonl"
PREDICTIONS = "predictions.jsonl"


class EvaluationFolder(Folder):
    """`answers.jsonl` grows as answers come, under a first line that names who gave them. The rest is written last."""

    holds, manifest, format = "an evaluation", ANSWERS, Format((dict,))  # Version 1 differs in its keys alone.

    @property
    def journal(self) -> Journal:
        """A line has a `prompt` hash and its `answer`, with `cut` if that was written, or `scores` if it was ranked."""
        return Journal(self.path / ANSWERS)

    def require_ours_or_free(self) -> None:
        """A user's own file may have the manifest's name."""
        super().require_ours_or_free()
        if self.exists():
            with self.journal.path.open("rb") as file:
                if (first := file.readline(_LONGEST_MANIFEST)) and b'"format_version"' not in first:
                    raise CoatError(f"{self.journal.path} wasn't written by `coat eval`. Name a new folder.")

    def is_in_the_way(self, name: str) -> bool:
        return name in (RESULTS, SAMPLES)

    def read_manifest(self) -> Json:
        return self.format.migrated(self.journal.rows()[0], self.journal.path)

    def write_manifest(self, content: Mapping[str, Any]) -> None:
        self.journal.rewrite([self.format.stamped(content)])

    def began_under_first_defaults(self) -> bool:
        self.require_ours_or_free()
        rows = self.journal.rows()
        return len(rows) > 1 and has_first_defaults(rows[0])

    def answers(
        self, model: str, weights: Identity, settings: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> dict[str, Json]:
        """The lines of the answers so far, by their `prompt`. Refuses those of other weights or settings."""
        if self.journal.mend() < 2:
            self.write_manifest({"model": model, "weights": weights.key, **edition_entry(False), **settings})
        theirs = self.read_manifest()
        changed = list(changed_settings(theirs, settings, defaults))
        if not matches(weights, theirs.get("weights")):
            changed.insert(0, "weights")
        if changed:
            raise CoatError(
                f"{self.path} holds the answers of {theirs.get('model')}, with other {' and '.join(changed)}. "
                "Evaluate into another folder."
            )
        return {row["prompt"]: row for row in self.journal.rows() if row.keys() >= {"prompt", "answer"}}

    def write(self, results: Mapping[str, Any], samples: Sequence[Mapping[str, Any]]) -> Json:
        with replacing(self.path / RESULTS) as results_file, replacing(self.path / SAMPLES) as samples_file:
            results_file.write(_RESULTS_FORMAT.encoded(results))
            samples_file.writelines(map(json_line, samples))
            results_file.flush()
            samples_file.flush()
            # Once both drafts are on the disk, and before either counts: new samples mustn't stand beside old results.
            (self.path / RESULTS).unlink(missing_ok=True)
        return _RESULTS_FORMAT.stamped(results)

    def read(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The results and the samples of a finished evaluation, or of a classifier's run."""
        if (self.path / PREDICTIONS).exists() and (self.path / RESULTS).exists() and not self.exists():
            summary = _RESULTS_FORMAT.read(self.path / RESULTS)
            if samples := classified_samples(Journal(self.path / PREDICTIONS).rows(), summary["task"]):
                return {"name": str(self.path), "model": "", "protocol": {"seed": 0}} | summary, samples
        if not all((self.path / name).exists() for name in (RESULTS, SAMPLES)):
            if self.exists():
                raise CoatError(f"The evaluation in {self.path} isn't finished. Run its `coat eval` again to go on.")
            if (self.path / "pet.json").exists() or (self.path / PREDICTIONS).exists():
                raise CoatError(f"{self.path} has no scored test rows. Give its classifier some with --test.")
            raise CoatError(f"{self.path} isn't the folder of an evaluation: it has no {RESULTS} and {SAMPLES}.")
        results, path = _RESULTS_FORMAT.read(self.path / RESULTS), self.path / SAMPLES
        with path.open("rb") as file:
            samples = [json_object(line, f"{path}, line {n}") for n, line in enumerate(file, 1) if line.strip()]
        if not results.keys() >= {"name", "model", "protocol", "prompts"}:
            raise CoatError(f"{self.path / RESULTS} wasn't written by `coat eval`.")
        if len(samples) != results["prompts"]:
            raise CoatError(f"{path} has {len(samples)} of its {results['prompts']} lines. Run its `coat eval` again.")
        return results, samples
