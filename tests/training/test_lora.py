"""Training in full and with LoRA against PyTorch and PEFT, and what a run with an adapter stores and exports."""

import dataclasses
import json
import re
import shutil

import decoders
import jax
import numpy as np
import pytest
import safetensors.numpy
import support
import torch_reference
from networks import requests_of, scored

from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError
from coat_jax.inference.prediction import answer
from coat_jax.inference.scoring import scorer_of
from coat_jax.models import lora
from coat_jax.models.config import Lora
from coat_jax.models.export import export_adapter, export_model
from coat_jax.models.loading import load_model, open_model
from coat_jax.models.model import RunAdapter
from coat_jax.models.tensors import checksum
from coat_jax.storage.identity import Identity
from coat_jax.storage.migrations import matches
from coat_jax.training.embedded import train
from coat_jax.training.objective import Batching, microbatches
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.placement import training_layout
from coat_jax.training.recipe import Recipe
from coat_jax.training.step import take_step

LORA = Lora(rank=3, alpha=5.0)
PAIRS = [(prompt[:50], target[:9]) for prompt, target in support.reference_pairs()]
ONE_DEVICE = PmapLayout(tuple(jax.devices()[:1]))


def write_base(folder, kind):
    return support.write_model(folder, support.MT5) if kind == "mt5" else decoders.write(folder, kind)


def their_model(folder, kind):
    return torch_reference.load(folder) if kind == "mt5" else decoders.load(folder)


def their_log_probs(model, prompt, target):
    if model.config.is_encoder_decoder:
        return torch_reference.forward(model, prompt, target).logits[0].log_softmax(-1)[range(len(target)), target]
    return decoders.target_log_probs(model, prompt, target)


def five_updates(family, params, devices=1):
    layout = training_layout(family, tuple(jax.devices()[:devices]), 1 + (devices > 1), devices > 1)
    schedule = Recipe(model_dir="-", mixture_or_task_name="-", **torch_reference.TRAINING).optimizer
    learner = OptaxLearner(layout, schedule, family.param_shapes)
    learner.start(params)
    steps = [
        take_step(learner, microbatches(family, requests_of(PAIRS), Batching.fixed(1, 2), 0, step), "")
        for step in range(5)
    ]
    return [loss for loss, _ in steps], [norm for _, norm in steps], jax.device_get(learner.params)


def assert_same_updates(family, params, theirs, devices=1):
    losses, norms, trained = five_updates(family, params, devices)
    expected = torch_reference.train(theirs, PAIRS, lambda *given: -their_log_probs(*given).mean())
    assert losses == pytest.approx(expected["losses"], rel=1e-4)
    assert norms == pytest.approx(expected["norms"], rel=1e-3)
    assert losses[-1] < losses[0] - 0.05
    for pair, ours in zip(PAIRS, scored(family, trained, PAIRS, ONE_DEVICE), strict=True):
        np.testing.assert_allclose(ours, their_log_probs(theirs, *pair).detach(), atol=1e-3)
    return trained


@pytest.mark.torch
@pytest.mark.parametrize(("kind", "remat"), [("qwen3", False), ("gpt2", True)])
def test_five_updates_of_all_weights_equal_pytorch_s(kind, remat, tmp_path):
    model = load_model(decoders.write(tmp_path, kind))
    assert_same_updates(model.family.for_training("cpu", "float32", 0.0, remat), model.params, decoders.load(tmp_path))


@pytest.mark.peft
@pytest.mark.parametrize(("kind", "devices"), [("llama", 4), ("gpt2", 1), ("mt5", 1)])
def test_five_updates_of_an_adapter_equal_peft_s(kind, devices, tmp_path):
    import peft

    files = open_model(write_base(tmp_path / "base", kind))
    model = files.load()
    family = model.family.for_training("cpu", "float32", 0.0, remat=False).with_config(lora=LORA)
    params = lora.with_trained(model.params, lora.new_adapter(family.param_shapes, seed=0))
    export_adapter(
        dataclasses.replace(files, adapter=RunAdapter(files.name, LORA, lambda: params, checksum(model.params))),
        tmp_path / "start",
    )
    theirs = peft.PeftModel.from_pretrained(their_model(files.name, kind), tmp_path / "start", is_trainable=True).eval()
    assert theirs.get_nb_trainable_parameters()[0] == family.trained_count
    trained = assert_same_updates(family, params, theirs, devices)
    assert jax.tree.all(jax.tree.map(np.array_equal, lora.with_trained(trained, lora.trained(params)), params))

    theirs.save_pretrained(tmp_path / "by_peft")
    ours, loaded = lora.merged(trained, LORA), load_model(tmp_path / "by_peft").params
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), ours, loaded)


