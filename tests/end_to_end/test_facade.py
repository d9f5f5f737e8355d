"""What `import coat_jax` offers."""

import doctest
import pickle
import sys

import numpy as np
import pet_support
import pytest
import support
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import coat_jax
from coat_jax.data.in_memory import as_lasting_file
from coat_jax.inference.prediction import predict
from coat_jax.sources import read_demonstrations

ROWS = support.qa_rows(30)
TEXTS, LABELS = ["red ball", "red pen", "blue ball", "blue pen"] * 2, [7, 7, 30, 30] * 2


@pytest.fixture(scope="module")
def masked_model(tmp_path_factory):
    return pet_support.write_roberta(tmp_path_factory.mktemp("roberta"))


MAIN_NAMES = "train construct predict evaluate FewShotClassifier PetClassifier load_model export_model"
MAIN_NAMES += " CoatError Example Recipe Rules Template"


@pytest.mark.usefixtures("pet_on_one_device")
@pytest.mark.parametrize("name", MAIN_NAMES.split())
def test_a_public_name_s_example(name, tiny_dir, masked_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public = getattr(coat_jax, name)
    given = {"coat_jax": coat_jax, "model": tiny_dir, "masked_model": masked_model, "questions": ROWS}
    names = vars(sys.modules[public.__module__]) | given
    outcome = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, 0))
    assert outcome.failed == 0 < outcome.attempted


@pytest.mark.usefixtures("pet_on_one_device")
def test_pet_in_scikit_learn(masked_model):
    settings = {"embedder": str(masked_model), "weighting": "uniform", "best_patterns": 1, "steps": 1}
    pipeline = make_pipeline(
        FunctionTransformer(np.char.lower), coat_jax.PetClassifier(model=masked_model, settings=settings)
    )
    assert cross_val_score(pipeline, np.char.upper(TEXTS), LABELS, cv=2, error_score="raise").min() > 0.5


@pytest.mark.parametrize("library", ["builtins", "pandas", "datasets"])
def test_rows_in_memory_are_read_as_their_file_is(library, tmp_path):
    module = pytest.importorskip(library)
    make = {
        "builtins": lambda: ROWS,
        "pandas": lambda: module.DataFrame(ROWS),
        "datasets": lambda: module.Dataset.from_list(ROWS),
    }
    assert read_demonstrations(make[library]()) == read_demonstrations(support.write_jsonl(tmp_path / "a.jsonl", ROWS))
    first, second = (as_lasting_file(make[library](), "data", lambda _: ["question"]) for _ in range(2))
    assert first == second


def test_the_classifier_in_scikit_learn_and_on_disk(tiny, tiny_dir, tmp_path):
    few_shot = coat_jax.FewShotClassifier(tiny_dir, embedder="bm25", max_labels=1)
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), few_shot)
    assert cross_val_score(pipeline, np.char.upper(TEXTS), LABELS, cv=2).tolist() == [1, 1]
    fitted = coat_jax.FewShotClassifier(tiny_dir).fit(TEXTS[:4], LABELS[:4])
    shown = [coat_jax.Example(str(i), TEXTS[i], (str(LABELS[i]),)) for i in range(4)]
    (record,) = predict(tiny, shown, "a ball", rank=True)
    fitted.save(tmp_path)
    for one in (fitted, pickle.loads(pickle.dumps(fitted)), coat_jax.FewShotClassifier.load(tmp_path)):
        assert one.classes_.tolist() == [7, 30]
        assert one.predict_proba(["a ball"])[0] == pytest.approx([record["probabilities"][n] for n in ("7", "30")])


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: coat_jax.train(ROWS, out="run"), "model"),
        (lambda: coat_jax.train(5, model="m", out="run"), "data must be"),
        (lambda: coat_jax.train([], model="m", out="run"), "data has no rows"),
        (lambda: coat_jax.train(ROWS, model=5, out="run"), "model can't be 5"),
        (lambda: coat_jax.train(ROWS, model="m", out="run", batch_size="big"), "batch_size can't be 'big'"),
        (lambda: coat_jax.train(ROWS, model="m", out="run", batchsize=2), "'batchsize'"),
        (lambda: coat_jax.construct(ROWS), "needs a model"),
        (lambda: coat_jax.construct(ROWS, model="m", limit=0), "limit can't be 0"),
        (lambda: coat_jax.construct([1, 2], model="m"), r"data\[0\] is 1"),
        (lambda: coat_jax.predict(None, ROWS, "a"), "model must be"),
        (lambda: coat_jax.predict("m", ROWS, "a", k="few"), "k can't be 'few'"),
        (lambda: coat_jax.evaluate("m", ROWS, out="o", ranks=True), "'ranks'.*rank"),
        (lambda: coat_jax.FewShotClassifier(k=-1).fit(TEXTS, LABELS), "k can't be -1"),
        (lambda: coat_jax.FewShotClassifier().fit("a text", ["a"]), "X must be"),
        (lambda: coat_jax.FewShotClassifier().fit(["a", None], [1, 2]), r"X\[1\]"),
        (lambda: coat_jax.FewShotClassifier().fit(TEXTS, [1] * 8), "y needs two"),
        (lambda: coat_jax.PetClassifier(settings=5).fit(TEXTS, LABELS), "settings can't be 5"),
        (lambda: coat_jax.PetClassifier().fit(TEXTS, 5), "y must be"),
    ],
)
def test_a_wrong_argument_is_named(call, named):
    with pytest.raises(coat_jax.CoatError, match=named):
        call()
