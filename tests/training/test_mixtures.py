"""Runs on several sources, and on labelled rows."""

import collections
import json
import shutil

import decoders
import jax
import labelled
import numpy as np
import pytest
import support

from coat_jax.cli.main import main
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import Reading, find_tasks
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.models.loading import load_model, open_model
from coat_jax.selection.episode import at_step
from coat_jax.training.embedded import train
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.job import prepare
from coat_jax.training.objective import Batching, microbatches
from coat_jax.training.recipe import Recipe


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return [str(labelled.write(folder / f"{name}.jsonl", 80, start=start)) for name, start in (("a", 0), ("b", 100))]


@pytest.fixture(scope="module")
def recipe(tiny_dir, tables):
    def build(folder, **changes):
        settings = support.small_run(tiny_dir, tables[0]) | {"mixture_or_task_name": tables, "rates": [3, 1]}
        settings |= {"concept": "label-mapping", "allow_unknown": True, "batch_size": 4, "max_target_tokens": 8}
        settings |= {"train_steps": 4, "eval_period": 2, "save_period": 1, "pick_after": 1, "strategy": "coat"}
        return Recipe.from_settings(settings | {"model_dir": str(folder), **changes})

    return build


@pytest.fixture(scope="module")
def finished(recipe, tmp_path_factory):
    train(recipe(folder := tmp_path_factory.mktemp("run")))
    return folder


def test_episodes_follow_the_rates_and_keep_to_their_source(finished, tables):
    prompts = support.read_jsonl(finished / "prompts.jsonl")
    assert collections.Counter(row["source"] for row in prompts) == {tables[0]: 12, tables[1]: 4}
    for row in prompts:
        assert {row["id"], *row["demonstrations"]} <= {one["id"] for one in support.read_jsonl(row["source"])}


def test_sources_draw_their_labels_and_places_apart(recipe, tmp_path):
    job = prepare(recipe(tmp_path, rates=None, label_shares={"fresh": 1}))
    for episodes in (job.episodes, job.validation_episodes):
        batch = at_step(episodes, 0, 40)
        assert len({tuple(episode.labels.values()) for episode in batch}) == 40
        orders = [[[*one.labels.values()].index(label) for label in (*one.places, one.sample.label)] for one in batch]
        assert orders[::2] != orders[1::2]


def test_each_source_is_validated(finished, tables):
    for row in support.read_jsonl(finished / "validation.jsonl"):
        first, second = (row["sources"][name] for name in tables)
        assert first["loss"] != second["loss"]
        for figure in ("loss", "accuracy"):
            assert row[figure] == pytest.approx(0.75 * first[figure] + 0.25 * second[figure])


def test_picking_starts_after_its_warm_up(finished):
    assert ["likelihood" in row for row in support.read_jsonl(finished / "metrics.jsonl")] == [False, True, True, True]


def test_a_mixture_resumes_exactly_and_not_with_other_rates_or_rows(finished, recipe, tables, tmp_path):
    train(recipe(tmp_path / "run", train_steps=2))
    with pytest.raises(CoatError, match="RATES was"):
        train(recipe(tmp_path / "run", rates=[1, 1]))
    with pytest.raises(CoatError, match="the order, a rate or a row of"):
        train(recipe(tmp_path / "run", mixture_or_task_name=tables[::-1]))
    train(recipe(tmp_path / "run"))
    assert support.run_record(tmp_path / "run") == support.run_record(finished)
    assert load_recipe([finished / "operative_config.gin"]) == prepare(recipe(finished)).recipe


def test_a_model_trained_on_labels_ranks_without_flags_even_when_exported(coat, finished, tmp_path):
    assert coat("export", finished, "--out", tmp_path / "model")[0] == 0
    assert open_model(tmp_path / "model").history.data == ("a.jsonl + b.jsonl",)
    demos = labelled.write(tmp_path / "demos.jsonl", 6, classes=3)
    asking = "predict", "--model", tmp_path / "model", "--demos", demos, "Ann lives in Oslo.", "--max-target-tokens=8"
    assert len(json.loads(coat(*asking)[1])["probabilities"]) == 3
    assert "probabilities" not in json.loads(coat(*asking, "--no-rank")[1])
    asked = labelled.write(tmp_path / "asked.jsonl", 3, classes=3, start=30)
    assert (
        "Macro-F1" in coat("eval", "--model", finished, "--tasks", asked, "--demos", demos, "--out", tmp_path / "e")[1]
    )
    assert all("confidence" in row for row in support.read_jsonl(tmp_path / "e" / "samples.jsonl"))