def test_an_adapter_starts_as_peft_s_does(llama_dir):
    family = open_model(llama_dir).family.with_config(lora=Lora(64, 1.0))
    down = lora.new_adapter(family.param_shapes, seed=0)["layers"]["mlp"]["down"]
    assert np.abs(down["lora_a"]).max() == pytest.approx(40**-0.5, rel=0.01)
    assert not down["lora_b"].any()


@pytest.fixture(scope="module")
def settings(llama_dir, qa_file):
    schedule = {"train_steps": 6, "eval_period": 3, "save_period": 1, "validation_prompts": 4, "dropout_rate": 0.1}
    return support.small_run(llama_dir, qa_file) | schedule | {"lora_rank": 3, "instruction": "Answer."}


def run_with(settings, folder, **changes):
    return train(Recipe.from_settings(settings | {"model_dir": str(folder)} | changes))


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora") / "run"
    outcome = run_with(settings, folder)
    assert outcome.validation[6] < outcome.validation[0]
    return folder


def test_checkpoints_hold_only_the_adapter(run):
    arrays = support.checkpoint_arrays(run / "checkpoint_6")
    assert {re.findall(r"\w+", name)[-1] for name, array in arrays.items() if array.ndim} == {"lora_a", "lora_b"}
    assert not (run / "frozen_base").exists()


def test_a_stopped_run_resumes_bit_for_bit(settings, run, tmp_path):
    run_with(settings, tmp_path, train_steps=3)
    run_with(settings, tmp_path)
    assert support.run_record(tmp_path) == support.run_record(run)
    with pytest.raises(CoatError, match="LORA_RANK was 3 and is now None"):
        run_with(settings, tmp_path, lora_rank=None)


def test_selection_is_under_the_adapted_weights(run, llama_dir):
    row = next(row for row in support.read_jsonl(run / "prompts.jsonl") if row["step"] == 6)

    def likelihood(name):
        model = load_model(name)
        pair = model.tokenizer.encode_prompt(row["inputs"]), model.tokenizer.encode_target(row["targets"])
        return np.exp(scorer_of(model)(requests_of([map(np.array, pair)]))[0]).mean()

    assert row["scores"][-1] == pytest.approx(likelihood(run / "checkpoint_5"), rel=1e-4)
    assert row["scores"][-1] != pytest.approx(likelihood(llama_dir), rel=0.01)


@pytest.mark.peft
def test_both_exports_give_the_run_s_results_and_their_cards_examples_run(run, coat, tmp_path, monkeypatch, capsys):
    import peft

    assert coat("export", run, "--out", tmp_path / "merged")[0] == 0
    assert coat("export", run, "--out", tmp_path / "adapter", "--adapter")[0] == 0
    merged, adapted = (
        decoders.load(tmp_path / "merged"),
        peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"),
    )
    model = load_model(run)
    for pair, ours in zip(PAIRS, scored(model.family, model.params, PAIRS, ONE_DEVICE), strict=True):
        for theirs in (merged, adapted):
            np.testing.assert_allclose(ours, their_log_probs(theirs, *pair).detach(), atol=1e-4)
    for folder in (tmp_path / "merged", tmp_path / "adapter"):
        assert load_model(folder).history == model.history
        monkeypatch.chdir(folder)
        exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], names := {})
        assert names["prompt"].startswith("Answer.\nInput: ")
        assert capsys.readouterr().out == next(answer(model, names["prompt"], layout=ONE_DEVICE)) + "\n"


def test_the_card_names_the_training_but_no_folder(run, llama_dir, tmp_path):
    folder = export_model(load_model(run), tmp_path)
    card = (folder / "README.md").read_text()
    for fact in (f"`{llama_dir.name}`", "`qa.jsonl`", r"LORA_RANK +\| `3`", r"Updates +\| `6`", "Prediction:"):
        assert re.search(fact, card), fact
    assert str(llama_dir.parent) not in card + (folder / "config.json").read_text()


def test_a_second_stage_goes_on_with_the_adapter(settings, run, llama_dir, tmp_path):
    outcome = run_with(settings, tmp_path, initial_checkpoint_path=str(run), train_steps=1)
    assert outcome.validation[0] == support.read_jsonl(run / "validation.jsonl")[-1]["loss"]
    files = open_model(tmp_path)
    assert files.adapter.base == str(llama_dir)
    assert (files.history.base_model, files.history.data) == (llama_dir.name, ("qa.jsonl", "qa.jsonl"))


