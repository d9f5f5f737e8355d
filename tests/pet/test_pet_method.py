"""The losses, the hidden tokens, the batches and iPET's rules, against the paper's numbers and plain arithmetic."""

import collections
import json
import math
from pathlib import Path

import numpy as np
import pet_support
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coat_jax.errors import CoatError
from coat_jax.models.cloze import Query, packed_batches, padded_batches
from coat_jax.models.encoder.tokenizer import RobertaTokenizer
from coat_jax.models.t5.tokenizer import T5ClozeTokenizer
from coat_jax.pet.learning import training
from coat_jax.pet.learning.training import hide_tokens
from coat_jax.pet.modelling import heads
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.outputs import results
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import make_settings
from coat_jax.pet.splits import Data, split_evenly
from coat_jax.pet.stages import ipet
from coat_jax.pet.stages.ensemble import merge, probabilities
from coat_jax.pet.stages.plan import RunPlan
from coat_jax.pet.task import make_task

WORDS = RobertaTokenizer({"tokenizer.json": pet_support.tokenizer_json().encode()})


def clozes(**changes):
    task = make_task({"name": "t", **pet_support.TASK, **changes})
    return [Cloze(task, pair, WORDS, 256) for pair in task.pairs]


def test_the_hinge_loss_sums_over_wrong_labels_and_skips_padding():
    scores, one_hot = np.array([[-1.0, -1.5, -3.0], [-4, -2, -1], [9, 0, 0]]), np.array([[1, 0, 0], [1, 0, 0], [0] * 3])
    assert heads.hinge(scores, one_hot) == pytest.approx(0.5 + 0 + 3 + 4)


def test_distillation_softens_both_sides_and_scales_by_the_temperature_squared():
    teacher, student = probabilities(np.array([[2 * math.log(3), 0]]), 2), np.array([[0, 2 * math.log(4)], [5, 0]])
    expected = 4 * (0.75 * math.log(0.75 / 0.2) + 0.25 * math.log(0.25 / 0.8))
    assert heads.Distillation(2.0)(student, np.pad(teacher, ((0, 1), (0, 0)))) == pytest.approx(expected, rel=1e-5)


def test_an_ensemble_whose_weights_are_all_zero_is_uniform():
    assert merge([np.array([[4.0, 0]]), np.array([[0, 8.0]])], [0, 0]).tolist() == [[2, 4]]


def test_the_paper_preset_has_the_papers_updates():
    def sizes(plan):
        return plan.steps, plan.labeled, plan.unlabeled, plan.alpha, plan.schedule.learning_rate

    paper, (cloze, _), (long, _) = make_settings("paper"), clozes(), clozes(verbalizers=pet_support.LONG_WORDS)
    assert sizes(training.pattern_plan(paper, cloze)) == (1000, 4, 12, 1e-4, 1e-5)
    assert sizes(training.student_plan(paper)) == (5000, 16, 0, 0, 1e-5)
    plain = [training.pattern_plan(make_settings("paper", aux_loss=False), cloze), training.pattern_plan(paper, long)]
    assert {sizes(plan) for plan in [*plain, training.baseline_plan(paper)]} == {(250, 16, 0, 0, 1e-5)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpha": 0.9999}, "use 0.0001"),
        ({"generations": 2}, "--method ipet"),
        ({"step": 2}, "Did you mean 'steps'"),
        ({"learning_rate": "nan"}, "learning_rate"),
    ],
)
def test_doubtful_settings_are_refused(changes, message):
    with pytest.raises(CoatError, match=message):
        make_settings("paper", **changes)


def test_fifteen_percent_are_hidden_and_never_the_labels_slot():
    tokens, rng = (0, WORDS.mask, *range(100, 200), 2), np.random.default_rng(0)
    fates = collections.Counter()
    for query in (hide_tokens(tokens, WORDS, rng) for _ in range(500)):
        assert query.targets == tuple(tokens[slot] for slot in query.slots)
        assert not set(query.slots) & {0, 1, len(tokens) - 1}
        assert all(query.tokens[i] == token for i, token in enumerate(tokens) if i not in query.slots)
        fates.update({WORDS.mask: "mask", tokens[slot]: "same"}.get(query.tokens[slot]) for slot in query.slots)
    assert [fates[fate] / 50_000 for fate in ("mask", "same", None)] == pytest.approx([0.12, 0.015, 0.015], abs=0.004)


