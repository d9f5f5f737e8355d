"""BERT, DistilBERT and ModernBERT as PET's models, against small random ones that Transformers makes."""

import json
import types

import jax
import numpy as np
import pet_support
import pytest
import safetensors.numpy
import scipy.special
import tokenizers

from coat_jax.errors import CoatError
from coat_jax.models.cloze import Query
from coat_jax.models.encoder import modern_network
from coat_jax.pet.estimator import PetClassifier
from coat_jax.pet.modelling.cloze import Cloze, encode_plain
from coat_jax.pet.modelling.language_models import open_language_model, save_language_model
from coat_jax.pet.modelling.scoring import classifier_scores
from coat_jax.pet.rows import Row
from coat_jax.pet.task import make_task

pytestmark = pytest.mark.torch

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [*pet_support.TOPICS, *(word for words in pet_support.TOPICS.values() for word in words)]
VOCABULARY = {word: i for i, word in enumerate([*SPECIALS, *WORDS, "it", "is", "the", "a", ".", ":", "[", "]", "##s"])}
SIZES = {"hidden_size": 24, "intermediate_size": 40, "num_attention_heads": 2, "num_hidden_layers": 4}
# The window is shorter than the texts, and the last layer is a local one.
MODERN = {"local_attention": 6, "global_attn_every_n_layers": 2, "global_rope_theta": 50.0, "local_rope_theta": 7.0}
MODERN |= SIZES | {"vocab_size": 400, "pad_token_id": 0, "max_position_embeddings": 256}
CONFIGS = {
    "bert": ("bert", SIZES | {"vocab_size": 40, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}),
    "distilbert": ("distilbert", {"dim": 24, "hidden_dim": 40, "n_heads": 2, "n_layers": 3, "vocab_size": 40}),
    "modernbert": ("modernbert", MODERN),
    "modernbert, pooled by the mean": ("modernbert", MODERN | {"classifier_pooling": "mean"}),
}
PAIRS = [("The goals, the team.", "soup"), ("salt", "a poem is a song, it is the art"), ("bread " * 9, "Paint é")]


def test_modernbert_s_rotary_frequencies_are_transformers_to_the_bit():
    import transformers
    from transformers.models.modernbert.modeling_modernbert import ModernBertRotaryEmbedding

    theirs = ModernBertRotaryEmbedding(transformers.ModernBertConfig()).full_attention_inv_freq.numpy()
    sizes = types.SimpleNamespace(hidden_size=768, heads=12, global_rope_theta=160_000.0, local_rope_theta=10_000.0)
    _, sines = modern_network._rotation(sizes, np.True_, np.array([[8000]], np.int32))
    np.testing.assert_allclose(sines[0, 0, 0], np.sin(np.float32(8000) * theirs), atol=1e-6)


def tokenizer_for(model_type):
    import transformers

    if model_type != "modernbert":
        kind = transformers.BertTokenizer if model_type == "bert" else transformers.DistilBertTokenizer
        return kind(vocab=VOCABULARY)
    fast = tokenizers.ByteLevelBPETokenizer()
    fast.train_from_iterator([" ".join(["", *WORDS])] * 9, vocab_size=400, special_tokens=SPECIALS, show_progress=False)
    fast.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    names = dict(zip(["pad_token", "unk_token", "cls_token", "sep_token", "mask_token"], SPECIALS, strict=True))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=fast._tokenizer, model_input_names=["input_ids", "attention_mask"], **names
    )


def write(folder, kind):
    import torch
    import transformers

    model_type, settings = CONFIGS[kind]
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.for_model(model_type, **settings))
    with torch.no_grad():
        for weights in model.parameters():
            weights.add_(0.2 * torch.randn_like(weights))
    model.save_pretrained(folder)
    tokenizer_for(model_type).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=CONFIGS)
def folder(request, tmp_path_factory):
    return write(tmp_path_factory.mktemp("encoder"), request.param)


def in_torch(kind, folder):
    import transformers

    model, loading = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    return model.eval().requires_grad_(False), transformers.AutoTokenizer.from_pretrained(folder)


