"""Training prompts under fixed weights, for any trainer."""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coat_jax.data.example import Source, is_labelled
from coat_jax.data.holdout import with_template
from coat_jax.data.limits import DEFAULT_SCORER_MEMORY_MB
from coat_jax.data.prompt import CHAT, PromptFormat, Template
from coat_jax.data.store import open_store
from coat_jax.data.word_counter import WordCounter
from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError
from coat_jax.inference.scoring import LogProbs, scorer_of
from coat_jax.models.loading import Model, ModelFiles
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.selection.batches import PickedBatches
from coat_jax.selection.episode import Episode
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.mixtures import episodes_of
from coat_jax.selection.picking import Picks
from coat_jax.selection.rules import LabelRules, Rules
from coat_jax.selection.selectors import SELECTORS
from coat_jax.settings import picked
from coat_jax.storage.files import DRAFT
from coat_jax.storage.formats import Journal
from coat_jax.storage.identity import Identity
from coat_jax.storage.migrations import version_1_key
from coat_jax.storage.outputs import claimed, has_records
from coat_jax.storage.paths import local_output
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

PROMPT_COMPLETION, MESSAGES = "prompt-completion", "messages"
_TEXTS = ("inputs", "targets", "prompt", "completion", "messages")
has_prompts = has_records(("id", "demonstrations"), (*_TEXTS, "concept", "scores", "label_kind"))


class Construction:
    """One prompt for each usable sample of a split, in the split's order. Weights are read only if they are needed.

    Labelled rows give as many prompts, but by classes drawn at random, as in training. Only a rule that scores, and
    `scores`, need a model. Without one, the limits on lengths count words. `format` is "prompt-completion"
    or "messages" for rows that TRL reads. A `template` takes the place of `prompt_format` and the source's instruction.
    """

    def __init__(
        self,
        source: Source,
        model: ModelFiles | None = None,
        rules: Rules | None = None,
        *,
        split: str = "train",
        seed: int = 0,
        limit: int | None = None,
        scores: bool = False,
        prompt_format: PromptFormat | str | None = None,
        dtype: str = "auto",
        allow_unknown: bool = False,
        scorer_memory_mb: int = DEFAULT_SCORER_MEMORY_MB,
        label_rules: LabelRules | None = None,
        template: Template | None = None,
        format: str | None = None,
    ) -> None:
        if format not in (None, PROMPT_COMPLETION, MESSAGES):
            raise CoatError(f"The format must be {PROMPT_COMPLETION} or {MESSAGES}, not {format!r}.")
        source, prompt_format = with_template(source, template), template.words if template else prompt_format
        # Messages will be trained on in the model's turns, so they are picked in those.
        if format == MESSAGES and model and model.tokenizer.has_turns:
            prompt_format = prompt_format or CHAT
        self._format = format
        rules, self._label_rules = (rules or Rules()).for_rows(is_labelled(source)), label_rules or LabelRules()
        self._always_score, self._uses_model = scores, bool(model) and (scores or rules.may_score)
        tokenizer: Tokenizer
        if model:
            tokenizer, rules = model.tokenizer, rules.within(model.family.config)
            prompt_format = prompt_format or model.prompt_format
        elif scores or (rules.may_score and rules.strategy_name in SELECTORS):
            raise CoatError(
                "Scoring demonstrations needs a model. Name one, or take the strategy info or random, without scores."
            )
        else:
            logger.info("Without a model, the limits on lengths count words.")
            tokenizer = WordCounter()
            prompt_format = None if format == MESSAGES else prompt_format
        store = open_store(
            source, split, tokenizer, PromptFormat.named(prompt_format or "paper"), allow_unknown=allow_unknown
        )
        self.episodes = episodes_of(source, store, rules, self._label_rules, seed)
        logger.info("%s", self.episodes.summary())
        self._count = len(range(self.episodes.size)[:limit])
        self._files, self._dtype, self._memory_mb = model, dtype, scorer_memory_mb
        self._source = source.fingerprint(split)

    def __len__(self) -> int:
        return self._count

    def _episode(self, number: int) -> Episode:
        episodes = self.episodes
        return episodes.draw(int(episodes.usable[number])) if isinstance(episodes, Episodes) else episodes.at(number)

    @functools.cached_property
    def _model(self) -> Model:
        assert self._files
        return self._files.load()

    @functools.cached_property
    def _log_probs(self) -> LogProbs:
        return scorer_of(self._model, self._dtype, self._memory_mb)

    def records(self, start: int = 0) -> Iterator[dict[str, Any]]:
        """The output's lines from number `start` on."""
        layout = PmapLayout()
        size = layout.shards * (2 if layout.platform == "cpu" else 16)

        log_probs = (lambda requests: self._log_probs(requests)) if self._uses_model else None
        # Batches start at the same samples whatever `start` is, so resuming changes no padding and no rounding.
        batches = PickedBatches(
            self._episode, size, log_probs, start // size, len(self), always_score=self._always_score
        )
        return map(self._record, itertools.islice(itertools.chain.from_iterable(batches), start % size, None))

    def _record(self, picks: Picks) -> dict[str, Any]:
        record, episode = picks.record(), picks.episode
        if self._format is None:
            return record
        texts: dict[str, Any] = {"messages": episode.messages(picks.demonstrations)}
        if self._format == PROMPT_COMPLETION:
            tokenizer = episode.template.encoder
            texts = {
                "prompt": tokenizer.without_start(record["inputs"]),
                "completion": tokenizer.target_text(record["targets"]),
            }
        return {"id": record["id"], **texts, **picked(record, ["demonstrations", "scores"])}

    def _identity(self) -> Identity:
        episodes = self.episodes
        rules = dataclasses.replace(episodes.rules, strategy=episodes.rules.rule_key)
        parts = {"source": self._source, "tokens": episodes.samples.digest, "rules": rules}
        parts |= {"seed": episodes.seed, "prompts": len(self)}
        parts["scorer"] = (self._model.identity(), self._dtype) if self._uses_model else None
        if not isinstance(episodes, Episodes):
            parts["labels"] = self._label_rules
        if self._format:
            parts["format"] = self._format
        return Identity("constructed prompts", parts)

    def _journal(self, path: Path) -> Journal:
        identity = self._identity()
        journal = Journal(f"{path}.{identity.key[:12]}{DRAFT}")
        if not journal.path.exists() and any(file.suffix == DRAFT for file in path.parent.iterdir()):
            first = Journal(f"{path}.{version_1_key(identity)[:12]}{DRAFT}")
            return first if first.path.exists() else journal
        return journal

    def write(
        self, out: str | os.PathLike[str], on_progress: OnProgress | None = None, *, overwrite: bool = False
    ) -> Path:
        """Writes JSONL. Lines gather in a file named after the data, rules and weights, so a rerun resumes.

        Without `overwrite`, only a file of such prompts is replaced.
        """
        path, report = local_output(out, [self.episodes.samples.description]), on_progress or ignore_progress
        with claimed(path, has_prompts, overwrite) as file:
            journal = self._journal(file)
            journal.path.touch()
            if written := journal.mend():
                logger.info("Resuming after %d prompts.", written)
            report(written, len(self), "")
            for done, record in enumerate(self.records(written), written + 1):
                journal.append(record)
                report(done, len(self), "")
            journal.path.replace(file)
        return path