def test_t5s_hidden_spans_can_be_put_back_even_when_sentinels_run_out():
    vocabulary = T5ClozeTokenizer({"spiece.model": pet_support.mt5_spiece()})
    tokens, rng = (*range(100, 130), vocabulary.mask, *range(130, 190), 1), np.random.default_rng(0)
    for query in (hide_tokens(tokens, vocabulary, rng) for _ in range(20)):
        spans = {}
        for token in query.decoded:
            if token in vocabulary.sentinels:
                span = spans[token] = []
            else:
                span.append(token)
        assert vocabulary.mask not in spans
        assert tuple(i for token in query.tokens for i in spans.get(token, [token])) == tokens
        assert (
            list(query.targets)
            == [query.decoded[slot] for slot in query.slots]
            == [i for s in spans.values() for i in s]
            != []
        )


@given(st.lists(st.integers(1, 256), max_size=40), st.sampled_from([packed_batches, padded_batches]))
def test_every_query_is_in_one_batch_with_its_slot(lengths, arrange):
    queries = [Query((*[1] * (length - 1), 10 + i), (length - 1,)) for i, length in enumerate(lengths)]
    found = {}
    for batch in arrange(queries, 1024):
        arrays = batch.arrays
        assert arrays.tokens_BL.size <= 1024
        assert len(arrays.slots_S) == batch.capacity
        read = zip(arrays.tokens_BL.ravel()[arrays.slots_S], arrays.positions_BL.ravel()[arrays.slots_S], strict=True)
        assert not found.keys() & set(batch.members)
        found |= dict(zip(batch.members, read, strict=False))
    assert found == {i: (10 + i, length - 1) for i, length in enumerate(lengths)}


def test_packing_leaves_little_padding():
    lengths = np.random.default_rng(0).integers(25, 130, 1000)
    batches = packed_batches([Query((1,) * length, (0,)) for length in lengths], 2048)
    assert sum(batch.arrays.tokens_BL.size for batch in batches) < 1.06 * lengths.sum()


@pytest.mark.parametrize(
    ("examples", "sizes"), [(10, [50, 250, 1250]), (50, [250, 1250]), (100, [500, 2500]), (0, [10, 50, 250, 1250])]
)
def test_generations_grow_as_the_papers_do(examples, sizes):
    labeled = split_evenly(examples, 4)
    numbers = ipet.later_generations(labeled, make_settings("paper", method="ipet"))
    grown = [labeled + ipet.pseudo_label_counts(labeled, number, 5) for number in numbers]
    assert [counts.sum() for counts in grown] == sizes
    assert not examples or all(np.allclose(counts / counts.sum(), labeled / examples) for counts in grown)


@pytest.mark.parametrize(
    ("examples", "changes", "updates"),
    [
        (10, {}, {0: 12, 2: 32}),
        (40, {}, {0: 12, 1: 32}),
        (10, {"steps": 100}, {0: 100, 2: 100}),
        (10, {"generations": 1}, {0: 12, 1: 32}),
        (10, {"ipet_until": 1000}, {0: 12, 2: 32, 3: 32}),
        (0, {}, {0: None, 1: 32, 2: 32}),
    ],
)
def test_quick_ipet_skips_to_200_rows_and_trains_longer_on_them(examples, changes, updates):
    rows = [Row(str(i), ("goal",), i % 3) for i in range(40)]
    plan = RunPlan(clozes(), Data(rows[:examples], rows), make_settings("quick", method="ipet", **changes))
    assert {number: stage.plan and stage.plan.steps for number, [(stage, _), *_] in plan.members.items()} == updates


def test_a_quick_ipet_run_of_the_first_release_resumes_with_its_own_generations():
    earlier = json.loads((Path(__file__).parents[1] / "stored/stopped_v1/pet_on_t5/pet.json").read_bytes())["settings"]
    settings = make_settings("quick", method="ipet").resuming(earlier)
    assert ipet.later_generations(split_evenly(10, 4), settings) == [1]
    assert (settings.pseudo_labels, settings.ipet_steps) == ("sampled", None)


def test_generations_can_be_skipped_but_not_the_last():
    nobody = np.zeros(4, int)
    assert ipet.later_generations(nobody, make_settings("paper", method="ipet", skip_generations=[2, 3])) == [1, 4]
    with pytest.raises(CoatError, match="The last generation is 4"):
        ipet.later_generations(nobody, make_settings("paper", method="ipet", skip_generations=[4]))


