"""A bucket's errors, raised here by a local stand-in."""

import pytest
import support
import tensorflow as tf

from coat_jax.errors import CoatError, bucket_errors
from coat_jax.storage.outputs import Folder
from coat_jax.training.embedded import train
from coat_jax.training.recipe import Recipe

FAILURES = [
    tf.errors.PermissionDeniedError(None, None, "HTTP response code 403\n\twhen reading metadata of store://runs/a"),
    tf.errors.AbortedError(None, None, "All 10 retry attempts failed when reading store://runs/a"),
    type("RefreshError", (Exception,), {"__module__": "google.auth.exceptions"})("No token for store://runs/a"),
]


@pytest.fixture(params=FAILURES, ids=lambda failure: type(failure).__name__)
def settings(request, monkeypatch, tiny_dir, qa_file, tmp_path):
    def fail(*_):
        raise request.param

    monkeypatch.setattr(Folder, "require_ours_or_free", fail)
    monkeypatch.setattr(Folder, "exists", fail)
    return support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path)}


def test_a_command_gives_one_message(settings, coat, tmp_path):
    status, _, err = coat("export", settings["model_dir"], "--out", tmp_path / "model")
    assert status == 2
    assert err.startswith("error: A bucket couldn't be used")
    assert "store://runs/a" in err.splitlines()[0]


def test_training_raises_the_project_s_error(settings):
    with pytest.raises(CoatError, match="may read and write there"):
        train(Recipe.from_settings(settings))


def test_a_dataset_s_error_isn_t_taken_for_a_bucket_s():
    with pytest.raises(tf.errors.InvalidArgumentError), bucket_errors():
        tf.strings.to_number("x")
