"""What we hand to TRL and to lm-evaluation-harness, read by those tools themselves."""

import json

import decoders
import numpy as np
import pytest
import support
from model_folders import auto_tokenizer, write_t5

import coat_jax
from coat_jax.inference.scoring import scorer_of
from coat_jax.models.family import Request
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import Rules

INFO = {"strategy": "info", "k": 2, "limit": 4}


@pytest.fixture(scope="module", params=["qwen3", "llama"])
def chat_dir(request, tmp_path_factory):
    return decoders.write_chat(tmp_path_factory.mktemp(request.param), request.param)


def our_ids(data, model, prompt_format):
    rules = Rules(strategy="info", k_min=2, k_max=2)
    made = Construction(coat_jax.open_source(data), coat_jax.open_model(model), rules, prompt_format=prompt_format)
    rows = {one.id: i for i, one in enumerate(coat_jax.open_source(data).examples("train"))}
    for record in coat_jax.construct(data, model=model, prompt_format=prompt_format, **INFO):
        episode = made.episodes.draw(rows[record["id"]])
        shown = [next(one for one in episode.candidates if one.id == name) for name in record["demonstrations"]]
        request = episode.request(shown)
        yield request.prompt.tolist(), request.targets[0].tolist()


def test_rows_have_trl_s_fields_and_the_same_picks(chat_dir, qa_file, tmp_path, coat):
    flags = [qa_file, "--model", chat_dir, "--k", 2, "--candidates", 3, "--limit", 2]
    rows = {}
    for name in ("messages", "prompt-completion"):
        out = tmp_path / f"{name}.jsonl"
        assert coat("construct", *flags, "--prompt-format", "chat", "--format", name, "--out", out)[0] == 0
        rows[name] = support.read_jsonl(out)
    answers = {row["id"]: row["answer"] for row in support.qa_rows(60)}
    for chat, plain in zip(*rows.values(), strict=True):
        assert list(chat) == ["id", "messages", "demonstrations", "scores"]
        assert list(plain) == ["id", "prompt", "completion", "demonstrations", "scores"]
        assert [turn["role"] for turn in chat["messages"]] == ["user", "assistant"] * 3
        expected = [answers[name] for name in (*chat["demonstrations"], chat["id"])]
        assert [turn["content"] for turn in chat["messages"][1::2]] == expected
        assert (chat["scores"], len(chat["scores"])) == (plain["scores"], 2)
        tokenizer = auto_tokenizer(chat_dir)
        prompt, target = decoders.chat_ids(tokenizer, chat["messages"])
        assert tokenizer(plain["prompt"] + plain["completion"]).input_ids == [*prompt, *target]


def trl_batches(rows, model, out):
    """Trains for an update, and gives each row's ids and those that the loss covers."""
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    settings = trl.SFTConfig(out, max_steps=1, use_cpu=True, bf16=False, save_strategy="no", max_length=None)
    trainer = trl.SFTTrainer(str(model), settings, train_dataset=datasets.Dataset.from_list(rows))
    assert np.isfinite(trainer.train().training_loss)
    batches = [trainer.data_collator([row]) for row in trainer.train_dataset]
    return [(one["input_ids"][0].tolist(), [i for i in one["labels"][0].tolist() if i != -100]) for one in batches]


@pytest.mark.parametrize("prompt_format", ["paper", "chat"])
def test_trl_s_loss_covers_our_target_and_ends_in_the_end_token(chat_dir, qa_file, prompt_format, tmp_path):
    rows = coat_jax.construct(qa_file, model=chat_dir, format="prompt-completion", prompt_format=prompt_format, **INFO)
    added = [auto_tokenizer(chat_dir).eos_token_id] * (prompt_format == "paper")
    expected = [
        ([*prompt, *target, *added], [*target, *added]) for prompt, target in our_ids(qa_file, chat_dir, prompt_format)
    ]
    assert trl_batches(rows, chat_dir, tmp_path) == expected


def test_trl_reads_messages_as_the_ids_that_we_train_on(chat_dir, qa_file, tmp_path):
    rows = coat_jax.construct(qa_file, model=chat_dir, format="messages", **INFO)
    for (ids, _), (prompt, target) in zip(
        trl_batches(rows, chat_dir, tmp_path), our_ids(qa_file, chat_dir, "chat"), strict=True
    ):
        assert ids[: len(prompt) + len(target)] == [*prompt, *target]


def test_the_manual_s_trl_example_trains(llama_dir, qa_file, tmp_path, monkeypatch):
    pytest.importorskip("trl")
    monkeypatch.chdir(tmp_path)
    support.write_jsonl(tmp_path / "rows.jsonl", coat_jax.construct(qa_file, format="prompt-completion", **INFO))
    code, _ = support.doc_blocks("how-to/other_tools", "python")
    exec(code.replace("HuggingFaceTB/SmolLM2-135M", str(llama_dir)), {})
    assert (tmp_path / "runs/trl/checkpoint-2/model.safetensors").exists()


@pytest.mark.parametrize("kind", ["decoder", "t5"])
def test_the_harness_gives_an_export_our_log_likelihoods(kind, llama_dir, qa_file, tmp_path, coat):
    pytest.importorskip("lm_eval")
    run, export = tmp_path / "run", tmp_path / "my-model"
    model = write_t5(tmp_path / "t5") if kind == "t5" else llama_dir
    coat_jax.train(qa_file, model=model, out=run, steps=1, batch_size=2, strategy="info", k=2)
    assert coat("export", run, "--out", export)[0] == 0
    rows = coat_jax.construct(qa_file, model=export, format="prompt-completion", **INFO)
    support.write_jsonl(tmp_path / "rows.jsonl", rows)
    (tmp_path / "coat_rows.yaml").write_text(support.doc_blocks("how-to/other_tools", "yaml")[0])
    if kind == "t5":
        code = support.doc_blocks("how-to/other_tools", "python")[-1]
        flags = ["-c", code + "import json; json.dump(results['samples']['coat_rows'], open('samples.json', 'w'))"]
    else:
        command = support.doc_blocks("how-to/other_tools", "sh")[-1].splitlines()[-1]
        flags = ["-m", *command.split(), "--log_samples", "--output_path=out"]
    result = support.run_python(*flags, cwd=tmp_path, HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=str(tmp_path))
    assert result.returncode == 0, result.stderr[-3000:]
    (file,) = tmp_path.rglob("samples*.json*")
    samples = json.loads(file.read_text()) if kind == "t5" else support.read_jsonl(file)
    theirs = [float(row["filtered_resps"][0][0]) for row in samples]
    requests = [Request.whole(*map(np.array, ids)) for ids in our_ids(qa_file, export, "paper")]
    ours = [one[: -1 if kind == "t5" else None].sum() for one in scorer_of(coat_jax.load_model(run))(requests)]
    assert theirs == pytest.approx(ours, abs=1e-3)
