"""The networks, their scores and their training, against PyTorch Transformers."""

import dataclasses
import json

import jax
import numpy as np
import pet_support
import pytest
import support

from coat_jax.errors import CoatError, TrainingDiverged
from coat_jax.models.cloze import Query
from coat_jax.pet.learning import training
from coat_jax.pet.learning.training import hide_tokens
from coat_jax.pet.learning.updates import Trainer, UpdatePlan
from coat_jax.pet.modelling import heads
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.modelling.language_models import open_language_model, save_language_model
from coat_jax.pet.modelling.scoring import classifier_queries, classifier_scores, pattern_scores
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import make_settings
from coat_jax.pet.task import make_task

ROWS = [Row(str(i), (row["text"],), i % 3) for i, row in enumerate(pet_support.topic_rows(5))]


@pytest.fixture(scope="module")
def roberta_dir(tmp_path_factory):
    return pet_support.write_roberta(tmp_path_factory.mktemp("roberta"))


@pytest.fixture(scope="module")
def roberta(roberta_dir):
    return open_language_model(roberta_dir).load()


def cloze_of(model, words=None):
    task = make_task({"name": "t", **pet_support.TASK, **({"verbalizers": words} if words else {})})
    return Cloze(task, task.pairs[1], model.tokenizer, 256)


def in_torch(kind, folder):
    import transformers

    model, loading = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]
    assert not loading["unexpected_keys"]
    return model.eval()


