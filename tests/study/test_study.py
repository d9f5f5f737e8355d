import json
import shutil
import subprocess
import sys

import filelock
import numpy as np
import pytest
import support
import yaml
from scipy import stats

from coat_jax.cli.main import main
from coat_jax.data.prompt import PromptFormat
from coat_jax.data.store import open_store
from coat_jax.errors import CoatError
from coat_jax.selection.episode import at_step
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.picking import select
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source
from coat_jax.study import toy
from coat_jax.study.design import Design
from coat_jax.study.findings import Estimate
from coat_jax.study.spec import load_study


def write_study(path, **changes):
    """The small preset, cut to seconds."""
    study = yaml.safe_load((support.ROOT / "tasks/studies/small.yaml").read_text())
    study["toy"] |= {"train_rows": 600, "evaluation_rows": 60}
    study["toy"]["generator"] |= {"chain_count": 40}
    study["toy"]["model"] |= {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_layers": 1, "num_decoder_layers": 1}
    study["settings"] |= {"batch_size": 4, "microbatch_size": 1, "validation_prompts": 4, "allow_unknown": True}
    study["shared"]["settings"] |= {"train_steps": 30, "warmup_steps": 1, "learning_rate": 0.03}
    study["stages"]["branch"]["settings"] |= {"train_steps": 2, "warmup_steps": 0, "learning_rate": 0.03}
    study["arms"].pop("info")
    study["evaluation"] |= {"control_points": 90}
    path.write_text(yaml.safe_dump(study | {"seeds": [1, 2]} | changes, sort_keys=False))
    return path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("study")
    command = ["study", str(write_study(home / "tiny.yaml")), "--out", str(home / "out")]
    assert main(command) == 1
    assert [path.name for path in (home / "out/evaluations").iterdir()] == ["control-30"]
    assert main([*command, "--despite-control", "--only", "coat-2"]) == 0
    assert not (home / "out/runs/coat-1").exists()
    assert main([*command, "--despite-control"]) == 0
    return command, home / "out"


def test_arms_branch_from_one_model_and_train_on_the_same_samples(finished):
    runs = finished[1] / "runs"
    shown = {run.parent.name: support.read_jsonl(run / "prompts.jsonl") for run in runs.glob("*/branch")}
    samples = {name: [row["id"] for row in rows] for name, rows in shown.items()}
    assert samples["coat-1"] == samples["random-1"] != samples["random-2"] == samples["coat-2"]
    concepts = {row["id"]: row["concept"] for row in support.read_jsonl(finished[1] / "data" / toy.TRAIN)}
    for name, rows in shown.items():
        sharing = [concepts[one] == row["concept"] for row in rows for one in row["demonstrations"]]
        assert all(sharing) == name.startswith("coat")
        manifest = json.loads((runs / name / "branch/run.json").read_text())
        assert manifest["started_from"] == str(runs / "shared/checkpoint_30")


def test_no_concept_is_in_two_parts(finished):
    files = (toy.TRAIN, toy.VALIDATION_CONCEPTS, toy.TEST_CONCEPTS)
    parts = [{row["concept"] for row in support.read_jsonl(finished[1] / "data" / name)} for name in files]
    assert len(set().union(*parts)) == sum(map(len, parts))


def test_the_results_follow_from_the_samples_and_admit_a_failed_control(finished):
    out = finished[1]

    def score(model, condition):
        rows = support.read_jsonl(out / "evaluations" / model / "samples.jsonl")
        return np.mean([row["score"] for row in rows if row["condition"] == condition])

    results = json.loads((out / "results.json").read_text())
    gains = {arm: [score(f"{arm}-{s}", "concept") - score(f"{arm}-{s}", "random") for s in (1, 2)] for arm in ARMS}
    scores, differences = (results[key]["test_concepts"] for key in ("scores", "differences"))
    assert scores["coat"]["concept"]["by_seed"] == pytest.approx([score(f"coat-{s}", "concept") for s in (1, 2)])
    assert scores["coat"]["concept"]["value"] > 0
    assert differences["coat - random"]["gain"]["by_seed"] == pytest.approx(np.subtract(gains["coat"], gains["random"]))
    assert (results["control"]["holds"], "uninformative" in (out / "report.html").read_text()) == (False, True)
    assert all("uninformative" in (out / f"report.tables.{kind}").read_text() for kind in ("csv", "tex"))
    assert (out / "concepts.png").read_bytes().startswith(b"\x89PNG")


ARMS = ("random", "coat")
KEPT = ("study.json", "results.json", "runs/coat-1/branch/metrics.jsonl")


def test_a_finished_study_is_not_redone_nor_mixed_with_another(finished, coat, tmp_path):
    command, out = finished
    before = [(out / name).read_bytes() for name in KEPT]
    status, printed, _ = coat(*command, "--despite-control")
    assert (status, "coat - random" in printed, "uninformative" in printed) == (0, True, True)
    assert "LEARNING_RATE was" in coat(*command, "--gin.LEARNING_RATE=0.5")[2]
    assert "TRAIN_STEPS of the stage branch was 2" in coat(*command, "--gin.TRAIN_STEPS=30")[2]
    assert [(out / name).read_bytes() for name in KEPT] == before
    manifest = out / "runs/random-1/branch/run.json"
    manifest.write_text(manifest.read_text().replace("checkpoint_30", "checkpoint_20"))
    assert "whose best is now checkpoint_30" in coat(*command, "--despite-control")[2]
    manifest.write_text(manifest.read_text().replace("checkpoint_20", "checkpoint_30"))


def test_a_study_that_has_moved_takes_other_tasks(finished, coat, tmp_path):
    command, out = finished
    moved = shutil.copytree(out, tmp_path / "moved")
    own = support.write_jsonl(tmp_path / "own.jsonl", support.read_jsonl(out / "data" / toy.VALIDATION)[:8])
    status, _, err = coat(*command, "--out", moved, "--despite-control", "--tasks", own)
    results = json.loads((moved / "results.json").read_text())
    assert (status, list(results["scores"]), results["control"]["holds"]) == (0, ["own"], False), err
    (moved / "study.json").write_text("{")
    assert "study.json is damaged" in coat(*command, "--out", moved)[2]


def test_processes_take_turns_at_what_the_arms_share(finished):
    command, out = finished
    arguments = [sys.executable, "-m", "coat_jax", *command, "--despite-control", "--only", "coat-1"]
    with filelock.FileLock(out / ".lock"):
        process = subprocess.Popen(arguments, env=support.environment(), stderr=subprocess.PIPE, text=True)
        assert any("Waiting for another process" in line for line in process.stderr)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors


def test_the_interval_over_seeds_is_student_s():
    scores_N1S = np.random.default_rng(0).random((200, 1, 3)) + np.array([0.3, 0, -1.2])
    estimate, expected = Estimate.of(scores_N1S, (-2, 2)), stats.ttest_1samp(scores_N1S.mean(axis=(0, 1)), 0)
    assert estimate.over_seeds[1:] == pytest.approx(expected.confidence_interval())
    assert estimate.value == pytest.approx(scores_N1S.mean())
    assert (estimate.over_samples.sign, estimate.is_clear) == (1, False)
    assert not Estimate.of(scores_N1S[..., :1], (-2, 2)).is_clear


def test_a_gain_of_nothing_on_few_samples_still_has_an_interval():
    few, many = (Estimate.of(np.zeros((count, 1, 3)), (-1, 1)).over_samples for count in (10, 100))
    assert few.low < many.low < 0 < many.high < few.high


def test_a_question_keeps_only_its_names_and_numbers():
    settings = load_study("small").toy.model_copy(update={"question": "names", "dropped_words": ("of", "->")})
    question, context = "Is the target of M more than 1?", "target of M -> 4 target of O -> 15"
    assert toy.shortened(settings, question, context) == "M 1 ? target M 4 target O 15"


def test_a_toy_keeps_only_the_answers_asked_for(finished):
    answers = {row["target"] for row in support.read_jsonl(finished[1] / "data" / toy.TRAIN)}
    assert {"yes", "no", "1"} <= answers <= {"yes", "no", "0", "1", "2", "3"}


def test_mixed_episodes_are_half_info_and_half_random(tiny, tmp_path):
    rows = [row | {"concept": i % 40} for i, row in enumerate(support.qa_rows(400))]
    source = open_source(support.write_jsonl(tmp_path / "a.jsonl", rows))
    episodes = Episodes(open_store(source, "train", tiny.tokenizer, PromptFormat()), Rules(strategy="mixed"))
    batch = at_step(episodes, 0, 400)
    sharing = [all(c.concepts == one.episode.sample.concepts for c in one.demonstrations) for one in select(batch)]
    assert 0.42 < np.mean(sharing) < 0.58


def test_the_paper_s_preset_has_its_four_models(tmp_path):
    design = Design(load_study("paper"), tmp_path, ["gin/models/mt5_xl.gin"])
    runs = {one.name: [recipe.settings() for recipe in one.recipes] for one in design.replicates}
    assert list(runs) == [f"{arm}-{seed}" for seed in (1, 2, 3) for arm in ("qa", "random", "info", "coat")]
    (qa,), (first, second) = runs["qa-2"], runs["coat-3"]
    keys = ("mixture_or_task_name", "strategy", "learning_rate", "initial_checkpoint_path", "random_seed")
    assert [[run[key] for key in keys] for run in (qa, first, second)] == [
        ["adversarial_qa", "random", 2e-5, None, 2],
        ["teabreac", "coat", 5e-5, None, 3],
        ["adversarial_qa", "coat", 2e-5, first["model_dir"], 3],
    ]
    assert qa["pretrained_model"] == "google/mt5-xl"


def test_a_study_of_two_stages_on_a_user_s_file(coat, tiny_dir, qa_file, tmp_path):
    settings = support.small_run(tiny_dir, qa_file) | {"train_steps": 1, "warmup_steps": 0, "validation_prompts": 2}
    settings["instruction"] = "Who?"
    arms = {"qa": {"strategy": "random", "stages": "two"}, "info": {"strategy": "info"}}
    study = {"seeds": 1, "settings": settings, "stages": {"one": {}, "two": {}}, "arms": arms}
    study["evaluation"] = {"tasks": str(qa_file), "max_target_tokens": 8, "k": 1}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    status, out, err = coat("study", tmp_path / "mine.yaml", "--out", tmp_path / "out", "--limit", 4)
    assert (status, "info - qa" in out, "No control was run" in out) == (0, True, True), err
    asked = support.read_jsonl(tmp_path / "out/evaluations/qa-1/samples.jsonl")
    assert {row["prompt"].splitlines()[0] for row in asked} == {"Who?"}
    runs = sorted(str(path.parent.relative_to(tmp_path / "out/runs")) for path in tmp_path.rglob("run.json"))
    assert runs == ["info-1/one", "info-1/two", "qa-1/two"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["papre"], "Did you mean 'paper'"),
        (["paper", "--gin.DATA_DIR=nowhere"], "there is no nowhere/adversarial_qa"),
        (["paper", "--control-only"], "has no control"),
        (["paper", "--only", "coat-4"], "has no coat-4"),
        (["paper", "--seeds", "1", "1"], "a seed is given twice"),
        (["paper", "--gin.RANDOM_SEED=4"], "sets RANDOM_SEED for each run itself"),
    ],
)
def test_a_mistake_stops_a_study_before_it_trains(coat, tmp_path, monkeypatch, flags, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    status, _, err = coat("study", *flags, "--out", tmp_path / "out")
    assert (status, message in err, (tmp_path / "out/runs").exists()) == (2, True, False), err


def test_other_toy_settings_need_another_folder(finished):
    with pytest.raises(CoatError, match="other `toy` settings"):
        toy.make_toy(load_study("small").toy, finished[1] / "data")


@pytest.mark.parametrize("nothing", ["null", "~", "None"])
def test_an_arm_can_unset_what_the_study_sets(tmp_path, nothing):
    (tmp_path / "study.yaml").write_text(
        "settings: {mixture_or_task_name: rows.jsonl, lora_rank: 4, tokenizer: mine}\n"
        "stages: {only: {}}\n"
        "evaluation: {held_out: true}\n"
        "seeds: 1\n"
        "arms:\n"
        "  adapter: {strategy: info}\n"
        f"  whole: {{strategy: info, settings: {{lora_rank: {nothing}, tokenizer: {nothing}}}}}\n"
    )
    recipes = [one.recipes[0] for one in Design(load_study(tmp_path / "study.yaml"), tmp_path).replicates]
    assert [(one.workload.lora_rank, one.tokenizer) for one in recipes] == [(4, "mine"), (None, None)]
