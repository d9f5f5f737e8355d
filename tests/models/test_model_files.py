import json
import os
import pickle
import sys

import jax
import numpy as np
import pet_support
import pytest
import safetensors.numpy
import support
from etils import epath
from flax import serialization, traverse_util

from coat_jax.errors import CoatError
from coat_jax.models.export import export_model
from coat_jax.models.loading import load_model, open_model
from coat_jax.pet.modelling.language_models import open_language_model, save_language_model

TENSORS = support.random_tensors(support.MT5)


def assert_same_weights(model, other):
    assert model.config == other.config
    jax.tree.map(np.testing.assert_array_equal, model.params, other.params)


def save_msgpack(tensors, path):
    """Transformers 4's Flax layout: tables are `embedding`, and matrices are transposed `kernel`s."""
    flat = {}
    for name, tensor in tensors.items():
        if name.startswith("shared") or "relative_attention_bias" in name or "_embeddings" in name:
            leaf = "embedding"
        elif tensor.ndim == 2:
            leaf = "kernel"
        elif name.endswith(".bias"):
            leaf = "bias"
        else:
            leaf = "scale" if name.startswith(("roberta", "lm_head")) else "weight"
        flat[(*name.split(".")[:-1], leaf)] = tensor.T if leaf == "kernel" else tensor
    path.write_bytes(serialization.msgpack_serialize(traverse_util.unflatten_dict(flat)))


def save_torch(tensors, path):
    import torch

    torch.save({name: torch.tensor(tensor) for name, tensor in tensors.items()}, path)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize(
    ("filename", "save"),
    [
        ("model.safetensors", safetensors.numpy.save_file),
        ("flax_model.msgpack", save_msgpack),
        pytest.param("pytorch_model.bin", save_torch, marks=pytest.mark.torch),
    ],
)
def test_every_format_whole_or_sharded(tiny, tmp_path, filename, save, sharded):
    support.write_model(tmp_path, support.MT5, tensors={})
    files = {name: f"{i % 3}-{filename}" if sharded else filename for i, name in enumerate(TENSORS)}
    for file in set(files.values()):
        save({name: TENSORS[name] for name in files if files[name] == file}, tmp_path / file)
    if sharded:
        (tmp_path / f"{filename}.index.json").write_text(json.dumps({"weight_map": files}))
    assert_same_weights(load_model(tmp_path), tiny)


def test_roberta_loads_from_flax_and_with_the_oldest_names_of_its_norms(tmp_path):
    tensors = pet_support.roberta_tensors()
    expected = open_language_model(pet_support.write_roberta(tmp_path / "flax")).load()
    (tmp_path / "flax" / "model.safetensors").unlink()
    save_msgpack(tensors, tmp_path / "flax" / "flax_model.msgpack")
    assert_same_weights(open_language_model(tmp_path / "flax").load(), expected)
    old = {n.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t for n, t in tensors.items()}
    assert_same_weights(open_language_model(pet_support.write_roberta(tmp_path / "old", old)).load(), expected)


@pytest.mark.torch
def test_pytorch_s_file_goes_before_flax_s_and_is_named(tiny, tmp_path, caplog):
    caplog.set_level("INFO", "coat_jax")
    support.write_model(tmp_path, support.MT5, tensors={})
    save_msgpack(support.random_tensors(support.MT5, seed=1), tmp_path / "flax_model.msgpack")
    save_torch(TENSORS, tmp_path / "pytorch_model.bin")
    assert_same_weights(load_model(tmp_path), tiny)
    assert "from pytorch_model.bin" in caplog.text


