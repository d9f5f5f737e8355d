"""A recipe's data: its sources with their rates, and the episodes that are trained and validated on."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from coat_jax.data.copies import copy_key, text_hash
from coat_jax.data.example import Source, is_collection, is_labelled
from coat_jax.data.holdout import VALIDATION_SHARE, ClassHoldout, ConceptHoldout, PassageHoldout, WithoutCopies
from coat_jax.data.prompt import PromptFormat
from coat_jax.data.store import TokenStore, open_store
from coat_jax.errors import CoatError
from coat_jax.selection.episode import EpisodeSet
from coat_jax.selection.mixtures import Mixture, episodes_of, source_seed
from coat_jax.selection.rules import LabelRules
from coat_jax.sources import fetch_missing, members_of, open_source, under_first_defaults
from coat_jax.storage.identity import json_key
from coat_jax.text.tokenizer import Tokenizer
from coat_jax.training.recipe import Recipe

logger = logging.getLogger(__name__)

_SPLITS = ("train", "validation")


@dataclasses.dataclass(frozen=True)
class RatedSource:
    """A source with a `train` and a `validation` split, and its share of the episodes."""

    name: str
    source: Source
    share: float


def _with_validation(name: str, recipe: Recipe, first_defaults: bool) -> Source:
    # Clusters come from the starting model, never from the weights being trained, so a resumed run finds the same.
    encoder = recipe.initial_checkpoint_path or recipe.pretrained_model
    fetch_missing(name, recipe.data_dir, ["train"] if recipe.data.validation_file else _SPLITS)
    source = open_source(name, recipe.data_dir, recipe.data, recipe.mixture_or_task_module, encoder)
    source = under_first_defaults(source) if first_defaults else source
    # Naming the files finds a missing one before a model is downloaded.
    source.describe("train")
    if recipe.held_out_concepts and is_labelled(source):
        classes = ClassHoldout(source, recipe.held_out_concepts, recipe.random_seed)
        if classes.held_out:
            return classes
        logger.warning("%s has under four classes, so it is validated on other rows of those trained on.", name)
    if is_collection(source) and "validation" not in source.splits:
        # Unless a share is given, every seed is validated on the same tasks.
        share, seed = (
            (recipe.held_out_concepts, recipe.random_seed) if recipe.held_out_concepts else (VALIDATION_SHARE, 0)
        )
        if (tasks := ClassHoldout(source, share, seed)).held_out:
            return tasks
        logger.warning("%s has under four tasks, so it is validated on other rows of those trained on.", name)
    if "validation" in source.splits:
        source.describe("validation")
    else:
        if others := [split for split in source.splits if split != "train"]:
            logger.warning("No split is called validation, so a tenth of train is held out; %s goes unused.", others[0])
        source = PassageHoldout(source, text_hash if first_defaults else copy_key)
    if recipe.held_out_concepts and not is_labelled(source):
        return ConceptHoldout(source, recipe.held_out_concepts, recipe.random_seed)
    return source


def shares_of(recipe: Recipe) -> dict[str, float]:
    """Each source's share of the episodes. A SeqIO Mixture's rate is shared among its Tasks by their own rates."""
    shares: dict[str, float] = {}
    rates = recipe.rates or [1.0] * len(recipe.data_names)
    for name, rate in zip(recipe.data_names, rates, strict=True):
        for member, share in members_of(name, recipe.mixture_or_task_module).items():
            shares[member] = shares.get(member, 0.0) + share * rate / sum(rates)
    return shares


def training_sources(recipe: Recipe, first_defaults: bool = False) -> list[RatedSource]:
    """A built-in task's missing files are fetched here, and any other missing file is refused."""
    shares = shares_of(recipe)
    if len(shares) > 1 and recipe.data.validation_file:
        raise CoatError(
            "One validation file can't serve several sources. Leave it out, and a tenth of each is held out, or give "
            "each source a task file with a validation split."
        )
    sources = [
        RatedSource(name, _with_validation(name, recipe, first_defaults), share) for name, share in shares.items()
    ]
    if recipe.labels != LabelRules() and not any(is_labelled(one.source) for one in sources):
        raise CoatError("LABEL_SHARES and the like are for labelled rows. Say that these are: --concept label-mapping.")
    return sources


