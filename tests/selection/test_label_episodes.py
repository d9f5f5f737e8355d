import collections
import dataclasses

import hypothesis
import labelled
import numpy as np
import pytest
import support
from hypothesis import strategies as st
from scipy import stats

from coat_jax.data.label_words import LONGEST, made_up_words
from coat_jax.errors import CoatError
from coat_jax.inference.scoring import scorer_of
from coat_jax.models.loading import load_model
from coat_jax.selection import picking
from coat_jax.selection.label_episodes import LabelEpisodes, draw_places
from coat_jax.selection.mixtures import turn_at
from coat_jax.selection.rules import LabelRules, Rules

RULES = Rules(k_min=3, k_max=7, candidates=14, max_prompt_tokens=400, max_target_tokens=16)
RELABELLED = LabelRules(label_shares={"fresh": 1, "permuted": 1})


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return labelled.write(tmp_path_factory.mktemp("labelled") / "rows.jsonl", 60, classes=5)


@pytest.fixture(scope="module")
def episodes(table, tiny):
    return LabelEpisodes(labelled.store_of(table, tiny.tokenizer), RULES, LabelRules())


def against_the_answer(requests):
    """A scorer as harmful as can be: the fewer times a prompt has its target, the harder it finds that prompt."""
    return [np.array([-1 / (1 + np.isin(one.prompt, one.targets[0]).sum())]) for one in requests]


def records(episodes, count):
    all_picks = picking.select([episodes.at(i) for i in range(count)], against_the_answer)
    return all_picks, [picks.record() for picks in all_picks]


@hypothesis.settings(max_examples=40)
@hypothesis.given(
    cells=st.lists(st.tuples(st.integers(0, 25), st.integers(0, 4)), min_size=4, max_size=40),
    k=st.tuples(st.integers(1, 6), st.integers(0, 6)),
    classes=st.tuples(st.integers(2, 4), st.integers(0, 3)),
    tokens=st.sampled_from([130, 200, 3072]),
    strategy=st.sampled_from(["coat", "info"]),
    close=st.sampled_from([0, 1]),
    seed=st.integers(0, 9),
)
def test_every_episode_can_be_solved(tiny, tmp_path_factory, cells, k, classes, tokens, strategy, close, seed):
    # Texts repeat, under one label and under several, and some classes have a single row.
    rows = [{"text": f"{text} cats" + " far" * (text % 7), "label": labelled.PLACES[c]} for text, c in cells]
    labels_of = collections.defaultdict(set)
    for row in rows:
        labels_of[row["text"]].add(row["label"])
    sizes = collections.Counter(min(labels) for labels in labels_of.values() if len(labels) == 1)
    store = labelled.store_of(support.write_jsonl(tmp_path_factory.mktemp("rows") / "a.jsonl", rows), tiny.tokenizer)
    rules = Rules(strategy=strategy, k_min=k[0], k_max=sum(k), max_prompt_tokens=tokens)
    label_rules = LabelRules(classes_min=classes[0], classes_max=sum(classes), close_share=close)
    try:
        episodes = LabelEpisodes(store, rules, label_rules, seed)
    except CoatError:
        assert tokens < 3072 or sum(size >= 2 for size in sizes.values()) < 2
        return
    for picks, record in zip(*records(episodes, 12), strict=True):
        shown, asked = labelled.lines_of(record["inputs"])
        learnt = {min(labels_of[text]): label for text, label in shown}
        assert [learnt[min(labels_of[text])] for text, _ in shown] == [label for _, label in shown]
        assert len(set(learnt.values())) == len(learnt) >= 2
        assert learnt == record["concept"]
        assert [learnt[one] for one in labels_of[asked]] == [record["targets"]]
        assert len({asked, *(text for text, _ in shown)}) == len(shown) + 1
        assert picks.request().length <= tokens


def blind_guesses(labels):
    """What a model that reads no input could answer, from the labels in their order."""
    counts = collections.Counter(labels)
    return {
        "first": labels[0],
        "last": labels[-1],
        "newest": list(counts)[-1],
        "commonest": max(counts, key=counts.get),
        "rarest": min(counts, key=counts.get),
        "first in the alphabet": min(counts),
        "longest": max(counts, key=len),
    }


