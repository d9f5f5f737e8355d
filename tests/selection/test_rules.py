"""Rules that users write, and the built-in ones beside `coat`."""

import collections
import runpy

import labelled
import numpy as np
import pytest
import support

import coat_jax
from coat_jax import SELECTORS, CoatError

PAGE = support.doc_blocks("how-to/rule", "python")[0]
ROWS = support.qa_rows(60)
SMALL = {"k": 3, "candidates": 6, "limit": 8}


@pytest.fixture
def rule_file(tmp_path):
    (tmp_path / "unsure.py").write_text(PAGE)
    return tmp_path / "unsure.py"


def picks_in(folder):
    return [row["demonstrations"] for row in support.read_jsonl(folder / "prompts.jsonl")]


def test_the_manual_s_rule_trains_alike_from_a_flag_from_gin_and_from_python(
    coat, tiny_dir, qa_file, rule_file, tmp_path, monkeypatch
):
    assert len(PAGE.splitlines()) <= 15
    settings = support.small_run(tiny_dir, qa_file) | {"train_steps": 1}
    command = ["train", "--gin_file=gin/coat_stage1.gin", *support.gin_flags(settings)]
    assert coat(*command, "--out", tmp_path / "flag", "--strategy", f"python:{rule_file}:unsure")[0] == 0
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "rule.gin").write_text("import unsure\nSTRATEGY = @unsure.unsure\n")
    assert coat(*command, "--out", tmp_path / "gin", "--gin_file", tmp_path / "rule.gin")[0] == 0
    coat_jax.train(coat_jax.Recipe(**settings, out=tmp_path / "python", strategy=runpy.run_path(rule_file)["unsure"]))
    assert picks_in(tmp_path / "flag") == picks_in(tmp_path / "gin") == picks_in(tmp_path / "python")
    for row in support.read_jsonl(tmp_path / "flag" / "prompts.jsonl"):
        alone = row["candidates"][0]
        assert row["demonstrations"][0] == min(alone, key=lambda name: abs(alone[name] - 0.5))


def by_chance_and_score(episodes, score):
    tried = [[one.candidates[i] for i in one.rng.permutation(len(one.candidates))[:2]] for one in episodes]
    forwards = score(list(zip(episodes, tried, strict=True)))
    backwards = score([(one, rows[::-1]) for one, rows in zip(episodes, tried, strict=True)])
    return [rows if a < b else rows[::-1] for rows, a, b in zip(tried, forwards, backwards, strict=True)]


def test_a_run_under_a_user_s_rule_resumes_exactly_and_under_no_other(tiny_dir, qa_file, tmp_path):
    def train(name, steps, strategy=by_chance_and_score):
        schedule = {"steps": steps, "save_period": 1, "eval_period": 2, "fit_to_data": False}
        recipe = coat_jax.Recipe(
            **support.small_run(tiny_dir, qa_file), **schedule, out=tmp_path / name, strategy=strategy
        )
        return coat_jax.train(recipe)

    train("whole", 4), train("broken", 2), train("broken", 4)
    for log in ("prompts.jsonl", "checksums.jsonl"):
        assert (tmp_path / "broken" / log).read_text() == (tmp_path / "whole" / log).read_text()
    with pytest.raises(CoatError, match="had other code"):
        train("broken", 6, lambda episodes, score: SELECTORS["info"](episodes, score))