class TrainingData:
    """The sources' stores under one tokenizer. Validation has no copy of a row that any source trains on."""

    def __init__(
        self,
        sources: Sequence[RatedSource],
        recipe: Recipe,
        tokenizer: Tokenizer,
        prompt_format: PromptFormat,
        first_defaults: bool = False,
    ) -> None:
        self.sources, self._recipe = sources, recipe
        self._open = functools.partial(
            open_store,
            tokenizer=tokenizer,
            prompt_format=prompt_format,
            allow_unknown=recipe.allow_unknown,
            first_defaults=first_defaults,
        )
        self._stores = {split: [self._open(one.source, split) for one in sources] for split in _SPLITS}
        self.validation_copies = 0
        if not first_defaults:
            self._leave_copies_out()

    def _leave_copies_out(self) -> None:
        trained_N = np.concatenate([store.input_hashes for store in self._stores["train"]])
        for number, store in enumerate(self._stores["validation"]):
            copies_C = store.input_hashes[np.isin(store.input_hashes, trained_N)]
            if len(copies_C) == len(store):
                raise CoatError(
                    f"All {len(store)} rows of {store.description} are also training rows, so they can't show what "
                    "was learnt. Validate on other rows: without a validation file, a tenth is held out."
                )
            if len(copies_C):
                message = "%s: %d of %d rows are left out of validation, as they are also training rows."
                logger.warning(message, store.description, len(copies_C), len(store))
                others = WithoutCopies(self.sources[number].source, frozenset(copies_C.tolist()))
                self._stores["validation"][number] = self._open(others, "validation")
                self.validation_copies += len(copies_C)

    def _digest(self, stores: Sequence[TokenStore]) -> str:
        if len(stores) == 1:
            return stores[0].digest
        return json_key([[store.digest, one.share] for store, one in zip(stores, self.sources, strict=True)])

    @property
    def digests(self) -> dict[str, str]:
        """For each split, a key that changes with any source's rows and with its share."""
        return {split: self._digest(stores) for split, stores in self._stores.items()}

    def change_since(self, earlier: Mapping[str, str]) -> str | None:
        """Names what is no longer as those digests had it."""
        changed = [split for split, digest in self.digests.items() if digest != earlier[split]]
        if not changed:
            return None
        names = [one.source.describe(changed[0]) for one in self.sources]
        return names[0] if len(names) == 1 else f"the order, a rate or a row of {', '.join(names)}"

    @property
    def held_out_concepts(self) -> list[str]:
        views = [one.source for one in self.sources if isinstance(one.source, ConceptHoldout | ClassHoldout)]
        return sorted({concept for view in views for concept in view.held_out})

    def _mixed(self, parts: Sequence[EpisodeSet]) -> EpisodeSet:
        names, shares = [one.name for one in self.sources], [one.share for one in self.sources]
        episodes = parts[0] if len(parts) == 1 else Mixture(names, parts, shares)
        logger.info("%s", episodes.summary())
        return episodes

    def episodes(self) -> EpisodeSet:
        recipe = self._recipe
        seeds = [source_seed(recipe.random_seed, number) for number in range(len(self.sources))]
        return self._mixed(
            [
                episodes_of(one.source, store, recipe.rules, recipe.labels, seed)
                for one, store, seed in zip(self.sources, self._stores["train"], seeds, strict=True)
            ]
        )

    def validation_episodes(self) -> EpisodeSet:
        """Seed 0 and `info` give every strategy and seed the same prompts.

        Demonstrations come from the training split, so only trained concepts are validated. Held-out classes and
        tasks have no rows there, and are each other's demonstrations.
        """
        rules, parts = dataclasses.replace(self._recipe.rules, strategy="info"), list[EpisodeSet]()
        for one, train, held_out in zip(self.sources, self._stores["train"], self._stores["validation"], strict=True):
            has_new_tasks = is_collection(one.source) and not {*held_out.concept_names} <= {*train.concept_names}
            pool = None if isinstance(one.source, ClassHoldout) or has_new_tasks else train
            seed = source_seed(0, len(parts))
            parts.append(episodes_of(one.source, held_out, rules, self._recipe.labels, seed, pool))
        return self._mixed(parts)
