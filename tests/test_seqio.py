import functools

import numpy as np
import pytest
import seqio
import support
import tensorflow as tf
import tensorflow_datasets as tfds

from coat_jax import tasks
from coat_jax.data.store_builder import open_store
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.evaluation.metrics import exact_match, token_f1
from coat_jax.models.loading import open_model
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source
from coat_jax.tasks.seqio_source import SeqioSource

ROWS = support.qa_rows(60)


@pytest.fixture(scope="module", autouse=True)
def _registered(tiny_dir, qa_file, tmp_path_factory):
    tasks.use_model(tiny_dir)
    task_file = tmp_path_factory.mktemp("task") / "task.yaml"
    task_file.write_text(f"name: tiny_qa\nsplits: {{train: {qa_file}}}\n")
    tasks.register_task_file(task_file)
    yield
    tasks.use_model(None)


def own_task(name, model, *steps, features=("id", "inputs", "targets", "concept")):
    columns = {
        "id": [row["id"] for row in ROWS],
        "inputs": [f"{row['question']} Context: {row['context']}" for row in ROWS],
        "targets": [row["answer"] for row in ROWS],
        "concept": [row["question"].split()[0].lower() for row in ROWS],
    }
    vocabulary = seqio.SentencePieceVocabulary(str(model / "spiece.model"))
    return seqio.TaskRegistry.add(
        name,
        seqio.FunctionDataSource(
            lambda split, shuffle_files: tf.data.Dataset.from_tensor_slices({key: columns[key] for key in features}),
            ["train"],
        ),
        {key: seqio.Feature(vocabulary) for key in ("inputs", "targets")},
        preprocessors=[
            *steps,
            functools.partial(seqio.preprocessors.tokenize, copy_pretokenized=bool(steps)),
            seqio.preprocessors.append_eos,
        ],
    )


def rows_of(task, split="train"):
    return list(task.get_dataset(None, split, shuffle=False).as_numpy_iterator())


def test_importing_registers_the_built_in_tasks(tmp_path):
    names = {"teabreac", "adversarial_qa", "generated", "squad"}
    assert names | {f"{name}_few_shot" for name in names} <= set(seqio.TaskRegistry.names())
    first = next(
        seqio.get_mixture_or_task("generated").get_dataset(None, "validation", shuffle=False).as_numpy_iterator()
    )
    assert (first["concept"].tolist(), first["inputs"][-1]) == ([b"select count"], 1)
    tasks.use_data_dir(tmp_path)
    with pytest.raises(CoatError, match="Download TeaBReaC"):
        rows_of(seqio.get_mixture_or_task("teabreac"))
    tasks.use_data_dir(None)


def test_a_file_its_task_and_a_user_s_task_give_one_store(tiny, tiny_dir, qa_file):
    own_task("users_own", tiny_dir)
    sources = [open_source(qa_file), SeqioSource.named("tiny_qa", DataOptions()), open_source("users_own")]
    stores = [open_store(source, "train", tiny.tokenizer, tiny.prompt_format) for source in sources]
    assert len({store.digest for store in stores}) == 1
    assert stores[0].example(7) == stores[1].example(7) == stores[2].example(7)


def test_a_task_needs_a_concept(tiny_dir):
    own_task("no_concept", tiny_dir, features=("inputs", "targets"))
    with pytest.raises(CoatError, match="lacks the feature 'concept'"):
        list(open_source("no_concept").examples("train"))
    with pytest.raises(CoatError, match="Did you mean 'adversarial_qa'"):
        open_source("adversarialqa")


def test_the_preprocessor_gives_what_construct_does(tiny, tiny_dir, qa_file):
    rules = Rules(k_max=2, candidates=4, max_prompt_tokens=128)
    rows = rows_of(own_task("picked", tiny_dir, tasks.with_demonstrations(tiny_dir, rules, seed=3)))
    expected = list(Construction(open_source(qa_file), open_model(tiny_dir), rules, seed=3).records())
    assert len(rows) == 60
    for row, record in zip(rows, expected, strict=True):
        assert [name.decode() for name in row["demonstrations"]] == record["demonstrations"]
        assert row["inputs"].tolist() == [*tiny.tokenizer.encode(record["inputs"]), 1]
        assert row["scores"] == pytest.approx(record["scores"])


def test_seqio_s_evaluator_scores_a_few_shot_task(tiny, tmp_path):
    evaluator = seqio.Evaluator("tiny_qa_few_shot", seqio.EncDecFeatureConverter(pack=False))
    rows = list(evaluator.cached_task_datasets["tiny_qa_few_shot"].as_numpy_iterator())
    for row in rows:
        assert len(set(row["demonstrations"]) - {row["id"]}) == 3
        assert row["inputs"].tolist() == [*tiny.tokenizer.encode(row["inputs_pretokenized"].decode()), 1]

    def right_on_every_other(dataset):
        return [(i, row["decoder_target_tokens"] * (i % 2)) for i, row in dataset.as_numpy_iterator()]

    metrics, _ = evaluator.evaluate(compute_metrics=True, step=0, predict_fn=right_on_every_other)
    assert metrics.result()["tiny_qa_few_shot"] == {"exact_match": 50, "token_f1": 50, "with_sentinel": 0}
    assert (
        tasks.ModelVocabulary.decode_tf(tasks.vocabulary.VOCABULARY, tf.constant(rows[0]["targets"])).numpy()
        == rows[0]["references"][0]
    )


@pytest.mark.parametrize(
    ("prediction", "references", "match", "f1"),
    [
        ("The Oslo.", ["Rome", "oslo"], 1, 1),
        ("in old Oslo", ["Oslo"], 0, 0.5),
        ("北京市", ["北京"], 0, 0.8),
        ("byt", ["být"], 0, 0),
        ("15", ["1.5", "-15"], 0, 0),
        ("", ["A"], 0, 0),
    ],
)
def test_answer_metrics(prediction, references, match, f1):
    assert (exact_match(prediction, references), token_f1(prediction, references)) == pytest.approx((match, f1))


class CoatToyReviews(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "text": tfds.features.Text(),
            "label": tfds.features.ClassLabel(names=["bad", "good"]),
            "meta": {"stars": np.int32},
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, _downloads):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        return ((i, {"text": f"review {i}", "label": i % 2, "meta": {"stars": i}}) for i in range(4))


def test_a_tfds_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    task = "name: toy\nsplits: {train: {tfds: coat_toy_reviews}}\nfields: {input: text}\nconcept: meta.stars\n"
    (tmp_path / "task.yaml").write_text(task)
    examples = sorted(
        (one.input, *one.targets, *one.concepts) for one in open_source(tmp_path / "task.yaml").examples("train")
    )
    assert examples == [(f"review {i}", ["bad", "good"][i % 2], str(i)) for i in range(4)]
