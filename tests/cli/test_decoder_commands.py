"""Every command with a decoder-only model: a small GPT-2, whose 160 positions hold only a few demonstrations."""

import json

import decoders
import pytest
import support
import yaml
from model_folders import auto_tokenizer

from coat_jax.cli.main import main
from coat_jax.inference.clusters import embed
from coat_jax.models.loading import load_model

SHORT = "--max-target-tokens=8"
RENAMED = {"question": "q", "context": "notes", "answer": "gold", "id": "id"}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return decoders.write(tmp_path_factory.mktemp("gpt2"), "gpt2")


def lengths(model, prompts):
    return list(map(len, auto_tokenizer(model)(prompts).input_ids))


def test_constructed_prompts_lose_demonstrations_to_the_positions(coat, gpt2, qa_file, tmp_path):
    out = tmp_path / "prompts.jsonl"
    status, _, err = coat(
        "construct", qa_file, "--model", gpt2, SHORT, "--k=2-30", "--candidates=8", "--limit=4", "--out", out
    )
    assert status == 0, err
    assert "160 positions, so a prompt may have 152 tokens" in err
    rows = support.read_jsonl(out)
    assert all(120 < length <= 152 for length in lengths(gpt2, [row["inputs"] for row in rows]))
    assert all(2 <= len(row["demonstrations"]) == len(row["scores"]) < 8 for row in rows)


def test_predict_shows_what_fits_and_refuses_an_input_that_doesn_t(coat, gpt2, qa_file):
    status, out, err = coat("predict", "--model", gpt2, "--demos", qa_file, SHORT, "Who lives in Rome?")
    assert status == 0, err
    assert "only some demonstrations within 152 tokens" in err
    assert 2 <= len(json.loads(out)["demonstrations"]) < 12
    status, _, err = coat("predict", "--model", gpt2, SHORT, "Who? " * 200)
    assert status == 2
    assert "only 160 positions" in err


def test_eval_drops_and_counts_demonstrations_beyond_the_positions(coat, gpt2, llama_dir, qa_file, tmp_path):
    for model, name in ((gpt2, "a"), (llama_dir, "b")):
        status, _, err = coat(
            "eval", "--model", model, "--tasks", qa_file, "--k=9", "--limit=3", SHORT, "--out", tmp_path / name
        )
        assert status == 0, err
    rows = support.read_jsonl(tmp_path / "a/samples.jsonl")
    assert max(lengths(gpt2, [row["prompt"] for row in rows])) <= 152
    (counts,) = json.loads((tmp_path / "a/results.json").read_text())["left_out"].values()
    assert counts == {"beyond_positions": sum(9 - len(row["demonstrations"]) for row in rows)}
    assert "too few positions" in coat("compare", tmp_path / "a", tmp_path / "b")[2]


@pytest.fixture(scope="module")
def exported(gpt2, tmp_path_factory):
    home = tmp_path_factory.mktemp("trained")
    rows = [{RENAMED[name]: value for name, value in row.items()} for row in support.qa_rows(60)]
    data = support.write_jsonl(home / "mine.jsonl", rows)
    flags = f"{SHORT} --k=2 --candidates=3 --steps=1 --batch-size=2 --concept=clusters:2 --prompt-format=authors"
    flags += " --input-field=q --context-field=notes --target-field=gold --instruction=`Reply`|<b>"
    assert main(f"train --data {data} --model {gpt2} --out {home}/run {flags}".split()) == 0
    assert main(f"export {home}/run --out {home}/model".split()) == 0
    return home


def test_a_run_takes_the_model_s_usual_dropout_and_positions(exported):
    recipe = json.loads((exported / "run/run.json").read_text())["recipe"]
    assert (recipe["dropout_rate"], recipe["max_prompt_tokens"]) == (0.1, 152)


def test_an_export_knows_its_fields_instruction_and_format(coat, exported, monkeypatch):
    from coat_jax.inference.answering import Answerer

    asked = []
    monkeypatch.setattr(Answerer, "in_order", lambda _, prompts: asked.extend(prompts) or ["x"] * len(prompts))
    data, command = exported / "mine.jsonl", ["predict", "--model", exported / "model", SHORT, "--k=1"]
    status, _, err = coat(*command, "--demos", data, data)
    assert status == 0, err
    first, second = support.qa_rows(2)
    shown, query = (f"Question: {row['question']} Context: {row['context']} Answer:" for row in (first, second))
    assert asked[1] == f"`Reply`|<b>\n{shown} {first['answer']}\n{query}"
    usual = support.write_jsonl(exported / "usual.jsonl", [second])
    assert coat(*command, "--instruction=", usual)[0] == 0
    assert asked[-1] == query


@pytest.mark.torch
def test_clusters_are_of_the_mean_of_the_last_states(gpt2):
    texts, tokenizer, theirs = ["Who lives in Oslo?", "Where"], auto_tokenizer(gpt2), decoders.load(gpt2).transformer
    for text, ours in zip(texts, embed(load_model(gpt2), texts), strict=True):
        expected = theirs(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0)
        assert ours == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_a_study(coat, gpt2, qa_file, tmp_path):
    settings = support.small_run(gpt2, qa_file) | {"max_prompt_tokens": 3072, "k_max": 2, "lora_rank": 2}
    study = {"seeds": 1, "settings": settings, "stages": {"only": {"settings": {"train_steps": 1}}}}
    study |= {"arms": {"random": {"strategy": "random"}, "coat": {"strategy": "coat"}}}
    study |= {"evaluation": {"tasks": str(qa_file), "limit": 3, "max_target_tokens": 8}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    status, _, err = coat("study", tmp_path / "study.yaml", "--out", tmp_path / "out")
    assert status == 0, err
    assert len(support.read_jsonl(tmp_path / "out/evaluations/coat-1/samples.jsonl")) == 3


def test_the_self_test(coat, gpt2, tmp_path, monkeypatch):
    monkeypatch.setattr("coat_jax.planning.devices.matmul_rate", lambda: 1e11)
    checks = ["scorer_on_all_devices", "fused_attention", "longest_prompt_fits"]
    status, out, _ = coat("selftest", "--model", gpt2, "--only", *checks, "--out", tmp_path / "report.json")
    assert status == 0, out
    assert {check["name"] for check in json.loads((tmp_path / "report.json").read_text())["checks"]} == set(checks)
