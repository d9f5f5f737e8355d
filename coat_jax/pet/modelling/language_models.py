"""A model as PET runs it: one that fills gaps, or the classifier made from one."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from coat_jax.devices.layout import MeshLayout
from coat_jax.models.cloze import CLASS_HEAD, ClozeFamily, Query, SlotBatch
from coat_jax.models.export import write_model
from coat_jax.models.families import CLOZE_FAMILIES
from coat_jax.models.loading import Model, ModelFiles, find_model
from coat_jax.storage.files import DRAFT, StrPath
from coat_jax.text.tokenizer import ClozeTokenizer


@dataclasses.dataclass(frozen=True)
class LanguageModel(Model[ClozeFamily]):
    """`batch_tokens` bounds the tokens on each device at once."""

    tokenizer: ClozeTokenizer
    batch_tokens: int

    @property
    def layout(self) -> MeshLayout:
        """All of this host's devices have the weights, and a share of each batch's rows."""
        return MeshLayout.data_parallel(tuple(jax.local_devices()))

    def batches(self, queries: Sequence[Query]) -> Iterator[SlotBatch]:
        return self.family.batches(queries, self.batch_tokens * self.layout.shards)

    def on_device(self) -> Self:
        return dataclasses.replace(self, params=self.layout.replicate(self.params))

    def as_classifier(self, labels: int, rng: np.random.Generator) -> Self:
        """The same model with a new, random head in place of the one that predicts words."""
        family, params = self.family.as_classifier(self.params, labels, rng)
        return dataclasses.replace(self, family=family, params=params)


@dataclasses.dataclass(frozen=True)
class LanguageModelFiles(ModelFiles[ClozeFamily]):
    tokenizer: ClozeTokenizer

    def load(self, dtype: str = "auto", batch_tokens: int | None = None) -> LanguageModel:
        model, platform = super().load(), jax.default_backend()
        family, batch_tokens = (
            model.family.for_cloze(platform, dtype).reading(self.tokenizer),
            batch_tokens or (2048 if platform == "cpu" else 8192),
        )
        return LanguageModel(family, model.params, self.tokenizer, self.prompt_format, batch_tokens)


def open_language_model(name: StrPath, tokenizer: str | None = None) -> LanguageModelFiles:
    return LanguageModelFiles(**vars(find_model(name, tokenizer, CLOZE_FAMILIES)))


def save_language_model(
    model: LanguageModel,
    folder: Path,
    *,
    labels: Sequence[str] = (),
    max_length: int | None = None,
    notes: Mapping[str, Any] | None = None,
) -> None:
    """Writes a new folder that Transformers loads, whole or not at all. A classifier needs its `labels`."""
    draft, notes = folder.with_name(folder.name + DRAFT), dict(notes or {})
    if CLASS_HEAD in model.params:
        notes |= {"id2label": dict(enumerate(labels)), "label2id": {name: i for i, name in enumerate(labels)}}
    write_model(model, draft, notes, max_length)
    draft.rename(folder)
