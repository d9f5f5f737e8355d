"""Our network, gradients and optimiser against PyTorch Transformers: stored results always, live ones if installed."""

import dataclasses
import json

import jax
import numpy as np
import numpy_t5
import optax
import pytest
import support
import torch_reference
from networks import gradient_of, greedy_answers, scored
from sentencepiece import sentencepiece_model_pb2

from coat_jax.devices.buckets import pad_rows
from coat_jax.devices.layout import MeshLayout
from coat_jax.models.export import export_model
from coat_jax.models.loading import load_model
from coat_jax.models.t5.hf_names import params_to_hugging_face
from coat_jax.models.t5.network import T5, apply
from coat_jax.training.optimizer import make_optimizer
from coat_jax.training.recipe import Recipe

CONFIGS = {"mt5": support.MT5, "t5": support.T5_1_0}
TEXTS = [
    ("translate English to German: The house is small, but the garden is large.", "Das Haus ist klein."),
    (
        "Input: Who wrote it? Context: Ann wrote it in Oslo. Prediction: Ann\n" * 8
        + "Input: Who ran? Context: Bob ran.",
        "Bob",
    ),
    ("question: When did the mill close? context: The mill opened in 1887 and closed in 1952.", "in 1952"),
]


def tables(model, pairs):
    """Each pair's log-probabilities [T, V], from one padded batch."""
    inputs, targets = (pad_rows(rows, len(rows), max(map(len, rows)) + 3) for rows in zip(*pairs, strict=True))
    logits = jax.jit(lambda params: apply(T5(model.config), params, "__call__", inputs, inputs > 0, targets))(
        model.params
    )
    return [np.asarray(jax.nn.log_softmax(logits))[i, : len(target)] for i, (_, target) in enumerate(pairs)]


def answers(model, pairs, max_tokens):
    return greedy_answers(model, [prompt for prompt, _ in pairs], max_tokens)


def train(model, pairs):
    layout = MeshLayout.data_parallel(tuple(jax.devices()[:1]))
    optimizer = make_optimizer(Recipe(model_dir="-", mixture_or_task_name="-", **torch_reference.TRAINING).optimizer)
    params, result = layout.replicate(model.params), {"losses": [], "norms": []}
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for step in range(5):
        loss, gradient, norm = gradient_of(model.family, params, pairs, step=step)
        result.setdefault("gradient", params_to_hugging_face(model.config, gradient))
        result["losses"].append(loss)
        result["norms"].append(norm)
        updates, state = update(gradient, state, params)
        params = jax.jit(optax.apply_updates)(params, updates)
    assert min(result["norms"]) > 1, "clipping must be active for this to test it"
    return result | {"weights": params_to_hugging_face(model.config, params)}


