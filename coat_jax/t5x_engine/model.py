"""A `Family` behind T5X's model interface."""

from collections.abc import Mapping
from typing import Any

import clu.metrics
import jax
import jax.numpy as jnp
import optax
import seqio
import tensorflow as tf
from t5x import models, optimizers

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.execution import TILE
from coat_jax.models.family import Batch, Family
from coat_jax.models.lora import trained
from coat_jax.models.working import working_params

PROMPT_MASK = "encoder_input_mask"
# The prompts on a device at once in SeqIO's evaluation, unless MICROBATCH_SIZE is set.
EVALUATED_ROWS = 4


class MaskingConverter(seqio.EncDecFeatureConverter):
    """SeqIO pads with the id 0, which is a real token of some models. So ids are one higher while it pads."""

    def __call__(self, ds: tf.data.Dataset, task_feature_lengths: Mapping[str, int]) -> tf.data.Dataset:
        def raised(example: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            return {**example, **{name: example[name] + 1 for name in self.TASK_FEATURES}}

        def lowered(row: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            tokens = {name: tf.maximum(ids - 1, 0) for name, ids in row.items() if name.endswith("_tokens")}
            return {**row, **tokens, PROMPT_MASK: tf.cast(row["encoder_input_tokens"] > 0, tf.int32)}

        return super().__call__(ds.map(raised), task_feature_lengths).map(lowered)


def _prompts(features: Mapping[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Padded to whole tiles, which a kernel needs. A batch from SeqIO's own converter has no mask."""
    tokens_BL = features["encoder_input_tokens"]
    more = (0, 0), (0, -tokens_BL.shape[1] % TILE)
    return jnp.pad(tokens_BL, more), jnp.pad(features.get(PROMPT_MASK, tokens_BL) > 0, more)


def _as_batch(features: Mapping[str, jax.Array]) -> Batch:
    return Batch(*_prompts(features), features["decoder_target_tokens"], features["decoder_loss_weights"])


class CoatModel(models.BaseModel):
    """A model with greedy decoding, whose loss is weighted by `decoder_loss_weights` alone."""

    FEATURE_CONVERTER_CLS = MaskingConverter

    def __init__(
        self,
        family: Family,
        for_inference: Family,
        max_target_tokens: int,
        optimizer: optax.GradientTransformation | None,
    ) -> None:
        super().__init__(optimizers.OptaxWrapper(optimizer) if optimizer else None)
        self._family, self._for_inference = family, for_inference
        self._max_target_tokens = max_target_tokens

    def get_initial_variables(self, rng: jax.Array, input_shapes: Any, input_types: Any = None) -> Mapping[str, Any]:
        """T5X's state holds only what is trained. The trainer adds an adapter's frozen base."""
        return {name: trained(tree) for name, tree in self._family.init(rng).items()}

    def _check_positions(self, batch: Any, target_length: int) -> None:
        """SeqIO's evaluator pads to the longest prompt."""
        length, most = batch["encoder_input_tokens"].shape[1], self._family.config.most_tokens
        if most is not None and length + target_length > most:
            raise CoatError(
                f"The Task's longest prompt has {length:,} tokens and a target up to {target_length:,}, but the model "
                f"has {most:,} positions. Shorten the prompts, or lower MAX_TARGET_TOKENS."
            )

    def _working(self, params: Params) -> Params:
        """T5X's evaluator hands over the train state's weights, so each call makes its own copy."""
        execution = self._for_inference.config.execution
        return working_params(params, execution.matrix_dtype) if execution.infers_stacked else params

    def _scores(self, params: Params, batch: Batch) -> jax.Array:
        return jnp.sum(self._for_inference.log_probs(params, batch) * batch.target_mask_BT, axis=1)

    def loss_fn(self, params: Params, batch: Any, dropout_rng: jax.Array | None) -> tuple[jax.Array, dict[str, Any]]:
        loss = -jnp.sum(self._family.log_probs(params, _as_batch(batch), dropout_rng) * batch["decoder_loss_weights"])
        return loss, {"loss": clu.metrics.Average.from_model_output(loss)}

    def score_batch(self, params: Params, batch: Any, return_intermediates: bool = False) -> jax.Array:
        self._check_positions(batch, batch["decoder_target_tokens"].shape[1])
        return self._scores(self._working(params), _as_batch(batch))

    def predict_batch_with_aux(
        self, params: Params, batch: Any, rng: jax.Array | None = None
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        self._check_positions(batch, self._max_target_tokens)
        params = self._working(params)
        # SeqIO pads targets to the longest reference, and an answer mustn't be cut to that.
        answered = self._for_inference.greedy(params, *_prompts(batch), self._max_target_tokens)
        return answered.targets_BT, {"scores": self._scores(params, answered)}