def test_a_base_that_is_no_hugging_face_model_is_kept_in_the_run(settings, tmp_path):
    sizes = {"d_model": 24, "d_ff": 40, "num_heads": 4, "num_layers": 1}
    run_with(settings, tmp_path / "run", random_model=sizes, train_steps=1, strategy="info")
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    config = json.loads((export_adapter(open_model(moved), tmp_path / "out") / "adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(moved / "frozen_base")
    assert load_model(tmp_path / "out").config.num_layers == 1


@pytest.fixture(scope="module")
def final_run(settings, run, tmp_path_factory):
    folder = shutil.copytree(run, tmp_path_factory.mktemp("final") / "run")
    train(Recipe.from_settings(settings | {"model_dir": str(folder)}), final_weights_only=True)
    return folder


def test_damaged_final_weights_are_neither_loaded_nor_exported(final_run, coat, tmp_path):
    file = shutil.copytree(final_run, tmp_path / "run") / "final_weights/adapter_model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + b"\0\0\1\1")
    with pytest.raises(CoatError, match="is damaged"):
        load_model(tmp_path / "run")
    for flags in ([], ["--adapter"]):
        assert "is damaged" in coat("export", tmp_path / "run", "--out", tmp_path / "out", *flags)[2]


def test_final_weights_find_the_base_in_their_renamed_run(settings, tmp_path):
    sizes = {"d_model": 24, "d_ff": 40, "num_heads": 4, "num_layers": 1}
    changes = {"model_dir": str(tmp_path / "run"), "random_model": sizes, "train_steps": 1, "strategy": "info"}
    train(Recipe.from_settings(settings | changes), final_weights_only=True)
    digest = load_model(tmp_path / "run").identity().key
    assert load_model(shutil.move(tmp_path / "run", tmp_path / "renamed")).identity().key == digest


@pytest.mark.parametrize("kind", ["run", "final_run"])
def test_a_base_that_has_changed_or_gone_is_named(kind, request, llama_dir, tmp_path):
    run = request.getfixturevalue(kind)
    copy, base = shutil.copytree(run, tmp_path / "run"), tmp_path / "base"
    (copy / "run.json").write_text((copy / "run.json").read_text().replace(str(llama_dir), str(base)))
    with pytest.raises(CoatError, match=r"an adapter for .*base, which can't be read"):
        load_model(copy)
    shutil.copytree(llama_dir, base)
    assert load_model(copy).identity().key == load_model(run).identity().key
    exported = export_adapter(open_model(copy), tmp_path / "exported")
    safetensors.numpy.save_file(decoders.random_tensors(decoders.CONFIGS["llama"], seed=1), base / "model.safetensors")
    for folder in (copy, exported):
        with pytest.raises(CoatError, match="whose weights have changed"):
            load_model(folder)


def test_only_a_run_with_lora_has_an_adapter_to_export(coat, llama_dir, tmp_path):
    status, _, err = coat("export", llama_dir, "--adapter", "--out", tmp_path / "out")
    assert status == 2
    assert "trained with --lora" in err


@pytest.mark.parametrize("rank", [1, 16, 300])
def test_a_merge_doesn_t_depend_on_the_order_of_its_sums(rank):
    """Threads and processors differ in that order, and a stored evaluation or classifier knows its model bit by bit."""
    rng = np.random.default_rng(0)
    a_IR, b_RO = (rng.normal(size=shape).astype(np.float32) for shape in ((2, 50, rank), (2, rank, 60)))
    order_R, product_IO = rng.permutation(rank), lora.exact_product(a_IR, b_RO)
    assert np.array_equal(product_IO, lora.exact_product(a_IR[..., order_R], b_RO[:, order_R]))
    assert np.array_equal(a_IR @ b_RO, a_IR[..., order_R] @ b_RO[:, order_R]) == (rank == 1)
    np.testing.assert_allclose(product_IO, a_IR.astype(float) @ b_RO, atol=2e-6 * rank**0.5)
    assert not lora.exact_product(a_IR, 0 * b_RO).any()


def test_a_key_from_the_machine_s_own_merge_is_still_the_model_s(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(support.ROOT / "tests/stored/lora_v1", tmp_path / "stored"))
    export_adapter(open_model("run"), "adapter")
    rng, path = np.random.default_rng(0), "adapter/adapter_model.safetensors"
    # A rank of 1 has no sums to round.
    tensors = safetensors.numpy.load_file(path)
    shapes = {name: (8, x.shape[1]) if "lora_A" in name else (len(x), 8) for name, x in tensors.items()}
    safetensors.numpy.save_file({name: rng.random(shape, np.float32) for name, shape in shapes.items()}, path)
    config = tmp_path / "stored/adapter/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"r": 8}))
    model = load_model("adapter")
    earlier = dataclasses.replace(model, params=model.first_merge()).identity()
    assert earlier.key != model.identity().key
    assert matches(model.identity(), earlier.key)
    assert matches(Identity("PET model", {"model": model.identity()}), Identity("PET model", {"model": earlier}).key)
    assert not matches(model.identity(), load_model("run").identity().key)