def assert_at_chance(cases):
    """Of pairs of the labels shown and the right one."""
    chances = np.array([1 / len(set(labels)) for labels, _ in cases])
    for name in blind_guesses(["a"]):
        hits = sum(blind_guesses(labels)[name] == right for labels, right in cases)
        assert abs(hits - chances.sum()) < 4 * np.sqrt((chances * (1 - chances)).sum()), name


@pytest.mark.parametrize(("strategy", "close"), [("info", 0), ("coat", 0), ("info", 1)])
def test_a_model_that_ignores_the_inputs_is_at_chance(tiny, tmp_path, strategy, close):
    # One class has most of the rows, and one has so few that it can't fill its places.
    rows = [row for i, row in enumerate(labelled.rows(150, classes=5)) if i % 5 == 0 or i < 10 * (i % 5)]
    store = labelled.store_of(support.write_jsonl(tmp_path / "a.jsonl", rows), tiny.tokenizer)
    label_rules = dataclasses.replace(RELABELLED, close_share=close)
    episodes = LabelEpisodes(store, dataclasses.replace(RULES, strategy=strategy), label_rules)
    _, found = records(episodes, 1200)
    cases = [([label for _, label in labelled.lines_of(one["inputs"])[0]], one["targets"]) for one in found]
    assert_at_chance(cases)
    # Nor does it help to know a row's real class, without reading what the demonstrations call it.
    real = {row["id"]: row["label"] for row in rows}
    permuted = [one for one in found if one["label_kind"] == "permuted"]
    hits, expected = (
        sum(real[one["id"]] == one["targets"] for one in permuted),
        sum(1 / len(one["concept"]) for one in permuted),
    )
    assert hits == pytest.approx(expected, abs=50)
    with pytest.raises(AssertionError, match="rarest"):
        assert_at_chance([(labels, blind_guesses(labels)["rarest"]) for labels, _ in cases if len(labels) == 7][:25])


@pytest.mark.parametrize(("close", "of_one_family", "of_one_name"), [(0, 2 / 8, 1 / 4), (1, 1, 0.6)])
def test_a_close_episode_has_like_classes_and_near_rows_for_right_and_wrong_alike(
    tiny, tmp_path, close, of_one_family, of_one_name
):
    # Three classes share each place. A row's name has nothing to do with its class.
    rows = [
        {"text": f"{name} lives in {place} with {own} cats" + " far" * i, "label": f"{place} {own}"}
        for own, place in enumerate(3 * labelled.PLACES[:3])
        for name in ("Ann", "Bob", "Eva", "Ian")
        for i in range(1, 9)
    ]
    store = labelled.store_of(support.write_jsonl(tmp_path / "a.jsonl", rows), tiny.tokenizer)
    label_rules = LabelRules(classes_max=2, close_share=close, label_shares={"real": 1})
    episodes = LabelEpisodes(store, Rules(strategy="info", k_min=4, k_max=4), label_rules)
    families, shares_name = [], {True: [], False: []}
    for record in records(episodes, 400)[1]:
        shown, asked = labelled.lines_of(record["inputs"])
        families.append(len({label.split()[0] for _, label in shown}) == 1)
        for text, label in shown:
            shares_name[label == record["targets"]].append(text[:3] == asked[:3])
    assert np.mean(families) == pytest.approx(of_one_family, abs=0.07)
    assert np.mean(shares_name[True]) == pytest.approx(np.mean(shares_name[False]), abs=0.07)
    assert np.mean(shares_name[False]) == pytest.approx(of_one_name, abs=0.07 + 0.15 * close)


@hypothesis.settings(max_examples=12)
@hypothesis.given(classes=st.integers(2, 5), more=st.integers(1, 6))
def test_the_labels_before_a_demonstration_don_t_give_it_away(classes, more):
    rng = np.random.default_rng(0)
    cases = []
    for places in (draw_places(rng, classes, classes + more) for _ in range(600)):
        assert set(places) == set(range(classes))
        labels = list(map(str, places))
        cases += [(labels[:i], one) for i, one in enumerate(labels) if one in labels[:i] and len(set(labels[:i])) > 1]
    assert_at_chance(cases)