def test_score_gives_the_likelihoods_that_coat_records(tiny_dir):
    seen = []

    def rule(episodes, score):
        picks = SELECTORS["coat"](episodes, score)
        seen.extend(score(list(zip(episodes, picks, strict=True))))
        return picks

    own, built_in = (coat_jax.construct(ROWS, model=tiny_dir, strategy=one, **SMALL) for one in (rule, "coat"))
    assert [one["inputs"] for one in own] == [one["inputs"] for one in built_in]
    assert seen == pytest.approx([one["scores"][-1] for one in built_in], rel=1e-4)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda episodes, score: None, "is None, and not a list"),
        (lambda episodes, score: [[]], "gave 1 lists for 8 episodes"),
        (lambda episodes, score: [[] for _ in episodes], "gave 0 demonstrations"),
        (lambda episodes, score: [one.candidates for one in episodes], "gave 6 demonstrations"),
        (lambda episodes, score: [[0, 1] for _ in episodes], "holds 0, which isn't one of"),
        (lambda episodes, score: [[one.sample] for one in episodes], "isn't one of that episode's"),
        (lambda episodes, score: [[one.candidates[0]] * 2 for one in episodes], "one candidate twice"),
        (lambda episodes, score: [set(one.candidates[:2]) for one in episodes], "not a list"),
        (lambda episodes, score: score(episodes), "takes a list of pairs"),
        (lambda episodes, score: 1 / 0, r"ZeroDivisionError.*test_rules.py, line"),
        (lambda episodes: [], r"called as f\(episodes, score\)"),
        ("python:absent.py:f", "There is no file absent.py"),
        ("simlar", "Did you mean 'similar'"),
    ],
)
def test_a_wrong_rule_gets_a_clear_error(tiny_dir, rule, message):
    with pytest.raises(CoatError, match=message):
        coat_jax.construct(ROWS, model=tiny_dir, strategy=rule, **SMALL)


def test_a_rule_that_scores_without_a_model_is_told_so(rule_file):
    with pytest.raises(CoatError, match="needs a model"):
        coat_jax.construct(ROWS, strategy=f"python:{rule_file}:unsure", **SMALL)


def test_a_rule_changes_no_label_of_an_episode_of_labels():
    def backwards(episodes, score):
        return [one.candidates[::-1][: one.k] for one in episodes]

    own, usual = (coat_jax.construct(labelled.rows(60), strategy=one, limit=8) for one in (backwards, "info"))
    assert [one["demonstrations"] for one in own] != [one["demonstrations"] for one in usual]
    for ours, theirs in zip(own, usual, strict=True):
        labels = [[label for _, label in labelled.lines_of(one["inputs"])[0]] for one in (ours, theirs)]
        assert labels[0] == labels[1]


# Within a concept, rows of one topic share all but one word.
TOPICS = [
    {"id": f"{concept}{topic}{i}", "input": f"{topic}1 {topic}2 {concept}{topic}{i}", "target": "t", "concept": concept}
    for concept in "ab"
    for topic in "wxyz"
    for i in range(4)
]


def shown_by(strategy):
    return [(one["id"], one["demonstrations"]) for one in coat_jax.construct(TOPICS, strategy=strategy, k=4)]


def test_similar_shows_the_nearest_rows_last():
    for sample, shown in shown_by("similar"):
        assert [one[:2] == sample[:2] for one in shown] == [False, True, True, True]


def test_diverse_shows_each_topic_once():
    for sample, shown in shown_by("diverse"):
        assert sorted(one[:2] for one in shown) == [sample[0] + topic for topic in "wxyz"]


def test_contrastive_mixes_similar_rows_with_others_at_any_place():
    prompts = shown_by("contrastive")
    assert all(any(one[:2] == sample[:2] for one in shown) for sample, shown in prompts)
    assert sum(one[0] != sample[0] for sample, shown in prompts for one in shown) > len(prompts) / 2
    near = collections.Counter(i for sample, shown in prompts for i, one in enumerate(shown) if one[:2] == sample[:2])
    assert min(near[place] for place in range(4)) > len(prompts) / 5


def test_helpful_starts_with_the_easiest_candidate_and_coat_with_the_hardest(tiny_dir):
    alone = []

    def rule(episodes, score):
        alone.extend(score([(one, [row]) for row in one.candidates]) for one in episodes)
        return SELECTORS["info"](episodes, score)

    coat_jax.construct(ROWS, model=tiny_dir, strategy=rule, **SMALL)
    for strategy, best in (("helpful", np.max), ("coat", np.min)):
        firsts = [one["scores"][0] for one in coat_jax.construct(ROWS, model=tiny_dir, strategy=strategy, **SMALL)]
        assert firsts == pytest.approx(best(alone, axis=1), rel=1e-4)
