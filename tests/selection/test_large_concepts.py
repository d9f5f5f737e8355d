"""The short cuts for large concepts give the episodes that going through every row gives."""

import random

import numpy as np
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st

from coat_jax.data.prompt import PromptFormat
from coat_jax.data.store import open_store
from coat_jax.data.word_counter import WordCounter
from coat_jax.selection import episodes as episodes_module
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.rules import Rules
from coat_jax.selection.unions import Unions
from coat_jax.sources import open_source

LARGE = 30


@given(st.lists(st.sets(st.integers(0, 31), min_size=1), min_size=1, max_size=4), st.sampled_from([0, 8]))
def test_each_place_holds_what_the_sorted_union_does(groups, kept_a_row):
    unions, concepts = Unions(lambda concept: np.array(sorted(groups[concept])), 32, kept_a_row), range(len(groups))
    assert unions.at(concepts, np.arange(unions.size(concepts))).tolist() == sorted(set().union(*groups))


def plain_episode(store, rules, sample):
    """None for a sample that isn't usable."""
    lengths, hashes = store.demonstration_lengths, store.input_hashes
    members = sorted({int(member) for concept in store.concepts(sample) for member in store.members(concept)})
    shortest = sorted((m for m in members if hashes[m] != hashes[sample]), key=lambda m: lengths[m])[: rules.k_min]
    room = rules.max_prompt_tokens - store.template.frame_length - int(store.query_lengths[sample])
    if len(shortest) < rules.k_min or sum(lengths[shortest]) > room:
        return None
    rng = np.random.default_rng([0, 1, 0, sample])
    k, count = int(rng.integers(rules.k_min, rules.k_max + 1)), rules.candidates
    if rules.strategy == "random" or (rules.strategy == "mixed" and rng.random() < 0.5):
        members, count = list(range(len(store))), max(count, k)

    def allowed(rows):
        return [m for m in rows if hashes[m] != hashes[sample] and lengths[m] + sum(lengths[shortest[:-1]]) <= room]

    drawn = allowed(rng.choice(members, 4 * count, replace=False)) if len(members) > max(LARGE, 4 * count) else []
    candidates = list(drawn if len(drawn) >= count else rng.permutation(allowed(members)))[:count]
    for mate in shortest:
        if sum(sorted(lengths[candidates])[: rules.k_min]) > room and mate not in candidates:
            longest = max((c for c in candidates if c not in shortest), key=lambda c: lengths[c])
            candidates[candidates.index(longest)] = mate
    return sample, k, candidates, room


def drawn(episode):
    rows = episode.draw(episode.rng.random() < 0.5) if episode.rules.strategy == "mixed" else episode.candidates
    return episode.sample.number, episode.k, [row.number for row in rows], episode.room


@pytest.mark.parametrize("strategy", ["info", "mixed"])
@pytest.mark.parametrize("share_equal", [0, 0.5, 0.95])
@pytest.mark.parametrize("max_prompt_tokens", [24, 3072])
def test_episodes_are_those_of_a_plain_loop(tmp_path, monkeypatch, strategy, share_equal, max_prompt_tokens):
    monkeypatch.setattr(episodes_module, "_LARGE_POOL", LARGE)
    rng = random.Random(0)
    rows = [
        {
            "input": "same" if rng.random() < share_equal else f"q{i % 70}" + " far" * (i % 70 % 9),
            "target": "a " * rng.randint(1, 3),
            "concept": rng.sample(["a", "b", "c", f"small{i % 20}"], rng.randint(1, 3)),
        }
        for i in range(120)
    ]
    source = open_source(support.write_jsonl(tmp_path / "rows.jsonl", rows))
    store = open_store(source, "train", WordCounter(), PromptFormat())
    rules = Rules(strategy=strategy, candidates=4, max_prompt_tokens=max_prompt_tokens)
    episodes = Episodes(store, rules)
    expected = [plain_episode(store, rules, sample) for sample in range(len(rows))]
    assert [drawn(episodes.draw(sample)) for sample in episodes.usable.tolist()] == list(filter(None, expected))
