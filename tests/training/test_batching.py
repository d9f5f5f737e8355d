"""A microbatch holds a budget of tokens."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.family import Request
from coat_jax.training.objective import microbatches
from coat_jax.training.workload import Workload


def batches(lengths, platform="gpu", shards=1, **settings):
    workload = Workload(batch_size=len(lengths), **settings)
    family = workload.for_training(KNOWN_MODELS["google/mt5-large"], platform)
    requests = [Request.whole(np.ones(prompt), np.ones(target)) for prompt, target in lengths]
    return [part.rows for part in microbatches(family, requests, workload.batching(family, shards), 0, 0)]


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        ({}, [(2, 3072), (6, 1280), (13, 512)]),
        ({"microbatch_tokens": 4096}, [(1, 3072), (3, 1280), (3, 1280), (8, 512)]),
        ({"microbatch_size": 8}, [(8, 3072), (8, 512)]),
        ({"shards": 8}, [(16, 3072)]),
        ({"platform": "cpu"}, [(1, 3072), *[(1, 1280)] * 6, (4, 320), (2, 320)]),
    ],
)
def test_short_prompts_go_several_at_a_time(settings, shapes):
    lengths = [(3000, 5), *[(1200, 5)] * 6, *[(300, 5)] * 6]
    assert [batch.tokens_BL.shape for batch, _ in batches(lengths, **settings)] == shapes


@given(st.lists(st.tuples(st.integers(1, 3072), st.integers(1, 64)), min_size=1, max_size=30), st.sampled_from([1, 8]))
def test_every_sample_counts_once_and_no_microbatch_is_over_the_budget(lengths, shards):
    parts = batches(lengths, shards=shards)
    real = [row for batch, _ in parts for row in zip(batch.mask_BL.sum(1), batch.target_mask_BT.sum(1), strict=True)]
    assert sorted(row for row in real if row[0]) == sorted(lengths)
    assert sum(weights_BT.sum() for _, weights_BT in parts) == pytest.approx(1)
    assert max(batch.tokens_BL.size for batch, _ in parts) <= 8192 * shards
