import jax
import numpy as np
import numpy_t5
import pytest
import support
from networks import gradient_of, scored

from coat_jax.errors import CoatError
from coat_jax.models.t5.config import from_hugging_face
from coat_jax.models.t5.family import T5Family
from coat_jax.models.t5.inference import empty_cache
from coat_jax.models.t5.network import T5, apply


def test_cached_steps_equal_teacher_forcing_where_buckets_saturate(tiny):
    rng, module = np.random.default_rng(0), T5(tiny.config)
    inputs, targets = rng.integers(3, 208, (2, 20)), rng.integers(3, 208, (2, 140))
    encoded = jax.jit(lambda: apply(module, tiny.params, "encode", inputs, inputs > 0))()

    def step(cache, previous_and_position):
        logits, cache = apply(
            module,
            tiny.params,
            "decode_step",
            encoded,
            inputs > 0,
            previous_and_position[0],
            cache,
            previous_and_position[1],
        )
        return cache, logits

    previous = np.pad(targets[:, :-1], ((0, 0), (1, 0))).T
    _, stepwise = jax.lax.scan(step, empty_cache(tiny.config, tiny.params, 2, 140), (previous, np.arange(140)))
    forced = jax.jit(lambda: apply(module, tiny.params, "__call__", inputs, inputs > 0, targets))()
    np.testing.assert_allclose(stepwise.swapaxes(0, 1), forced, atol=1e-4)


def test_long_prompts_in_query_blocks_equal_the_plain_network(tiny):
    rng = np.random.default_rng(0)
    pairs = [(rng.integers(3, 208, n, np.int32), rng.integers(3, 208, 5, np.int32)) for n in (513, 890)]
    for pair, ours in zip(pairs, scored(tiny.family, tiny.params, pairs), strict=True):
        np.testing.assert_allclose(
            ours, numpy_t5.log_probs(support.MT5, support.random_tensors(support.MT5), *pair), atol=1e-4
        )


def gradient(family, params, devices=1, microbatch_size=4, step=0):
    pairs = support.reference_pairs()
    loss, tree, _ = gradient_of(family, params, pairs, devices=devices, microbatch_size=microbatch_size, step=step)
    return loss, np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize(("devices", "microbatch_size"), [(1, 1), (2, 2), (3, 1), (4, 1)])
def test_microbatches_and_devices_give_the_whole_batch_s_gradient(tiny, devices, microbatch_size):
    whole_loss, whole = gradient(tiny.family, tiny.params)
    loss, split = gradient(tiny.family, tiny.params, devices, microbatch_size)
    assert loss == pytest.approx(whole_loss, abs=1e-5)
    np.testing.assert_allclose(split, whole, atol=1e-5)


def test_dropout_follows_the_step_and_never_reaches_the_scorer(tiny):
    family, pairs = tiny.family.with_config(dropout_rate=0.1), support.reference_pairs()
    first, again, later = (gradient(family, tiny.params, step=step)[0] for step in (0, 0, 1))
    assert first == again != later
    with_rate, without = (np.concatenate(scored(f, tiny.params, pairs)) for f in (family, tiny.family))
    np.testing.assert_array_equal(with_rate, without)


def test_bfloat16_is_close_to_float32(tiny):
    loss, exact = gradient(tiny.family, tiny.params)
    rounded_loss, rounded = gradient(tiny.family.with_execution(dtype="bfloat16", remat=True), tiny.params)
    assert 0 < abs(rounded_loss - loss) < 0.05
    assert rounded.dtype == np.float32
    assert rounded @ exact / np.linalg.norm(rounded) / np.linalg.norm(exact) > 0.98


def test_float16_is_refused(tiny):
    with pytest.raises(CoatError, match="bfloat16"):
        tiny.family.with_execution(dtype="float16")


@pytest.mark.parametrize(("size", "published"), [("small", 300e6), ("large", 1.2e9), ("xl", 3.7e9)])
def test_mt5_sizes_have_their_published_parameter_counts(size, published):
    config = from_hugging_face(support.mt5_config(size), size)
    assert T5Family(config).parameter_count == pytest.approx(published, rel=0.03)
