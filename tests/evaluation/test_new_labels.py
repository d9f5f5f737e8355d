"""The test of new labels, and the study that uses it."""

import collections
import json

import labelled
import numpy as np
import pytest
import support
import yaml

from coat_jax.data.example import Example
from coat_jax.data.label_words import is_for_tests
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.suites import new_labels
from coat_jax.study.design import Design
from coat_jax.study.spec import load_study


def examples(count, **settings):
    return [Example(row["id"], row["text"], row["label"]) for row in labelled.rows(count, **settings)]


@pytest.mark.parametrize("classes", [2, 5])
def test_the_three_conditions_differ_in_their_labels_alone(classes):
    samples, pool = examples(150, classes=classes, start=100), examples(30, classes=classes)
    real = {one.input: one.targets[0] for one in [*samples, *pool]}
    records = Prompts(new_labels.from_examples("places", samples, pool), Protocol()).records
    lasts = []
    for own, made_up, flipped in zip(records[::3], records[1::3], records[2::3], strict=True):
        assert own["demonstrations"] == made_up["demonstrations"] == flipped["demonstrations"]
        for record in (own, made_up, flipped):
            shown, asked = labelled.lines_of(record["prompt"])
            assert collections.Counter(label for _, label in shown) == dict.fromkeys(record["labels"], 2)
            assert len(record["labels"]) == min(classes, 3)
            assert {label for text, label in shown if real[text] == real[asked]} == set(record["references"])
            assert all((real[text] == label) == (record is own) for text, label in shown)
        assert flipped["labels"] == own["labels"]
        assert all(map(is_for_tests, made_up["labels"]))
        lasts.append(shown[-1][1] == flipped["references"][0])
    assert np.mean(lasts) == pytest.approx(1 / min(classes, 3), abs=0.13)


def test_every_class_is_asked_about_equally_often_however_common_it_is():
    samples = [one for i, one in enumerate(examples(200, start=100)) if i < (200, 60, 40, 8)[i % 4]]
    task = new_labels.from_examples("places", samples, examples(20))
    for limit, each in ((None, 10), (12, 4)):
        records = Prompts(task, Protocol(limit=limit)).records[::3]
        assert list(collections.Counter(one["references"][0] for one in records).values()) == [each] * 3
        assert all("in Bern" not in one["labels"] for one in records)


def test_the_preset_s_arms_differ_only_in_labels_and_picking():
    design = Design(load_study("labels"), "out")
    first, *others = [one.recipes[0].settings() for one in design.replicates]
    differing = {name for other in others for name in first if other[name] != first[name]}
    assert differing == {"model_dir", "random_seed", "label_shares", "strategy", "candidates", "pick_after"}


def test_a_study_of_labels(coat, tiny_dir, tmp_path):
    rows = labelled.rows(24, classes=2)
    (tmp_path / "sst5").mkdir()
    (tmp_path / "customer_reviews").mkdir()
    for file in ("sst5/stsa.fine.train", "sst5/stsa.fine.test", "customer_reviews/custrev.all"):
        (tmp_path / file).write_text("".join(f"{i % 3 % 2} {row['text']}\n" for i, row in enumerate(rows)))
    study = yaml.safe_load((support.ROOT / "tasks/studies/labels.yaml").read_text())
    settings = support.small_run(tiny_dir, labelled.write(tmp_path / "rows.jsonl", 80))
    settings |= {"concept": "label-mapping", "allow_unknown": True, "data_dir": str(tmp_path), "batch_size": 4}
    settings |= {"train_steps": 2, "warmup_steps": 0, "learning_rate": 0.1, "max_target_tokens": 8}
    study |= {"seeds": [1, 2], "settings": settings, "stages": {"only": {}}, "contrasts": [["fresh", "untrained"]]}
    study["arms"] = {name: study["arms"][name] for name in ("real", "fresh")}
    study["evaluation"] = {"tasks": ["new_labels"], "limit": 4}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    status, out, err = coat("study", tmp_path / "study.yaml", "--out", tmp_path / "out")
    assert status == 0, err
    assert "fresh - untrained" in out
    assert (tmp_path / "out" / "labels.png").stat().st_size

    def accuracy(name):
        samples = support.read_jsonl(tmp_path / "out" / "evaluations" / name / "samples.jsonl")
        assert len(samples) == 2 * 4 * 3
        return np.mean([one["references"] == [one["prediction"]] for one in samples if one["condition"] == "nonsense"])

    found = json.loads((tmp_path / "out" / "results.json").read_text())["differences"]["all sets"]
    expected = [accuracy(f"fresh-{seed}") - accuracy("untrained") for seed in (1, 2)]
    assert found["fresh - untrained"]["nonsense"]["by_seed"] == pytest.approx(expected)
    for arm in ("real", "fresh"):
        prompts = support.read_jsonl(tmp_path / "out" / "runs" / f"{arm}-1" / "only" / "prompts.jsonl")
        assert {row["label_kind"] for row in prompts} == {arm}
