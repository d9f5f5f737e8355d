import collections
import dataclasses
import functools
import itertools

import jax
import numpy as np
import numpy_t5
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import requests_of

from coat_jax.data.store import open_store
from coat_jax.data.task_source import DataOptions
from coat_jax.devices.layout import MeshLayout, PmapLayout
from coat_jax.errors import CoatError
from coat_jax.inference.prediction import answer
from coat_jax.inference.scoring import Scorer
from coat_jax.models.loading import load_model
from coat_jax.models.t5.inference import PromptEncoder
from coat_jax.selection import picking
from coat_jax.selection.episode import Episode, at_step
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.rules import STRATEGIES, Rules
from coat_jax.sources import open_source

RULES = Rules(k_max=5, candidates=7)


def store_of(model, path, **options):
    return open_store(open_source(path, options=DataOptions(**options)), "train", model.tokenizer, model.prompt_format)


@pytest.fixture(scope="module")
def store(tiny, qa_file):
    return store_of(tiny, qa_file)


def picked(model, episodes, layout=None, **settings):
    log_probs = functools.partial(Scorer(model.family, layout, **settings).log_probs, model.params)
    return picking.select(at_step(episodes, 0, 6), log_probs)


def numbers(rows):
    return [row.number for row in rows]


def demonstrations(all_picks):
    return [numbers(picks.demonstrations) for picks in all_picks]


def drawn(batch):
    return [(episode.sample.number, episode.k, numbers(episode.candidates)) for episode in batch]


@pytest.mark.parametrize("kind", ["mean", "joint"])
def test_picks_equal_a_plain_loop_s(tiny, store, kind):
    rows, tensors = support.qa_rows(60), support.random_tensors(support.MT5)

    def score(shown, sample):
        lines = [f"Input: {rows[i]['question']} Context: {rows[i]['context']} Prediction:" for i in (*shown, sample)]
        prompt = "\n".join([f"{line} {rows[i]['answer']}" for line, i in zip(lines, shown, strict=False)] + lines[-1:])
        ids = ([*tiny.tokenizer.encode(text), 1] for text in (prompt, rows[sample]["answer"]))
        log_probs = numpy_t5.log_probs(support.MT5, tensors, *ids)
        return np.exp(log_probs).mean() if kind == "mean" else log_probs.sum()

    for picks in picked(tiny, Episodes(store, dataclasses.replace(RULES, likelihood=kind))):
        chosen, scores = [], []
        for _ in range(picks.episode.k):
            left = [c for c in numbers(picks.episode.candidates) if c not in chosen]
            rivals = {c: score([*chosen, c], picks.episode.sample.number) for c in left}
            chosen.append(min(rivals, key=rivals.get))
            scores.append(rivals[chosen[-1]])
        assert numbers(picks.demonstrations) == chosen
        assert picks.scores == pytest.approx(scores, rel=1e-4)


def test_picks_follow_the_weights_and_not_the_devices(tiny, store, tmp_path):
    episodes, devices = Episodes(store, RULES), tuple(jax.devices())
    assert len(devices) == 4
    on_one = demonstrations(picked(tiny, episodes, PmapLayout(devices[:1])))
    assert demonstrations(picked(tiny, episodes, PmapLayout(devices))) == on_one
    assert demonstrations(picked(tiny, episodes, MeshLayout.data_parallel(devices))) == on_one
    other = load_model(support.write_model(tmp_path, support.MT5, support.random_tensors(support.MT5, seed=1)))
    assert demonstrations(picked(other, episodes)) != on_one


def test_ties_go_to_the_earlier_candidate(store):
    episodes = Episodes(store, RULES)
    for picks in picking.select(at_step(episodes, 0, 6), lambda pairs: [np.zeros(1)] * len(pairs)):
        assert picks.demonstrations == list(picks.episode.candidates[: picks.episode.k])


def test_a_shortlist_scores_again_only_those_that_last_scored_lowest(tiny, store):
    for picks in picked(tiny, Episodes(store, dataclasses.replace(RULES, shortlist=2))):
        assert [len(scores) for scores in picks.rounds] == [7] + [2] * (picks.episode.k - 1)
        assert set(picks.rounds[1]) == set(sorted(picks.rounds[0], key=picks.rounds[0].get)[1:3])