def test_the_kinds_of_labels_come_in_their_shares(episodes):
    drawn = [episodes.at(i) for i in range(800)]
    kinds = collections.Counter(one.kind for one in drawn)
    assert stats.chisquare([kinds["fresh"], kinds["permuted"], kinds["real"]], [400, 200, 200]).pvalue > 0.001
    assert all(list(one.labels.values()) == list(one.labels) for one in drawn if one.kind == "real")
    assert all(sorted(one.labels.values()) == sorted(one.labels) for one in drawn if one.kind == "permuted")
    assert all(set(one.labels.values()).isdisjoint(one.labels) for one in drawn if one.kind == "fresh")
    assert {len(one.labels) for one in drawn} == {2, 3, 4}


def test_training_never_uses_a_test_s_words():
    rng = np.random.default_rng(0)
    trained, tested = (
        {w.lower() for _ in range(60) for w in made_up_words(rng, 50, for_tests=t)} for t in (False, True)
    )
    assert len(trained) > len(tested) > 1000
    assert trained.isdisjoint({*tested, "foo", "bar", "baz", "sex", "tit", "fag"})
    assert max(map(len, trained)) <= LONGEST


def test_arms_with_other_labels_or_candidates_get_the_same_rows(episodes):
    rules, real = dataclasses.replace(RULES, candidates=3), LabelRules(label_shares={"real": 1})
    other = LabelEpisodes(episodes.samples, rules, real)
    for ours, theirs in ((episodes.at(i), other.at(i)) for i in range(30)):
        assert ours.sample.id == theirs.sample.id
        assert [row.id for row in ours.unpicked()] == [row.id for row in theirs.unpicked()]


@pytest.mark.parametrize("folder", ["tiny_dir", "llama_dir"])
def test_picks_equal_a_plain_loop_s_over_whole_texts(folder, request, table):
    model = load_model(request.getfixturevalue(folder))
    tokenizer, log_probs = model.tokenizer, scorer_of(model)
    episodes = LabelEpisodes(labelled.store_of(table, tokenizer), RULES, LabelRules())

    def likelihood(episode, shown):
        record = episode.record(shown)
        ids = tokenizer.encode_prompt(record["inputs"]), tokenizer.encode_target(record["targets"])
        joined = episode.request(shown)
        assert (joined.prompt.tolist(), joined.targets[0].tolist()) == ids
        return np.exp(log_probs([joined.whole(*map(np.array, ids))])[0]).mean()

    batch = [episodes.at(i) for i in range(3)]
    for episode, picks in zip(batch, picking.select(batch, log_probs), strict=True):
        shown = []
        for place, rows in enumerate(episode.rows):
            offered = rows if place >= episode.places.index(episode.sample.label) else rows[:1]
            shown.append(min(offered, key=lambda row: likelihood(episode, [*shown, row])))
        assert picks.demonstrations == shown != episode.unpicked()


@pytest.mark.parametrize(
    ("labels", "rules", "message"),
    [
        ("aaaa", Rules(), "needs two classes"),
        ("abcd", Rules(), "needs two classes"),
        ("aabb", Rules(max_prompt_tokens=20), "Raise MAX_PROMPT_TOKENS"),
    ],
)
def test_rows_that_make_no_episode_are_refused(tiny, tmp_path, labels, rules, message):
    path = support.write_jsonl(tmp_path / "a.jsonl", [{"text": f"{i} cats", "label": c} for i, c in enumerate(labels)])
    with pytest.raises(CoatError, match=message):
        LabelEpisodes(labelled.store_of(path, tiny.tokenizer), rules, LabelRules())


@hypothesis.given(st.lists(st.floats(0.01, 50), min_size=1, max_size=5))
def test_a_mixture_s_turns_follow_its_rates_and_skip_no_episode(rates):
    had = [0] * len(rates)
    for position in range(60):
        source, number = turn_at(position, rates)
        assert number == had[source]
        had[source] += 1
    assert had == pytest.approx([60 * rate / sum(rates) for rate in rates], abs=len(rates) / 2 + 0.5)
