"""A decoder-only model's picks under a shared prefix, against a plain loop over whole prompts."""

import dataclasses

import decoders
import jax
import numpy as np
import pytest
from model_folders import auto_tokenizer

from coat_jax.data.store import open_store
from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError
from coat_jax.inference.prediction import answer
from coat_jax.inference.scoring import Scorer
from coat_jax.models.decoder import prefixes
from coat_jax.models.decoder.scoring import waves
from coat_jax.models.family import Request
from coat_jax.models.loading import load_model
from coat_jax.selection.episode import StoredRow, at_step
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.picking import select
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source
from coat_jax.training.placement import training_layout

ONE_DEVICE = PmapLayout(tuple(jax.devices()[:1]))


@pytest.fixture(scope="module")
def model(llama_dir):
    return load_model(llama_dir)


@pytest.fixture(scope="module")
def episodes(model, qa_file):
    store = open_store(open_source(qa_file), "train", model.tokenizer, model.prompt_format)
    return Episodes(store, Rules(k_min=3, k_max=5, candidates=7, max_prompt_tokens=400))


def request_of(episodes, numbers):
    return episodes.draw(0).request([StoredRow(episodes.pool, number) for number in numbers])


@pytest.fixture(scope="module")
def plain_picks(llama_dir, episodes):
    """Each episode's picks and their scores, from the texts alone."""
    theirs, tokenizer, found = decoders.load(llama_dir), auto_tokenizer(llama_dir), {}
    for episode in at_step(episodes, 0, 5):
        picks, scores = found[episode] = [], []
        target = tokenizer(f" {episode.sample.targets[0]}\n", add_special_tokens=False)
        for _ in range(episode.k):
            likelihoods = {}
            for candidate in (c for c in episode.candidates if c not in picks):
                prompt = tokenizer(episode.text([*picks, candidate])).input_ids
                likelihoods[candidate] = decoders.target_log_probs(theirs, prompt, target.input_ids).exp().mean().item()
            picks.append(min(likelihoods, key=likelihoods.get))
            scores.append(likelihoods[picks[-1]])
    return found


@pytest.mark.torch
@pytest.mark.parametrize("devices", [1, 4, "split"])
def test_picks_equal_a_plain_loop_s(model, episodes, plain_picks, devices):
    if devices == "split":
        layout = training_layout(model.family, tuple(jax.devices()), 2, True)
        params = jax.device_put(model.params, layout.shardings(layout.param_specs, model.params))
    else:
        layout = PmapLayout(tuple(jax.devices()[:devices]))
        params = layout.put_params(model.params)
    scorer = Scorer(model.family, layout)
    for picks in select(list(plain_picks), lambda requests: scorer.log_probs(params, requests)):
        expected, scores = plain_picks[picks.episode]
        assert picks.demonstrations == expected
        assert picks.scores == pytest.approx(scores, rel=1e-4)


def test_a_round_s_prefix_is_read_once(episodes):
    batch = at_step(episodes, 0, 3)
    requests = [e.request([*e.candidates[:2], c]) for e in batch for c in e.candidates[2:]]
    groups = [group for wave in waves(requests, shards=1) for group in wave]
    assert [len(group.rows) for group in groups] == [5, 5, 5]
    read = sum(len(group.prefix) + sum(len(row.tokens) for row in group.rows) for group in groups)
    once = sum(len(one.prefix) for one in requests[::5])
    assert read == once + sum(len(one.rest) + len(one.targets[0]) - 1 for one in requests)
    (wave,) = waves(requests[:5], shards=4)
    assert [len(group.rows) for group in wave] == [2, 1, 1, 1]


def test_a_later_round_reads_only_the_latest_pick_unless_the_weights_have_changed(model, episodes, monkeypatch):
    from_scratch, real = [], prefixes.cache_of
    monkeypatch.setattr(prefixes, "cache_of", lambda *given: from_scratch.append(1) or real(*given))
    scorer, other = Scorer(model.family, ONE_DEVICE), jax.tree.map(lambda x: 1.1 * x, model.params)
    for picks, params, count in (([3], model.params, 1), ([3, 6], model.params, 1), ([3, 6, 9], other, 2)):
        requests = [request_of(episodes, [*picks, candidate]) for candidate in (12, 15)]
        scores = np.concatenate(scorer.log_probs(params, requests))
        assert len(from_scratch) == count
        whole = [Request.whole(one.prompt, *one.targets) for one in requests]
        np.testing.assert_allclose(
            scores, np.concatenate(Scorer(model.family, ONE_DEVICE).log_probs(params, whole)), atol=1e-4
        )


def test_several_targets_share_their_prompt(model):
    (_, first), (prompt, second), _, (_, third) = decoders.pairs()
    scorer, params, request = (
        Scorer(model.family, ONE_DEVICE),
        model.params,
        Request.whole(prompt, first, second, third),
    )
    ((group,),) = waves([request], 1)
    assert len(group.prefix) == len(prompt) - 1
    alone = [scorer.log_probs(params, [Request.whole(prompt, target)])[0] for target in request.targets]
    np.testing.assert_allclose(np.concatenate(scorer.log_probs(params, [request])), np.concatenate(alone), atol=1e-4)


def test_predict_reads_its_demonstrations_once(model, monkeypatch):
    computed, real = [], prefixes.cache_of
    monkeypatch.setattr(prefixes, "cache_of", lambda *given: computed.append(given[-1][0]) or real(*given))
    prompts, settings = decoders.prompts(20), {"layout": ONE_DEVICE, "max_target_tokens": 4, "batch_size": 1}
    together = list(answer(model, prompts, **settings))
    (prefix,) = computed
    assert len(prefix) >= len(model.tokenizer.encode_prompt(prompts[0].rpartition("\n")[0]))
    assert together[::9] == [next(answer(model, prompt, **settings)) for prompt in prompts[::9]]
    assert len(computed) == 1


def test_bfloat16_stays_close(model, episodes):
    requests = [request_of(episodes, [3, 6, candidate]) for candidate in (9, 12, 15)]
    exact, rounded = (
        np.concatenate(Scorer(model.family.for_inference("cpu", dtype), ONE_DEVICE).log_probs(model.params, requests))
        for dtype in ("float32", "bfloat16")
    )
    assert 0 < np.abs(exact - rounded).max() < 0.25


def test_nothing_beyond_the_positions_is_scored_or_trained_on(model):
    fits, beyond = (Request.whole(np.ones(length, np.int32), np.ones(2, np.int32)) for length in (510, 511))
    model.family.batch([fits], 1)
    with pytest.raises(CoatError, match="512 positions"):
        Scorer(model.family).log_probs(model.params, [beyond])
    with pytest.raises(CoatError, match="512 positions"):
        model.family.batch([beyond], 1)
    assert Rules().within(model.config) == dataclasses.replace(Rules(), max_prompt_tokens=512 - 64)
    with pytest.raises(CoatError, match="Lower MAX_TARGET_TOKENS"):
        Rules(max_target_tokens=512).within(model.config)


def test_a_budget_too_small_is_refused_at_the_start(model):
    with pytest.raises(CoatError, match="Raise SCORER_MEMORY_MB"):
        Scorer(model.family, memory_mb=1).of_family.check_fits(448, 64)