def test_one_round_shows_those_that_are_hardest_alone_with_the_hardest_last(tiny, store):
    episodes = Episodes(store, dataclasses.replace(RULES, one_round=True))
    for picks, greedy in zip(picked(tiny, episodes), picked(tiny, Episodes(store, RULES)), strict=True):
        alone = greedy.rounds[0]
        assert picks.demonstrations == sorted(alone, key=alone.get, reverse=True)[-picks.episode.k :]
        assert picks.scored == {(row,): score for row, score in alone.items()}
        assert picks.scores == [alone[pick] for pick in picks.demonstrations]
        by_length = picking.final_likelihoods([picks], lambda some: [np.log([some[0].length])])
        assert by_length == pytest.approx([picks.request().length])


def test_episodes_are_a_function_of_seed_and_position(store):
    def samples(episodes, batch_size):
        return [episode for step in range(120 // batch_size) for episode in at_step(episodes, step, batch_size)]

    first = samples(Episodes(store, Rules()), 4)
    assert drawn(samples(Episodes(store, Rules()), 30)) == drawn(first)
    assert drawn(first) != drawn(samples(Episodes(store, Rules(), seed=1), 4))
    order = [episode.sample.number for episode in first]
    assert sorted(order[:60]) == sorted(order[60:]) == list(range(60))
    assert order[:60] != order[60:]
    assert {episode.k for episode in first} == set(range(2, 9))
    assert {len(episode.candidates) for episode in first} == {19}
    at_random = samples(Episodes(store, Rules(strategy="random")), 4)
    assert [(e.sample, e.k) for e in at_random] == [(e.sample, e.k) for e in first]
    of_its_concept = [c.concepts == e.sample.concepts for e in at_random for c in e.draw(from_all_rows=True)]
    assert np.mean(of_its_concept) == pytest.approx(1 / 3, abs=0.05)


def test_candidates_don_t_depend_on_lengths_while_everything_fits(tiny, store, tmp_path):
    longer = [row | {"answer": row["answer"] + " far" * (i % 7)} for i, row in enumerate(support.qa_rows(60))]
    stores = (store, store_of(tiny, support.write_jsonl(tmp_path / "a.jsonl", longer)))
    assert drawn(at_step(Episodes(stores[0], RULES), 0, 9)) == drawn(at_step(Episodes(stores[1], RULES), 0, 9))


def test_a_large_concept_is_drawn_evenly(tiny, tmp_path):
    rows = [{"input": f"a {i}", "target": "b", "concept": "c"} for i in range(5000)]
    episodes = Episodes(store_of(tiny, support.write_jsonl(tmp_path / "a.jsonl", rows)), Rules())
    batch = at_step(episodes, 0, 200)
    assert all(len(set(episode.candidates) - {episode.sample}) == 20 for episode in batch)
    fifths = collections.Counter(c.number // 1000 for episode in batch for c in episode.candidates)
    assert all(700 < fifths[fifth] < 900 for fifth in range(5))


row = st.fixed_dictionaries(
    {
        "input": st.builds(
            lambda word, count: " ".join([word] * count), st.sampled_from(["Ann", "Bob"]), st.integers(1, 25)
        ),
        "target": st.sampled_from(["Rome", "in Oslo", "far " * 9]),
        "concept": st.lists(st.sampled_from("abcd"), min_size=1, max_size=2),
    }
)


@settings(max_examples=150)
@given(
    st.lists(row, min_size=3, max_size=14),
    st.integers(1, 3),
    st.integers(0, 3),
    st.integers(30, 150),
    st.integers(0, 99),
)
def test_what_holds_for_every_prompt(tiny, tmp_path_factory, rows, k_min, spare, max_tokens, seed):
    store = store_of(
        tiny, support.write_jsonl(tmp_path_factory.mktemp("rows") / "a.jsonl", rows), instruction="Who is it?"
    )
    limits = {
        "k_min": k_min,
        "k_max": 5,
        "candidates": k_min + spare,
        "max_prompt_tokens": max_tokens,
        "max_target_tokens": 8,
    }

    def ids(shown, sample):
        lines = [f"Input: {rows[i]['input']} Prediction: {rows[i]['target']}" for i in shown]
        return [
            *tiny.tokenizer.encode("\n".join(["Who is it?", *lines, f"Input: {rows[sample]['input']} Prediction:"])),
            1,
        ]

    def mates(sample):
        own = rows[sample]
        return [i for i, r in enumerate(rows) if r["input"] != own["input"] and set(r["concept"]) & set(own["concept"])]

    usable = [
        sample
        for sample in range(len(rows))
        if len(tiny.tokenizer.encode(rows[sample]["target"])) < 8
        and any(len(ids(shown, sample)) <= max_tokens for shown in itertools.combinations(mates(sample), k_min))
    ]
    for strategy in STRATEGIES:
        if not usable:
            with pytest.raises(CoatError, match="0 of"):
                Episodes(store, Rules(strategy=strategy, **limits), seed)
            continue
        episodes = Episodes(store, Rules(strategy=strategy, **limits), seed)
        assert episodes.usable.tolist() == usable
        assert sum(episodes.left_out.values()) == len(rows) - len(usable)
        # A scorer that prefers the longest prompt tries hardest to leave no room for the minimum k.
        for picks in picking.select(
            at_step(episodes, 0, len(usable)), lambda pairs: [np.array([-one.length / 100]) for one in pairs]
        ):
            sample, shown = picks.episode.sample.number, numbers(picks.demonstrations)
            assert k_min <= len(set(shown)) == len(shown) <= picks.episode.k
            assert all(rows[i]["input"] != rows[sample]["input"] for i in shown)
            assert strategy in ("random", "mixed", "contrastive") or set(shown) <= set(mates(sample))
            prompt = picks.request().prompt.tolist()
            assert prompt == ids(shown, sample) == [*tiny.tokenizer.encode(picks.record()["inputs"]), 1]
            assert len(prompt) <= max_tokens


def test_scoring_training_and_answering_see_the_same_ids_and_its_boundaries(tiny, store, monkeypatch):
    seen, real = [], PromptEncoder.calls

    def calls(self, params, prompts, *more):
        seen.append([prompt.tolist() for prompt in prompts])
        return real(self, params, prompts, *more)

    monkeypatch.setattr(PromptEncoder, "calls", calls)
    episodes = Episodes(store, dataclasses.replace(RULES, max_prompt_tokens=128))
    picks = picked(tiny, episodes)[0]
    trained, scored = picks.request().prompt.tolist(), [one for call in seen for one in call]
    list(answer(tiny, [picks.record()["inputs"]], max_target_tokens=8))
    assert trained in scored
    assert (seen[-1], trained.index(1)) == ([trained], len(trained) - 1)
    *shown, asked = tiny.tokenizer.decode(trained).split("Input: ")[1:]
    assert [one.strip().rpartition("Prediction: ")[2] for one in shown] == [
        store.example(i).targets[0] for i in numbers(picks.demonstrations)
    ]
    assert asked.endswith("Prediction:")


def test_new_lengths_and_batch_sizes_compile_nothing_new(tiny, compilations):
    scorer, rng = Scorer(tiny.family), np.random.default_rng(0)

    def score(lengths):
        scorer.log_probs(
            tiny.params, requests_of((rng.integers(3, 208, n, np.int32), np.ones(1 + n % 8, np.int32)) for n in lengths)
        )

    for length in (128, 160, 192, 224, 256):
        score([length])
    compilations.clear()
    score(range(1, 257))
    score([77, 201, 202])
    assert compilations == []


@pytest.mark.parametrize(("length", "memory_mb"), [(256, 150), (1024, 150), (3072, 400)])
def test_compiled_programs_stay_within_the_memory_budget_at_mt5_s_vocabulary(tiny, length, memory_mb):
    family = tiny.family.with_config(vocab_size=250_112, d_model=128, num_heads=8, d_kv=16, d_ff=256)
    scorer = Scorer(family, PmapLayout(tuple(jax.devices()[:1])), memory_mb).of_family
    last = {one.kind: one for one in scorer.programs(length, 64)}
    usages = [
        jax.jit(one.function).lower(family.param_shapes, *one.rows).compile().memory_analysis() for one in last.values()
    ]
    assert 3 * usages[1].output_size_in_bytes + sum(usage.temp_size_in_bytes for usage in usages) < memory_mb * 2**20
    with pytest.raises(CoatError, match="SCORER_MEMORY_MB"):
        Scorer(family, memory_mb=10).of_family.check_fits(length, 64)


def test_the_next_round_is_built_while_the_scorer_is_at_work(store, monkeypatch):
    episodes = Episodes(store, RULES)
    events, real = [], Episode.request
    monkeypatch.setattr(Episode, "request", lambda *prompt: events.append("built") or real(*prompt))

    def log_probs(requests):
        for request in requests:
            events.append("scored")
            yield np.full(1, -1 / request.length)
        events.append("ended")

    picking.select(at_step(episodes, 0, 4), log_probs)
    first_round = events[events.index("scored") : events.index("ended")]
    assert "scored" in first_round[first_round.index("built") :]