@pytest.mark.parametrize("name", CONFIGS)
def test_stored_pytorch_results(name, tmp_path):
    expected = json.loads(torch_reference.STORED.read_text())[name]
    model, pairs = load_model(support.write_model(tmp_path, CONFIGS[name])), support.reference_pairs()
    scores = scored(model.family, model.params, pairs)
    for pair, ours, theirs in zip(pairs, scores, expected["log_probs"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        plain = numpy_t5.log_probs(CONFIGS[name], support.random_tensors(CONFIGS[name]), *pair)
        np.testing.assert_allclose(plain, theirs, atol=1e-4)
    assert answers(model, pairs, 12) == expected["greedy"]
    trained = train(model, pairs)
    for key in ("losses", "norms"):
        assert trained[key] == pytest.approx(expected[key], rel=1e-4)
    assert torch_reference.sketch(trained["gradient"]) == pytest.approx(expected["gradient"], abs=1e-4)
    assert torch_reference.sketch(trained["weights"]) == pytest.approx(expected["weights"], abs=1e-3)


def assert_same_outputs(model, reference, pairs):
    for pair, table in zip(pairs, tables(model, pairs), strict=True):
        np.testing.assert_allclose(table, torch_reference.log_probs(reference, *pair), atol=1e-3, rtol=0)
    assert answers(model, pairs, 16) == [torch_reference.greedy(reference, prompt, 16) for prompt, _ in pairs]


@pytest.mark.torch
@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_pretrained_models_before_and_after_export(name, tmp_path):
    import transformers

    model = support.pretrained(name).load()
    exported = export_model(model, tmp_path / "exported")
    pairs = [tuple(np.array([*model.tokenizer.encode(text), 1]) for text in pair) for pair in TEXTS]
    assert model.config.tied_output == (name == "google-t5/t5-small")
    for source in (name, exported):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source)
        assert [prompt.tolist() for prompt, _ in pairs] == [tokenizer(text).input_ids for text, _ in TEXTS]
    assert_same_outputs(model, torch_reference.load(name), pairs)
    original, again = (
        torch_reference.log_probs(torch_reference.load(source), *pairs[1]) for source in (name, exported)
    )
    np.testing.assert_array_equal(original, again)

    # Transformers 5 saves a tokenizer without its SentencePiece file, and a config whose tie flag is always true.
    torch_reference.load(name).save_pretrained(tmp_path / "resaved")
    tokenizer.save_pretrained(tmp_path / "resaved")
    (tmp_path / "resaved" / "spiece.model").unlink(missing_ok=True)
    resaved = load_model(tmp_path / "resaved")
    assert resaved.config == model.config
    assert [resaved.tokenizer.encode(text) for text, _ in TEXTS] == [prompt[:-1].tolist() for prompt, _ in pairs]
    assert not {0, 1} & set(resaved.tokenizer.encode("a </s> b <pad>"))
    for tokenizer in (model.tokenizer, resaved.tokenizer):
        assert tokenizer.decode([32099, *tokenizer.encode("two words"), 32120, 1, 9]) == "<extra_id_0> two words"


@pytest.fixture(scope="module")
def small_mt5(tmp_path_factory):
    """A random mT5 made by Transformers, with the real one's 250,112 rows and 250,100 pieces, sentinels included."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("mt5")
    torch.manual_seed(0)
    config = transformers.MT5Config(d_model=16, d_ff=28, d_kv=6, num_heads=3, num_layers=3, num_decoder_layers=2)
    model = transformers.MT5ForConditionalGeneration(config)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) / 2)
    model.save_pretrained(folder)
    proto = sentencepiece_model_pb2.ModelProto.FromString(support.spiece())
    proto.trainer_spec.model_type = proto.trainer_spec.UNIGRAM
    fillers = [f"▁filler{i}" for i in range(len(proto.pieces), 250_000)]
    for piece in [*fillers, *(f"▁<extra_id_{i}>" for i in reversed(range(100)))]:
        proto.pieces.add(piece=piece, score=-20 if "filler" in piece else 0)
    (folder / "spiece.model").write_bytes(proto.SerializeToString())
    return folder


@pytest.mark.torch
def test_mt5_outputs_and_vocabulary(small_mt5, tmp_path):
    model, pairs = load_model(small_mt5), support.reference_pairs(250_100)[:3]
    assert (model.config.vocab_size, model.tokenizer.size, model.config.tied_output) == (250_112, 250_100, False)
    assert model.tokenizer.backend.token_to_id("▁<extra_id_0>") == 250_099
    assert max(model.tokenizer.encode("<extra_id_0>")) < 250_000
    assert model.tokenizer.decode([250_099, 250_111, *model.tokenizer.encode("Ann")]) == "<extra_id_0> Ann"
    assert_same_outputs(model, torch_reference.load(small_mt5), pairs)
    assert_same_outputs(model, torch_reference.load(export_model(model, tmp_path / "exported")), pairs[:1])


@pytest.mark.torch
def test_mt5_gradients_and_five_updates(small_mt5):
    model, pairs = load_model(small_mt5), support.reference_pairs(250_100)[:3]
    rematerialised = dataclasses.replace(model, family=model.family.with_execution(remat=True))
    ours, theirs = train(rematerialised, pairs), torch_reference.train(torch_reference.load(small_mt5), pairs)
    assert ours["losses"] == pytest.approx(theirs["losses"], abs=1e-3)
    assert ours["weights"].keys() == theirs["weights"].keys()
    start = params_to_hugging_face(model.config, model.params)
    for name, weights in theirs["weights"].items():
        # Float32 sums over 250,112 rows round more than those of the stored, small vocabulary.
        np.testing.assert_allclose(ours["gradient"][name], theirs["gradient"][name], atol=5e-4, err_msg=name)
        np.testing.assert_allclose(ours["weights"][name], weights, atol=1e-3, rtol=0, err_msg=name)
        assert np.abs(weights - start[name]).max() > 1e-2


@pytest.mark.torch
@pytest.mark.parametrize("bidirectional", [True, False])
def test_position_buckets(bidirectional):
    import torch
    from transformers.models.t5.modeling_t5 import T5Attention

    from coat_jax.models.layers import relative_buckets

    offsets = np.arange(-4000, 4000)
    theirs = T5Attention._relative_position_bucket(torch.tensor(offsets), bidirectional, 32, 128)
    assert (
        relative_buckets(offsets, bidirectional=bidirectional, buckets=32, max_distance=128).tolist() == theirs.tolist()
    )