def test_packed_pairs_have_pytorchs_logits_before_and_after_an_export(folder, tmp_path):
    model = open_language_model(folder).load()
    sequences = [encode_plain(Row("", pair), model.tokenizer, 256) for pair in PAIRS]
    (batch,) = model.family.batches([Query(ids, tuple(range(len(ids)))) for ids in sequences], 2048)
    assert len(batch.arrays.tokens_BL) == 1
    logits = jax.jit(lambda p, a: model.family.word_logits(p, model.family.states(p, a, None)))
    ours_SV = logits(model.params, batch.arrays)
    save_language_model(model, tmp_path / "export")
    for source in (folder, tmp_path / "export"):
        theirs, tokenizer = in_torch("MaskedLM", source)
        expected = [theirs(**tokenizer(*PAIRS[i], return_tensors="pt")).logits[0].numpy() for i in batch.members]
        np.testing.assert_allclose(ours_SV[: sum(map(len, expected))], np.concatenate(expected), atol=1e-4)


def test_transformers_pipeline_answers_as_the_classifier_does(folder, tmp_path):
    import transformers

    model = open_language_model(folder).load().as_classifier(3, np.random.default_rng(0))
    model.params["class_head"]["out_proj"]["kernel"] *= 20
    save_language_model(model, tmp_path / "classifier", labels=list(pet_support.TOPICS))
    in_torch("SequenceClassification", tmp_path / "classifier")
    reopened = open_language_model(tmp_path / "classifier").load()
    rows = [Row("", pair) for pair in PAIRS] + [Row("", ("the coach",))]
    ours_NC = scipy.special.softmax(classifier_scores(reopened, rows, 256), axis=1)
    assert np.ptp(ours_NC, axis=0).max() > 1e-3
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "classifier"), top_k=None)
    answers = pipeline([*({"text": a, "text_pair": b} for a, b in PAIRS), "the coach"])
    by_label = [{one["label"]: one["score"] for one in answer} for answer in answers]
    np.testing.assert_allclose(ours_NC, [[one[name] for name in pet_support.TOPICS] for one in by_label], atol=1e-5)


def test_a_mask_or_separator_in_a_row_is_only_text(folder):
    tokenizer, task = open_language_model(folder).tokenizer, make_task({"name": "t", **pet_support.TASK})
    query = Cloze(task, task.pairs[1], tokenizer, 256).encode(Row("", ("a [MASK] [SEP] team",)))
    assert len(query.slots) == 1
    assert query.tokens.count(tokenizer.between[0]) == 2
    assert tokenizer.encode("[MASK]")[:1] == tokenizer.encode("[")


@pytest.mark.usefixtures("pet_on_one_device")
def test_pet_learns_with_modernbert(tmp_path):
    rows, unlabeled = pet_support.topic_rows(60), [row["text"] for row in pet_support.topic_rows(30, seed=1)]
    settings = {"steps": 80, "learning_rate": 0.003, "classifier_steps": 100, "classifier_learning_rate": 0.003}
    pet = PetClassifier(
        patterns=pet_support.TASK["patterns"][1:],
        verbalizer=pet_support.TASK["verbalizers"][0],
        model=str(write(tmp_path / "start", "modernbert, pooled by the mean")),
        settings=settings,
        out=str(tmp_path / "run"),
    )
    pet.fit([row["text"] for row in rows], [row["label"] for row in rows], unlabeled=unlabeled)
    unseen = pet_support.topic_rows(12, seed=2)
    assert list(pet.predict([row["text"] for row in unseen])) == [row["label"] for row in unseen]


def test_berts_first_checkpoints_open(tmp_path):
    """They have TensorFlow's names for norms, and the heads of the task of telling the next sentence."""
    expected, file = open_language_model(write(tmp_path, "bert")).load().params, tmp_path / "model.safetensors"
    tensors = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in safetensors.numpy.load(file.read_bytes()).items()
    }
    more = dict.fromkeys(["bert.pooler.dense.bias", "cls.seq_relationship.bias"], np.zeros(2, "f"))
    safetensors.numpy.save_file(tensors | more, file)
    jax.tree.map(np.testing.assert_array_equal, open_language_model(tmp_path).load().params, expected)


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("bert", {"is_decoder": True}, "is_decoder True"),
        ("distilbert", {"activation": "relu"}, "activation 'relu'"),
        ("distilbert", {"n_heads": 5}, "n_heads 5 .* a divisor of dim"),
        ("distilbert", {"n_layers": 2}, "Check dim, hidden_dim, n_layers"),
        ("modernbert", {"mlp_bias": True}, "mlp_bias True"),
        ("modernbert", {"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ("modernbert", {"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 2.0}}}, "rope_param"),
    ],
)
def test_a_variant_that_would_be_computed_wrongly_is_refused(tmp_path, kind, changes, message):
    config = write(tmp_path, kind) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(CoatError, match=message):
        open_language_model(tmp_path).load()