def test_a_folder_s_flax_file_doesn_t_stand_in_for_pytorch_s(tmp_path, monkeypatch):
    support.write_model(tmp_path, support.MT5, tensors={})
    save_msgpack(TENSORS, tmp_path / "flax_model.msgpack")
    (tmp_path / "pytorch_model.bin").touch()
    files = open_model(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(CoatError, match=r"Install PyTorch as docs/how-to/install\.md"):
        files.load()


def test_the_config_may_name_the_weights(tiny, tmp_path):
    config = support.MT5 | {"transformers_weights": "tuned.safetensors"}
    support.write_model(tmp_path, config, support.random_tensors(support.MT5, seed=1))
    safetensors.numpy.save_file(TENSORS, tmp_path / "tuned.safetensors")
    assert_same_weights(load_model(tmp_path), tiny)


@pytest.mark.torch
def test_a_lightning_checkpoint_gets_a_message(tmp_path):
    import torch

    support.write_model(tmp_path, support.MT5, tensors={})
    state = {f"model.{name}": torch.tensor(tensor) for name, tensor in TENSORS.items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "pytorch_model.bin")
    with pytest.raises(CoatError, match=r"holds epoch, state_dict, not .* Lightning"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("filename", "content"),
    [
        pytest.param("pytorch_model.bin", b"version 1\noid sha256:0\n", marks=pytest.mark.torch),
        ("flax_model.msgpack", b"\x01"),
        ("model.safetensors.index.json", b"{}"),
    ],
)
def test_a_file_that_only_has_the_name_of_weights_gets_a_message(tmp_path, filename, content):
    (support.write_model(tmp_path, support.MT5, tensors={}) / filename).write_bytes(content)
    with pytest.raises(CoatError, match=f"{filename} is damaged"):
        load_model(tmp_path)


def test_a_folder_in_a_bucket_loads(tiny, tiny_dir, monkeypatch):
    def here(original, path, *arguments, **options):
        return original(path.replace("az://no-such-bucket/model", str(tiny_dir)), *arguments, **options)

    # Or TensorFlow would take the bucket's paths, past the mock.
    monkeypatch.setattr(epath.gpath, "_is_tf_installed", lambda: False)
    with epath.testing.mock_epath(exists=here, isdir=here, listdir=here, open=here):
        assert load_model("az://no-such-bucket/model").identity().key == tiny.identity().key
        with pytest.raises(CoatError, match="no model folder"):
            load_model("az://no-such-bucket/model/other")


def test_bfloat16_files_load_as_float32(tiny, tmp_path):
    halved = {name: tensor.astype(jax.numpy.bfloat16) for name, tensor in TENSORS.items()}
    table = load_model(support.write_model(tmp_path, support.MT5, halved)).params["token_embedder"]["embedding"]
    assert table.dtype == np.float32
    np.testing.assert_allclose(table, TENSORS["shared.weight"], rtol=2**-8)


def test_the_tensors_decide_whether_the_output_is_tied(tiny, tmp_path):
    says_tied = support.MT5 | {"tie_word_embeddings": True}
    assert_same_weights(load_model(support.write_model(tmp_path / "a", says_tied, TENSORS)), tiny)
    renamed = {name.replace("shared", "encoder.embed_tokens"): tensor for name, tensor in TENSORS.items()}
    assert_same_weights(load_model(support.write_model(tmp_path / "b", says_tied, renamed)), tiny)
    same_twice = TENSORS | {"lm_head.weight": TENSORS["shared.weight"].copy()}
    assert load_model(support.write_model(tmp_path / "c", support.MT5, same_twice)).config.tied_output


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lm_head.weight": None}, "lacks lm_head.weight"),
        ({"shared.weight": None}, "lacks shared.weight"),
        (
            {"encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight": np.ones((32, 2))},
            "no place for encoder.block.1",
        ),
        ({"encoder.final_layer_norm.weight": np.ones((2, 24))}, r"final_layer_norm.weight has shape \(2, 24\)"),
        ({"decoder.embed_tokens.weight": np.ones((208, 24))}, "differs from shared.weight"),
    ],
)
def test_wrong_tensors_are_refused_by_name(tmp_path, change, message):
    tensors = {name: tensor for name, tensor in (TENSORS | change).items() if tensor is not None}
    with pytest.raises(CoatError, match=message):
        load_model(support.write_model(tmp_path, support.MT5, tensors))


def test_a_t5_classifier_s_misshapen_head_is_refused_by_name(tmp_path):
    model = open_language_model(pet_support.write_t5(tmp_path / "t5")).load()
    save_language_model(model.as_classifier(2, np.random.default_rng(0)), tmp_path / "saved", labels=["a", "b"])
    file = tmp_path / "saved" / "model.safetensors"
    change = {"classification_head.dense.bias": np.ones(1, np.float32)}
    safetensors.numpy.save_file(safetensors.numpy.load(file.read_bytes()) | change, file)
    with pytest.raises(CoatError, match=r"classification_head.dense.bias has shape \(1,\)"):
        open_language_model(tmp_path / "saved").load()


def test_a_tokenizer_larger_than_the_table_is_refused(tmp_path):
    with pytest.raises(CoatError, match="only 50 embedding rows"):
        load_model(support.write_model(tmp_path, support.MT5 | {"vocab_size": 50}))


def test_a_cut_file_is_reported(tmp_path):
    os.truncate(support.write_model(tmp_path, support.MT5) / "model.safetensors", 9000)
    with pytest.raises(CoatError, match=r"model\.safetensors is damaged"):
        load_model(tmp_path)


@pytest.mark.torch
def test_a_pickle_can_t_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    support.write_model(tmp_path, support.MT5, tensors={})
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(CoatError, match="more than weights"):
        load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_export_writes_the_original_tensors_and_overwrites_nothing(tiny, tmp_path):
    folder = export_model(tiny, tmp_path / "out")
    jax.tree.map(np.testing.assert_array_equal, safetensors.numpy.load_file(folder / "model.safetensors"), TENSORS)
    assert_same_weights(load_model(folder), tiny)
    with pytest.raises(CoatError, match="already holds"):
        export_model(tiny, folder)


def test_an_old_t5x_checkpoint_opens_without_t5x(tiny, tiny_dir, tmp_path):
    import tensorstore

    folder, index = tmp_path / "checkpoint_1000000", {}
    folder.mkdir()
    for path, array in traverse_util.flatten_dict(tiny.params).items():
        name = ".".join(["target", *path])
        if array.ndim == 2:
            spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(folder / name)}}
            tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result().write(array).result()
        index[path] = (
            array if array.ndim == 1 else {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{name}/"}}
        )
    contents = {"version": 3, "optimizer": {"target": traverse_util.unflatten_dict(index), "state": {"step": 1000000}}}
    (folder / "checkpoint").write_bytes(serialization.msgpack_serialize(contents))
    with pytest.raises(CoatError, match="--tokenizer"):
        load_model(folder)
    model = load_model(tmp_path, tokenizer=str(tiny_dir))
    jax.tree.map(np.testing.assert_array_equal, model.params, tiny.params)
    assert model.config.architecture() == tiny.config.architecture() | {"model_type": "t5"}
