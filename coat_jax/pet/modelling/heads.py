"""The ways to read a batch, and their losses. Heads share one signature, so one program scores or trains with any.

A loss is summed over a batch. A row of targets that is all zeros only pads, and costs nothing.

`tokens_CK` is a cloze's `label_tokens_CK`; a head that has no use for it gets None.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from coat_jax.devices.layout import Params
from coat_jax.models.cloze import CLASS_HEAD, Arrays, ClozeFamily
from coat_jax.models.layers import Key, dropout_rngs, log_prob_of
from coat_jax.text.tokenizer import NO_TOKEN

Head = Callable[[ClozeFamily, Params, Arrays, Any, Key], jax.Array]
Loss = Callable[[jax.Array, Any], jax.Array]
_CONTRAST_TEMPERATURE = 0.07


def one_token_scores(family: ClozeFamily, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key) -> jax.Array:
    """`[N, C]`: the raw logit of each label's word at the mask, or the mean over the tokens of its words."""
    logits_NW = family.word_logits(params, family.states(params, arrays, key), jnp.maximum(tokens_CK, 0).ravel())
    return jnp.mean(logits_NW.reshape(-1, *tokens_CK.shape), axis=2, where=tokens_CK != NO_TOKEN)


def several_token_scores(
    family: ClozeFamily, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key
) -> jax.Array:
    """`[N, C]`: the sum of the log-probabilities of each label's tokens. Spare masks are ignored."""
    log_probs_NCK = family.label_log_probs(params, arrays, jnp.maximum(tokens_CK, 0), key)
    return jnp.sum(log_probs_NCK, axis=2, where=tokens_CK != NO_TOKEN)


def verbalizer_log_probs(
    family: ClozeFamily, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key
) -> jax.Array:
    """`[S, C, K]`: the log-probability of every token of every label at each slot."""
    return vocabulary_log_probs(family, params, arrays, None, key)[:, jnp.maximum(tokens_CK, 0)]


def vocabulary_log_probs(family: ClozeFamily, params: Params, arrays: Arrays, _: None, key: Key) -> jax.Array:
    """`[S, V]`."""
    return jax.nn.log_softmax(family.word_logits(params, family.states(params, arrays, key)))


def target_log_probs(family: ClozeFamily, params: Params, arrays: Arrays, _: None, key: Key) -> jax.Array:
    """`[S]`: the log-probability of each slot's target over the whole vocabulary; 0 where a slot only pads."""
    logits_SV = family.word_logits(params, family.states(params, arrays, key))
    return jnp.where(arrays.targets_S != NO_TOKEN, log_prob_of(logits_SV, jnp.maximum(arrays.targets_S, 0)), 0)


def class_logits(family: ClozeFamily, params: Params, arrays: Arrays, _: None, key: Key) -> jax.Array:
    """`[N, C]`, from a classifier's head."""
    head = family.class_head(len(params[CLASS_HEAD]["out_proj"]["bias"]))
    states_NE = family.summaries(params, arrays, key)
    rngs = dropout_rngs(None if key is None else jax.random.fold_in(key, 2))
    return jnp.asarray(head.apply({"params": params[CLASS_HEAD]}, states_NE, rngs=rngs))


def cross_entropy(scores_NC: jax.Array, one_hot_NC: jax.Array) -> jax.Array:
    """After a softmax over the labels only."""
    return optax.softmax_cross_entropy(scores_NC, one_hot_NC).sum()


def hinge(scores_NC: jax.Array, one_hot_NC: jax.Array) -> jax.Array:
    """Asks the right label to beat each wrong one by 1."""
    right_N1 = jnp.sum(scores_NC * one_hot_NC, axis=1, keepdims=True)
    wrong_NC = one_hot_NC.sum(axis=1, keepdims=True) - one_hot_NC
    return jnp.sum(wrong_NC * jax.nn.relu(1 - right_N1 + scores_NC))


def cosine_distance(vectors_NE: jax.Array, targets_NE: jax.Array) -> jax.Array:
    """To targets of length 1."""
    cosines_N = optax.cosine_similarity(vectors_NE, targets_NE, epsilon=1e-6)
    return jnp.sum(targets_NE**2) - cosines_N.sum()


def contrast(vectors_NE: jax.Array, one_hot_NC: jax.Array) -> jax.Array:
    """Each row must pick the batch's other rows of its label out of all (Khosla et al., 2020)."""
    units_NE = vectors_NE * jax.lax.rsqrt(jnp.sum(vectors_NE**2, axis=1, keepdims=True) + 1e-12)
    others_NN = (1 - jnp.eye(len(vectors_NE))) * one_hot_NC.sum(axis=1)
    log_probs_NN = jax.nn.log_softmax(jnp.where(others_NN, units_NE @ units_NE.T / _CONTRAST_TEMPERATURE, -1e4))
    same_NN = others_NN * (one_hot_NC @ one_hot_NC.T)
    return -jnp.sum(same_NN * log_probs_NN / jnp.maximum(same_NN.sum(axis=1, keepdims=True), 1))


def language_modelling(log_probs_S: jax.Array, _: None) -> jax.Array:
    return -log_probs_S.sum()


@dataclasses.dataclass(frozen=True)
class Distillation:
    """The divergence from soft labels, which were made at the same temperature, times the temperature squared."""

    temperature: float

    def __call__(self, logits_NC: jax.Array, soft_labels_NC: jax.Array) -> jax.Array:
        log_probs_NC = jax.nn.log_softmax(logits_NC / self.temperature)
        return self.temperature**2 * optax.kl_divergence(log_probs_NC, soft_labels_NC).sum()