def test_eval_takes_a_run_s_fields_and_instruction_as_predict_does(coat, finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["reading"] |= {"fields": {"input": "body", "target": "team"}, "instruction": "Where?"}
    (run / "run.json").write_text(json.dumps(manifest))
    rows = [{"body": row["text"], "team": row["label"]} for row in labelled.rows(5, classes=2)]
    demos, asked = (
        support.write_jsonl(tmp_path / "d.jsonl", rows[:4]),
        support.write_jsonl(tmp_path / "a.jsonl", rows[4:]),
    )
    answer = json.loads(coat("predict", asked, "--model", run, "--demos", demos)[1])
    assert coat("eval", "--model", run, "--tasks", asked, "--demos", demos, "--out", tmp_path / "e")[0] == 0
    (sample,) = support.read_jsonl(tmp_path / "e" / "samples.jsonl")
    assert sample["prompt"].startswith("Where?\n")
    assert sample["probabilities"] == pytest.approx(answer["probabilities"])


def test_a_small_file_has_a_row_of_each_class_held_out(recipe, tmp_path):
    table = str(labelled.write(tmp_path / "a.jsonl", 6, classes=2))
    job = prepare(recipe(tmp_path / "run", mixture_or_task_name=table, rates=None))
    assert (job.episodes.size, job.validation_episodes.size) == (4, 2)


def test_questions_and_labelled_rows_mix(recipe, tables, qa_file, tmp_path):
    task = tmp_path / "task.yaml"
    task.write_text(f"name: places\nsplits: {{train: {tables[0]}}}\nconcept: label-mapping\n")
    job = prepare(recipe(tmp_path / "run", mixture_or_task_name=[str(task), str(qa_file)], rates=None, concept=None))
    found = [one.record(one.unpicked()) for one in at_step(job.episodes, 0, 4)]
    assert ["label_kind" in record for record in found] == [True, False, True, False]


def test_held_out_classes_are_validated_and_never_trained_on(recipe, tables, tmp_path):
    job = prepare(recipe(tmp_path, mixture_or_task_name=tables[0], rates=None, held_out_concepts=0.5))
    trained, validated = (
        {name for episode in at_step(episodes, 0, 30) for name in episode.labels}
        for episodes in (job.episodes, job.validation_episodes)
    )
    assert len(trained) == len(validated) == 2
    assert trained.isdisjoint(validated)
    assert set(job.folder.read_manifest()["held_out_concepts"]) == validated
    (task := tmp_path / "task.yaml").write_text(f"name: a\nsplits: {{train: {tables[0]}}}\nconcept: label-mapping\n")
    (unseen,) = find_tasks(task, reading=Reading(unseen_by=str(tmp_path)))
    assert {frozenset(one["labels"]) for one in Prompts(unseen, Protocol()).records[::3]} == {frozenset(validated)}


@pytest.mark.torch
@pytest.mark.parametrize("learns", [True, False])
def test_a_decoder_s_loss_covers_the_demonstrations_that_can_be_solved(recipe, llama_dir, tmp_path, learns):
    changes = {"pretrained_model": str(llama_dir), "k_min": 5, "k_max": 5, "candidates": 5, "max_prompt_tokens": 400}
    job = prepare(recipe(tmp_path, **changes, learn_from_demonstrations=learns, dropout_rate=0.0))
    model, theirs, episodes = load_model(llama_dir), decoders.load(llama_dir), job.episodes
    batch = at_step(episodes, 0, 3)
    expected, answers = [], 0
    for episode in batch:
        record = episode.record(episode.unpicked())
        (shown, asked), losses = labelled.lines_of(record["inputs"]), []
        for place, (text, label) in enumerate([*shown, (asked, record["targets"])]):
            before = {one for _, one in shown[:place]}
            if place == len(shown) or (learns and label in before and len(before) > 1):
                ids = model.tokenizer.encode_prompt(model.prompt_format.prompt(shown[:place], text))
                losses.append(
                    -decoders.target_log_probs(theirs, ids, model.tokenizer.encode_target(label)).mean().item()
                )
        expected.append(np.mean(losses))
        answers += len(losses)
    assert (answers > 3) == learns
    requests = [one.request(one.unpicked()) for one in batch]
    spans = [one.taught_answers(one.unpicked()) for one in batch]
    parts = microbatches(job.family, requests, Batching.fixed(1, 2), 0, 0, spans)
    loss = sum(jax.jit(objective)(model.params, rows, shared) for objective, rows, shared in parts)
    assert float(loss) == pytest.approx(np.mean(expected), abs=1e-4)


def test_the_flags_of_a_mixture_and_of_labels(tiny_dir, tables, tmp_path, monkeypatch):
    def stop(recipe, final_weights_only):
        raise StopIteration(recipe)

    monkeypatch.setattr("coat_jax.cli.train.train_with_progress", stop)
    words = ["train", "--data", tables[0], "--data", tables[1], "--model", str(tiny_dir), "--out", str(tmp_path)]
    with pytest.raises(StopIteration) as stopped:
        main([*words, "--rates", "3,1", "--labels", "fresh=3, real", "--classes", "3-5"])
    recipe = stopped.value.value
    assert (recipe.mixture_or_task_name, recipe.rates) == (tables, [3, 1])
    assert (recipe.labels.label_shares, recipe.labels.classes_max) == ({"fresh": 3, "real": 1}, 5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rates", "1"], "a number for each"),
        (["--rates", "1,0"], "greater than 0"),
        (["--labels", "fresh", "--concept", "first-word"], "--concept label-mapping"),
        (["--labels", "new=1"], "one of fresh, permuted, real"),
        (["--labels", "fresh=0"], "not all 0"),
        (["--labels", "fresh=x"], "such as fresh=3"),
        (["--classes", "1"], "at least 2"),
        (["--validation", "dev.jsonl"], "can't serve several sources"),
    ],
)
def test_mistakes_are_named(tiny_dir, tables, tmp_path, capsys, flags, message):
    words = ["train", "--data", tables[0], "--data", tables[1], "--model", str(tiny_dir), "--out", str(tmp_path)]
    assert main([*words, *flags]) == 2
    assert message in capsys.readouterr().err


