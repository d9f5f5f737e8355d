import functools

import evaluation_data
import numpy as np
import pytest
import seqio
import support
import tensorflow as tf
import tensorflow_datasets as tfds

from coat_jax import tasks
from coat_jax.data.store import open_store
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import find_tasks
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.suites.files import Folders
from coat_jax.models.loading import open_model
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source
from coat_jax.tf_data.seqio_source import SeqioSource
from coat_jax.tf_data.vocabulary import VOCABULARY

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
    with pytest.raises(CoatError, match="coat data fetch teabreac"):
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


def test_the_docs_preprocessors(tiny_dir):
    example = support.doc_blocks("reference/data", "python")[0].replace("google/flan-t5-small", str(tiny_dir))
    exec(example.replace("k_max=4", "k_max=2, candidates=2"), names := {"seqio": seqio})
    rows = rows_of(own_task("documented", tiny_dir, names["preprocessors"][0]))
    assert {len(row["demonstrations"]) for row in rows} == {2}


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
    assert VOCABULARY.decode_tf(tf.constant(rows[0]["targets"])).numpy() == rows[0]["references"][0]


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


@pytest.fixture
def benchmark_data(tmp_path):
    folder = evaluation_data.write_super_glue(tmp_path / "data")
    tasks.use_data_dir(folder)
    yield folder
    tasks.use_data_dir(None)


def test_seqio_asks_and_scores_a_mixture_as_coat_eval_does(coat, tiny, tiny_dir, benchmark_data, tmp_path):
    names = ["super_glue_cb", "label_reliance_cb"]
    assert coat("eval", "--model", tiny_dir, "--tasks", *names, "--out", tmp_path, "--data-dir", benchmark_data)[0] == 0
    ours = support.read_jsonl(tmp_path / "samples.jsonl")
    assert set(names) <= {task.name for task in seqio.get_mixture_or_task("paper").tasks}
    seqio.MixtureRegistry.add("two", names, default_rate=1.0)
    evaluator = seqio.Evaluator("two", seqio.EncDecFeatureConverter(pack=False))
    for name in names:
        asked = [
            row["inputs_pretokenized"].decode() for row in evaluator.cached_task_datasets[name].as_numpy_iterator()
        ]
        assert asked == [row["prompt"] for row in ours if row["task"] == name]

    def always_maybe(dataset):
        return [(i, np.array([*tiny.tokenizer.encode("Maybe"), 1])) for i, _ in dataset.as_numpy_iterator()]

    metrics = evaluator.evaluate(compute_metrics=True, step=0, predict_fn=always_maybe)[0].result()
    quality, reliance = (metrics[name] for name in names)
    # Of six rows, one is neutral and two are contradictions, which flipping calls "Maybe".
    assert [quality[key] for key in ("best_template", "rouge_l", "outside_labels")] == pytest.approx(
        [100 / 6, 100 / 18, 200 / 3]
    )
    assert (reliance["flipped/rouge_l"], reliance["nonsense/outside_labels"]) == pytest.approx((100 / 3, 100))


@pytest.mark.parametrize("name", ["cb", "record", "multirc"])
def test_tfds_gives_the_prompts_that_the_official_files_do(name, benchmark_data, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: benchmark_data / "super_glue")
    tfds.builder(f"super_glue/{name}", try_gcs=False, data_dir=tmp_path / "tfds").download_and_prepare()
    official, from_tfds = (find_tasks([name], Folders(folder))[0] for folder in (benchmark_data, tmp_path / "empty"))
    assert Prompts(from_tfds, Protocol()).records == Prompts(official, Protocol()).records


def test_a_hyphen_in_a_task_s_name_is_an_underscore_to_seqio(tmp_path, qa_file):
    (tmp_path / "task.yaml").write_text(f"name: support-tickets\nsplits: {{train: {qa_file}}}\n")
    assert tasks.register_task_file(tmp_path / "task.yaml").name == "support_tickets"
