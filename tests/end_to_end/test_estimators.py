"""Both classifiers as scikit-learn's users pass data to them, save them and load them."""

import pickle
import shutil

import numpy as np
import pet_support
import pytest
import safetensors.numpy
import support
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.estimator_checks import estimator_checks_generator

from coat_jax import CoatError, FewShotClassifier, PetClassifier

pytestmark = pytest.mark.usefixtures("pet_on_one_device")

TEXTS, LABELS = ["Ann has cats", "Bob has cats", "Ann has dogs", "Bob has dogs"], ["cats", "cats", "dogs", "dogs"]
# These fit or predict on arrays of numbers, whatever an estimator's tags say of its input.
NEED_NUMERIC_FEATURES = """
    array_api_input classifier_data_not_an_array classifiers_classes classifiers_one_label classifiers_train
    complex_data dict_unchanged dont_overwrite_parameters dtype_object estimator_sparse_array estimators_dtypes
    estimators_empty_data_messages estimators_fit_returns_self estimators_nan_inf estimators_overwrite_params
    estimators_pickle f_contiguous_array_estimator fit2d_1feature fit2d_1sample fit2d_predict1d fit_check_is_fitted
    fit_idempotent fit_score_takes_y methods_sample_order_invariance methods_subset_invariance n_features_in
    n_features_in_after_fitting pipeline_consistency positive_only_tag_during_fit readonly_memmap_input supervised_y_2d
"""


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return pet_support.write_roberta(tmp_path_factory.mktemp("roberta"))


@pytest.fixture(scope="module")
def pet(roberta):
    settings = {"embedder": str(roberta), "tune_embedder": False, "weighting": "uniform", "best_patterns": 1}
    return PetClassifier(model=str(roberta), settings=settings | {"steps": 1, "batch_tokens": 128})


@pytest.fixture(params=["few-shot", "pet"])
def classifier(request, tiny_dir, pet):
    return clone(pet) if request.param == "pet" else FewShotClassifier(str(tiny_dir), embedder="bm25")


def test_scikit_learn_s_checks(classifier):
    checks = [check for _, check in estimator_checks_generator(classifier)]
    for_text = [one for one in checks if one.func.__name__.removeprefix("check_") not in NEED_NUMERIC_FEATURES.split()]
    assert len(for_text) >= 20
    for check in for_text:
        check(clone(classifier))


@pytest.mark.parametrize("library", ["numpy", "pandas"])
def test_a_column_of_labels_is_flattened(classifier, library):
    y = np.array(LABELS)[:, None] if library == "numpy" else pytest.importorskip(library).DataFrame({"label": LABELS})
    with pytest.warns(DataConversionWarning):
        classifier.fit(TEXTS, y)
    assert classifier.classes_.tolist() == ["cats", "dogs"]
    assert classifier.predict({"text": TEXTS[:2]}).shape == (2,)


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (TEXTS, [["cats"], ["cats", "dogs"], ["dogs"], []], "lists of labels"),
        (TEXTS, np.eye(4, dtype=int), "multi-hot"),
        (TEXTS, [0.5, 1.5, 0.25, 1.0], "continuous"),
        (TEXTS, LABELS[:3], "X has 4 rows, and y has 3"),
        (TEXTS, ["cats"] * 4, "class"),
        (set(TEXTS), LABELS, "must be a list"),
        (np.ones((4, 1)), LABELS, "must hold text"),
        (["a\ud800", *TEXTS[1:]], LABELS, "surrogate"),
        (TEXTS, ["a\ud800", *LABELS[1:]], "surrogate"),
    ],
)
def test_what_can_t_be_fitted_is_refused_with_its_cause(classifier, X, y, cause):
    with pytest.raises(CoatError, match=cause):
        classifier.fit(X, y)


def test_labels_that_differ_in_case_are_two_classes(classifier, caplog):
    assert classifier.fit(TEXTS, ["Ann", "ann", "Ann", "ann"]).classes_.tolist() == ["Ann", "ann"]
    assert "are read as two labels" in caplog.text


@pytest.mark.parametrize(("y", "classes"), [([0, 1, -1, 1], [0, 1]), ([-1, 1, -1, 1], [-1, 1])])
def test_minus_one_is_no_label_unless_it_is_one_of_two(pet, y, classes):
    assert clone(pet).fit(TEXTS, y).classes_.tolist() == classes


def test_a_classifier_of_pairs_refuses_single_texts_and_its_own_folder(pet, tmp_path):
    fitted = clone(pet).set_params(out=tmp_path).fit(list(zip(TEXTS, TEXTS[::-1], strict=True)), LABELS)
    with pytest.raises(CoatError, match="has 1 text"):
        fitted.predict(TEXTS)
    with pytest.raises(CoatError, match="inside the run's own folder"):
        fitted.save(tmp_path / "saved")
    assert not (tmp_path / "saved").exists()


def change_weights(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    safetensors.numpy.save_file({name: 2 * one for name, one in tensors.items()}, folder / "model.safetensors")


@pytest.mark.parametrize("part", ["model", "embedder"])
def test_a_saved_classifier_opens_anywhere_until_a_model_changes(tiny_dir, roberta, tmp_path, monkeypatch, part):
    shutil.copytree(tiny_dir, tmp_path / "model")
    shutil.copytree(roberta, tmp_path / "embedder")
    monkeypatch.chdir(tmp_path)
    fitted = FewShotClassifier("model", embedder="embedder").fit(TEXTS, LABELS)
    fitted.save("saved")
    expected, pickled = fitted.predict_proba(TEXTS), pickle.dumps(fitted)
    monkeypatch.chdir(support.ROOT)
    for again in (FewShotClassifier.load(tmp_path / "saved"), pickle.loads(pickled)):
        np.testing.assert_allclose(again.predict_proba(TEXTS), expected)
    change_weights(tmp_path / part)
    with pytest.raises(CoatError, match=f"The {part} .* has changed"):
        FewShotClassifier.load(tmp_path / "saved")
    with pytest.raises(CoatError, match=f"The {part} .* has changed"):
        pickle.loads(pickled).predict(TEXTS)


def test_a_pet_run_refuses_an_embedder_that_has_changed(pet, roberta, tmp_path):
    embedder = shutil.copytree(roberta, tmp_path / "embedder")
    clone(pet).set_params(settings=pet.settings | {"embedder": embedder}).fit(TEXTS, LABELS).save(tmp_path / "saved")
    change_weights(embedder)
    with pytest.raises(CoatError, match="has changed"):
        PetClassifier.load(tmp_path / "saved").predict(TEXTS)