def logits_of(model, tokens, **more):
    import torch

    return model(torch.tensor([tokens]), **{name: torch.tensor([ids]) for name, ids in more.items()}).logits[0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_packed_sequences_have_pytorchs_stored_logits(roberta_dir, dtype, tolerance):
    model, expected = open_language_model(roberta_dir).load(dtype), json.loads(pet_support.REFERENCE.read_text())
    (batch,) = model.family.batches([Query(tokens, (2,)) for tokens in pet_support.reference_sequences()], 2048)
    assert batch.arrays.tokens_BL.shape == (2, 128)
    logits = jax.jit(lambda p, a: model.family.word_logits(p, model.family.states(p, a, None), np.arange(0, 400, 50)))
    wanted = np.array(expected["every_50th_logit_at_position_2"])[batch.members]
    np.testing.assert_allclose(logits(model.params, batch.arrays)[:6], wanted, atol=tolerance)


def test_dropout_follows_its_key_and_is_off_without_one(roberta):
    network = roberta.family.with_config(hidden_dropout_prob=0.1)
    (batch,) = network.batches([Query((0, 9, 8, 2), (1,))], 128)
    states = jax.jit(network.states)
    first, again, other = (states(roberta.params, batch.arrays, jax.random.key(seed))[0] for seed in (0, 0, 1))
    assert (first == again).all()
    assert np.abs(first - other).max() > 0.01
    without = [jax.jit(each.states)(roberta.params, batch.arrays, None) for each in (network, roberta.family)]
    np.testing.assert_array_equal(*without)


@pytest.mark.torch
def test_a_label_with_several_words_scores_their_mean_logit(roberta, roberta_dir):
    cloze = cloze_of(roberta, {"sport": ["sport", "goal", "team"], "food": "food", "art": ["art", "poem"]})
    theirs = in_torch("MaskedLM", roberta_dir)
    for row, scores in zip(ROWS, pattern_scores(roberta, cloze, ROWS), strict=True):
        query = cloze.encode(row)
        logits = logits_of(theirs, query.tokens)[query.slots[0]]
        expected = [logits[[i for (i,) in words]].mean().item() for words in cloze.word_ids]
        np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.torch
@pytest.mark.parametrize("decoding", ["most-confident", "left-to-right", "parallel"])
def test_batched_decoding_equals_a_plain_loop(roberta, roberta_dir, decoding):
    cloze, theirs = cloze_of(roberta, pet_support.LONG_WORDS), in_torch("MaskedLM", roberta_dir)
    encode, expected = roberta.tokenizer.piece, []
    for row in ROWS:
        for word in map(encode, pet_support.LONG_WORDS.values()):
            before = [0, *encode(row.texts[0]), 2, 2, *encode("It is")]
            tokens, total = [*before, *[roberta.tokenizer.mask] * len(word), *encode("."), 2], 0.0
            open_slots = dict(enumerate(word, len(before)))
            while open_slots:
                log_probs = logits_of(theirs, tokens).log_softmax(-1)
                chances = {slot: log_probs[slot, token].item() for slot, token in open_slots.items()}
                slot = max(chances, key=chances.get) if decoding == "most-confident" else min(chances)
                total, token = total + chances[slot], open_slots.pop(slot)
                tokens[slot] = tokens[slot] if decoding == "parallel" else token
            expected.append(total)
    scores = pattern_scores(roberta, cloze, ROWS, decoding)
    np.testing.assert_allclose(scores.ravel(), expected, atol=1e-3)
    assert np.abs(scores[:, 0] - scores[:, 1]).min() > 0.01


@pytest.mark.torch
@pytest.mark.parametrize("words", [None, pet_support.LONG_WORDS], ids=["auxiliary loss", "hinge loss"])
def test_three_updates_equal_pytorchs(tmp_path, monkeypatch, words):
    """With fewer rows than a batch has, too: the authors' code then made no update at all."""
    import torch

    folder = pet_support.write_roberta(tmp_path / "start")
    model, theirs = open_language_model(folder).load(batch_tokens=128), in_torch("MaskedLM", folder)
    cloze, labeled, hidden = cloze_of(model, words), ROWS[:3], []
    monkeypatch.setattr(training, "hide_tokens", lambda *given: hidden.append(hide_tokens(*given)) or hidden[-1])
    schedule = training.baseline_plan(make_settings("paper", steps=3, classifier_learning_rate=0.01, weight_decay=0.5))
    plan = UpdatePlan(schedule.schedule, 6, *(() if words else (9, 0.3)))
    trainer = Trainer(model, plan, np.random.default_rng(0))
    trained, our_losses = training.train_pattern_model(trainer, cloze, labeled, ROWS)

    def label_loss(row):
        query = cloze.encode(row)
        logits = logits_of(theirs, query.tokens)[list(query.slots)]
        if not words:
            return -logits[0, [i for ((i,),) in cloze.word_ids]].log_softmax(0)[row.label]
        scores = [sum(logits.log_softmax(-1)[k, i] for k, i in enumerate(word)) for (word,) in cloze.word_ids]
        return sum((1 - scores[row.label] + s).clamp(min=0) for label, s in enumerate(scores) if label != row.label)

    groups = [{"params": [p], "weight_decay": 0.5 * (p.ndim > 1)} for p in theirs.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    decay = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 3)
    for step in range(3):
        loss = sum(map(label_loss, labeled)) / 3
        if not words:
            queries = hidden[9 * step : 9 * step + 9]
            picked = [logits_of(theirs, q.tokens).log_softmax(-1)[list(q.slots), list(q.targets)] for q in queries]
            loss = 0.7 * loss - 0.3 * torch.cat(picked).mean()
        assert our_losses[step] == pytest.approx(loss.item(), rel=1e-3)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        optimizer.step()
        decay.step()
    save_language_model(trained, tmp_path / "end")
    ours = in_torch("MaskedLM", tmp_path / "end").state_dict()
    # A key's bias has no effect, so Adam moves it by rounding errors alone.
    for name, tensor in theirs.state_dict().items():
        assert name.endswith("key.bias") or (ours[name] - tensor).abs().max() < 5e-4, name


@pytest.mark.torch
@pytest.mark.parametrize(("config", "words"), [(support.T5_1_0, None), (support.MT5, pet_support.LONG_WORDS)])
def test_t5_scores_the_words_after_its_sentinel(tmp_path, config, words):
    model = open_language_model(pet_support.write_t5(tmp_path, config)).load()
    cloze, theirs = cloze_of(model, words), in_torch("Seq2SeqLM", tmp_path)
    assert cloze.several_tokens == bool(words)
    for row, scores in zip(ROWS, pattern_scores(model, cloze, ROWS), strict=True):
        for (word,), score in zip(cloze.word_ids, scores, strict=True):
            logits = logits_of(theirs, cloze.encode(row).tokens, decoder_input_ids=[0, model.tokenizer.mask, *word])[1:]
            expected = (logits.log_softmax(-1) if words else logits)[range(len(word)), list(word)].sum()
            assert score == pytest.approx(expected.item(), abs=1e-3)


@pytest.mark.torch
def test_t5s_language_modelling_loss_reads_the_hidden_tokens(tmp_path):
    model, rng = open_language_model(pet_support.write_t5(tmp_path)).load(), np.random.default_rng(0)
    queries = [hide_tokens((*range(100, 100 + length), 1), model.tokenizer, rng) for length in (50, 20)]
    theirs, (batch,) = in_torch("Seq2SeqLM", tmp_path), model.family.batches(queries, 256)
    ours = jax.jit(heads.target_log_probs, static_argnums=0)(model.family, model.params, batch.arrays, None, None)
    expected = [
        logits_of(theirs, q.tokens, labels=q.decoded).log_softmax(-1)[list(q.slots), list(q.targets)].sum().item()
        for q in queries
    ]
    assert ours.sum() == pytest.approx(sum(expected), abs=1e-3)


@pytest.mark.torch
@pytest.mark.parametrize("family", ["xlm-roberta", "mt5"])
def test_a_saved_classifier_is_the_same_in_pytorch_and_when_read_back(tmp_path, family):
    start = tmp_path / "start"
    if family == "mt5":
        pet_support.write_t5(start)
    else:
        pet_support.write_roberta(start, model_type=family, tokenizer_class="RobertaTokenizer")
    model = open_language_model(start).load().as_classifier(3, np.random.default_rng(0))
    head = jax.tree.map(lambda weights: 20 * weights + 0.01, model.params["class_head"])
    save_language_model(
        dataclasses.replace(model, params=model.params | {"class_head": head}), tmp_path / "end", labels="abc"
    )
    again, theirs = open_language_model(tmp_path / "end").load(), in_torch("SequenceClassification", tmp_path / "end")
    assert theirs.config.id2label == {0: "a", 1: "b", 2: "c"}
    expected = [logits_of(theirs, query.tokens).tolist() for query in classifier_queries(again, ROWS, 256)]
    np.testing.assert_allclose(classifier_scores(again, ROWS, 256), expected, atol=1e-4)
    np.testing.assert_array_equal(again.params["class_head"]["dense"]["kernel"], head["dense"]["kernel"])


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({"lm_head.dense.weight": None}, {}, "PET needs a masked language model"),
        ({}, {"num_hidden_layers": 2}, "no place for roberta.encoder.layer.2"),
        ({"lm_head.bias": np.zeros(7, "f")}, {}, r"lm_head.bias has shape \(7,\)"),
        ({"lm_head.decoder.weight": np.zeros((400, 24), "f")}, {}, "RoBERTa ties them"),
        ({}, {"hidden_act": "relu"}, "hidden_act 'relu'"),
        ({}, {"model_type": "albert"}, "isn't a RoBERTa, XLM-R, BERT, DistilBERT, ModernBERT, T5 or mT5 model"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(tmp_path, tensors, config, message):
    kept = {name: tensor for name, tensor in (pet_support.roberta_tensors() | tensors).items() if tensor is not None}
    with pytest.raises(CoatError, match=message):
        open_language_model(pet_support.write_roberta(tmp_path, kept, **config)).load()


def test_a_t5_without_rows_for_its_sentinels_is_refused(tiny_dir):
    with pytest.raises(CoatError, match="the mask included"):
        open_language_model(tiny_dir).load()


def test_scores_that_are_not_finite_stop_the_work(roberta):
    broken = dataclasses.replace(roberta, params=jax.tree.map(lambda weights: weights * np.nan, roberta.params))
    with pytest.raises(TrainingDiverged):
        pattern_scores(broken, cloze_of(roberta), ROWS)