@pytest.mark.parametrize(("models", "count"), [(18, 4), (12, 3), (3, 1), (2, 1)])
def test_a_quarter_of_the_other_models_annotate_and_at_least_one(models, count):
    draws = [ipet.choose_annotators(models, 1, 0.25, np.random.default_rng(seed)) for seed in range(60)]
    assert {len(set(chosen)) for chosen in draws} == {count}
    assert set().union(*draws) == set(range(models)) - {1}
    assert ipet.choose_annotators(1, 0, 0.25, np.random.default_rng(0)) == [0]


def test_pseudo_labels_are_drawn_by_probability_among_a_labels_rows():
    chances, rng = np.array([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]]), np.random.default_rng(0)
    counts = collections.Counter(pair for _ in range(2000) for pair in ipet.draw_pseudo_labels(chances, [1, 0], rng)[0])
    assert counts.keys() == {(0, 0), (1, 0)}
    assert counts[0, 0] / 2000 == pytest.approx(0.9 / 1.5, abs=0.035)
    assert sorted(ipet.draw_pseudo_labels(chances, [2, 3], rng)[0]) == [(0, 0), (1, 0), (2, 1), (2, 1), (2, 1)]


def test_a_label_that_nobody_predicts_gets_its_likeliest_rows():
    second = np.linspace(0, 0.4, 400)
    chances, rng = np.stack([1 - second, second], axis=1), np.random.default_rng(0)
    drawn, unpredicted = ipet.draw_pseudo_labels(chances, [0, 100], rng)
    assert (sorted(drawn), unpredicted) == ([(row, 1) for row in range(300, 400)], [1])
    drawn, unpredicted = ipet.draw_pseudo_labels(chances, [100, 0], rng, likeliest=True)
    assert (sorted(drawn), unpredicted) == ([(row, 0) for row in range(100)], [])
    assert len(ipet.draw_pseudo_labels(np.array([[1.0, 0.0]]), [1, 4], rng)[0]) == 5


def test_each_comparison_is_one_setting_away():
    rows = [Row(str(i), ("goal",), i % 3) for i in range(9)]

    def kinds(**changes):
        stages = RunPlan(clozes(), Data(rows, rows, rows), make_settings("paper", **changes)).stages
        return collections.Counter(stage.name.split("-")[0] for stage in stages), [
            s.weights for s in stages if s.weights
        ]

    usual = {"weight": 2, "g0": 6, "classifier": 3}
    assert kinds() == (usual, ["classifier"])
    assert kinds(baseline=True, untrained=True)[0] == usual | {"supervised": 3, "untrained": 2}
    assert kinds(method="supervised", pretrain_steps=5) == (
        {"pretraining": 1, "supervised": 3},
        ["pretrained", "classifier"],
    )
    assert kinds(method="ipet", skip_generations=[2])[0] == usual | {"g1": 6, "g3": 6}
    assert kinds(distill=False, repetitions=1) == ({"weight": 2, "g0": 2}, ["models/g0-p0-r0", "models/g0-p1-r0"])


def test_scores_by_hand():
    rows = [Row("", ("",), label, group) for label, group in [(0, "de"), (0, "de"), (1, "de"), (1, "fr"), (None, "fr")]]
    score = results.score(rows, [np.eye(3)[[0, 1, 1, 1, 2]], np.eye(3)[[0, 0, 1, 1, 2]]])
    assert (score["rows"], score["accuracy"], score["accuracies"]) == (4, 0.875, [0.75, 1])
    assert score["deviation"] == pytest.approx(0.25 / math.sqrt(2))
    assert score["macro_f1"] == pytest.approx(((2 / 3 + 4 / 5) / 2 + 1) / 2)
    assert score["confusion"] == [[1, 1, 0], [0, 2, 0], [0, 0, 0]]
    assert {name: group["macro_f1"] for name, group in score["groups"].items()} == pytest.approx({"de": 5 / 6, "fr": 1})


def test_the_surest_pseudo_labels_come_from_the_likelier_half_of_a_label_s_rows():
    first = np.linspace(0.01, 0.99, 40)
    chances, rng = np.stack([first, 1 - first], axis=1), np.random.default_rng(0)
    drawn, _ = ipet.draw_pseudo_labels(chances, [10, 15], rng, surest=True)
    assert sorted(drawn) == [(row, 1) for row in range(15)] + [(row, 0) for row in range(30, 40)]
