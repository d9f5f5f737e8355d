"""A model's tokenizer as a SeqIO vocabulary, so that SeqIO gives a prompt the ids that training and scoring do."""

import functools
import os
from collections.abc import Callable, Iterable

import numpy as np
import seqio
import tensorflow as tf

from coat_jax.data.limits import PAPER_MODEL
from coat_jax.errors import CoatError
from coat_jax.models.loading import ModelFiles, open_model


def encode_tf(encode: Callable[[str], list[int]], text: tf.Tensor) -> tf.Tensor:
    ids = tf.numpy_function(lambda one: np.array(encode(one.decode()), np.int32), [text], tf.int32, stateful=False)
    return tf.ensure_shape(ids, [None])


class ModelVocabulary(seqio.Vocabulary):
    """The vocabulary of any model that `coat` takes, opened when first used. By default `COAT_MODEL`'s, or mT5's."""

    def __init__(self, model: str | os.PathLike[str] | ModelFiles | None = None) -> None:
        super().__init__()
        self.use(model)

    def use(self, model: str | os.PathLike[str] | ModelFiles | None) -> None:
        self._model = model
        self.__dict__.pop("files", None)

    @functools.cached_property
    def files(self) -> ModelFiles:
        if isinstance(self._model, ModelFiles):
            return self._model
        return open_model(self._model or os.environ.get("COAT_MODEL") or PAPER_MODEL)

    @property
    def bos_id(self) -> None:
        return None

    @property
    def eos_id(self) -> int:
        if not self.files.tokenizer.target_end:
            raise CoatError(
                f"{self.files.name} reads no end token after a prompt or a target. In place of SeqIO's `tokenize` and "
                "`append_eos`, give the Task `coat_jax.tasks.TOKENISE`."
            )
        return self.files.tokenizer.target_end[-1]

    @property
    def unk_id(self) -> int | None:
        return self.files.tokenizer.unknown

    @property
    def _base_vocab_size(self) -> int:
        return self.files.tokenizer.size

    def _encode(self, s: str | bytes) -> list[int]:
        return self.files.tokenizer.encode(s.decode() if isinstance(s, bytes) else s)

    def _decode(self, ids: Iterable[int]) -> str:
        return self.files.tokenizer.decode(ids)

    # SeqIO's own `decode` would hide sentinels as unknown tokens.
    decode = _decode

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        # Opened outside the graph, where an error keeps its message.
        return encode_tf(self.files.tokenizer.encode, s)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        def decode(ids: np.ndarray) -> np.ndarray:
            rows = [self._decode(row).encode() for row in ids.reshape(-1, ids.shape[-1])]
            return np.array(rows, object).reshape(ids.shape[:-1])

        return tf.ensure_shape(tf.numpy_function(decode, [ids], tf.string, stateful=False), ids.shape[:-1])


# The vocabulary of every Task that this package registers.
VOCABULARY = ModelVocabulary()


def use_model(model: str | os.PathLike[str] | ModelFiles | None) -> None:
    """Makes the registered Tasks use this model's tokenizer and prompt format."""
    VOCABULARY.use(model)