def test_construct_writes_episodes_of_labels(coat, tiny_dir, tables, tmp_path):
    out = tmp_path / "prompts.jsonl"
    flags = "--concept=label-mapping", "--labels=permuted", "--classes=3", "--k=4", "--strategy=info", "--limit=5"
    assert coat("construct", tables[0], "--model", tiny_dir, "--out", out, *flags)[0] == 0
    found = [(row["label_kind"], len(row["concept"]), len(row["demonstrations"])) for row in support.read_jsonl(out)]
    assert found == [("permuted", 3, 4)] * 5


def test_a_seqio_mixture_gives_its_tasks_and_their_rates(recipe, tables, tmp_path):
    import seqio

    from coat_jax import tasks

    tasks.use_model(open_model(recipe(tmp_path).pretrained_model))
    for name, table in zip(("places_a", "places_b"), tables, strict=True):
        shutil.copy(table, tmp_path / f"{name}.jsonl")
        (tmp_path / f"{name}.yaml").write_text(f"name: {name}\nsplits: {{train: {name}.jsonl}}\n")
        tasks.register_task_file(tmp_path / f"{name}.yaml")
    seqio.MixtureRegistry.add("places", [("places_a", 6), ("places_b", 2)])
    mixed = prepare(recipe(tmp_path / "mixed", mixture_or_task_name="places", rates=None)).episodes
    assert dict(zip(mixed.names, mixed.rates, strict=True)) == {"places_a": 0.75, "places_b": 0.25}
    of_files = prepare(recipe(tmp_path / "files")).episodes
    ours, theirs = ([one.text(one.unpicked()) for one in at_step(some, 0, 8)] for some in (mixed, of_files))
    assert ours == theirs
