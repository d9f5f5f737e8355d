"""Our module and checkpoint reader against T5X's own network and checkpoint writers."""

import jax
import numpy as np
import pytest
import support
import tpu_slices
from flax import core, traverse_util
from flax.linen import partitioning

from coat_jax.devices.buckets import pad_rows
from coat_jax.models.attention import attend
from coat_jax.models.execution import Execution
from coat_jax.models.loading import load_model
from coat_jax.models.t5.config import from_hugging_face
from coat_jax.models.t5.family import T5Family
from coat_jax.models.t5.network import T5, apply
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.optimizer import make_optimizer
from coat_jax.training.placement import splits_over_data

pytestmark = pytest.mark.t5x

TOKENS = np.ones((1, 2), np.int32)


def their_network(config):
    from t5x.examples.t5 import network

    return network.Transformer(
        network.T5Config(
            vocab_size=config.vocab_size,
            emb_dim=config.d_model,
            num_heads=config.num_heads,
            num_encoder_layers=config.num_layers,
            num_decoder_layers=config.num_decoder_layers,
            head_dim=config.d_kv,
            mlp_dim=config.d_ff,
            mlp_activations=("gelu", "linear"),
        )
    )


def their_variables(config):
    return their_network(config).init(jax.random.key(0), TOKENS, TOKENS, TOKENS, enable_dropout=False)


@pytest.mark.parametrize("layout", ["orbax", "legacy"])
def test_the_same_logits_from_a_checkpoint_that_t5x_wrote(tiny, tiny_dir, tmp_path, layout):
    from t5x import adafactor, checkpoints, train_state
    from t5x import partitioning as t5x_partitioning

    variables = core.freeze(jax.jit(lambda: their_variables(tiny.config))())
    state = train_state.FlaxOptimTrainState.create(
        adafactor.Adafactor(logical_factor_rules=adafactor.standard_logical_factor_rules()), variables
    )
    partitioner = t5x_partitioning.PjitPartitioner(num_partitions=1)
    if layout == "orbax":
        manager = checkpoints.OrbaxCheckpointManagerInterface(str(tmp_path), state, partitioner)
        manager.save(state)
        manager.close()
    else:
        checkpoints.Checkpointer(state, partitioner, str(tmp_path)).save(state)
    assert (tmp_path / "checkpoint_0" / ("state" if layout == "orbax" else "checkpoint")).exists()

    model = load_model(tmp_path / "checkpoint_0", tokenizer=str(tiny_dir))
    inputs, targets = (pad_rows(rows, 4, 150) for rows in zip(*support.reference_pairs(), strict=True))
    ours = jax.jit(lambda: apply(T5(model.config), model.params, "__call__", inputs, inputs > 0, targets))()
    shifted = np.pad(targets[:, :-1], ((0, 0), (1, 0)))
    theirs = jax.jit(
        lambda: their_network(tiny.config).apply(variables, inputs, shifted, targets, enable_dropout=False)
    )()
    np.testing.assert_allclose(ours[targets > 0], theirs[targets > 0], atol=1e-4)


@pytest.mark.parametrize("size", ["large", "xl"])
def test_the_paper_s_recipes_have_t5x_s_shapes_and_axes_without_allocating(size):
    from t5x import utils

    from coat_jax.t5x_engine.model import CoatModel
    from coat_jax.t5x_engine.placement import Partitioner

    recipe = load_recipe(["gin/coat_stage1.gin", f"gin/models/mt5_{size}.gin", "gin/hardware/a100_x8.gin"])
    config = from_hugging_face(support.mt5_config(recipe.pretrained_model.removeprefix("google/mt5-")), size)
    family = T5Family(config)
    model = CoatModel(family, family, recipe.rules.max_target_tokens, make_optimizer(recipe.optimizer))
    partitioner = Partitioner(family, recipe.num_partitions, splits_over_data(recipe, family, 8, 80e9))
    state = utils.TrainStateInitializer(
        model.optimizer_def, model.get_initial_variables, {}, partitioner
    ).global_train_state_shape
    theirs = jax.eval_shape(lambda: their_variables(config))

    def flat(tree):
        return traverse_util.flatten_dict(core.unfreeze(tree))

    assert {k: v.shape for k, v in flat(state.params).items()} == {
        k: v.shape for k, v in flat(theirs["params"]).items()
    }
    assert flat(partitioning.get_axis_names(state.params_axes)) == flat(
        partitioning.get_axis_names(theirs["params_axes"])
    )


@pytest.mark.parametrize("name", tpu_slices.SLICES)
def test_the_partitioner_builds_a_mesh_on_a_tpu_slice(name, monkeypatch):
    from coat_jax.t5x_engine.placement import Partitioner

    chips = tpu_slices.chips(name)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    monkeypatch.setattr(jax, "device_count", lambda: len(chips))
    monkeypatch.setattr(jax, "devices", lambda *_: chips)
    monkeypatch.setattr(jax, "local_devices", lambda *_: [chip for chip in chips if chip.process_index == 0])
    family = T5Family(from_hugging_face(support.mt5_config("xl"), "xl"))
    for partitions in (count for count in (1, 2, 4, 8, 16) if count <= len(chips)):
        partitioner = Partitioner(family, partitions, True)
        assert dict(partitioner.mesh.shape) == {"data": len(chips) // partitions, "model": partitions}
        assert sorted(chip.id for chip in partitioner.mesh.devices.flat) == list(range(len(chips)))
        # T5X needs each host's devices to be one block of the mesh.
        for host in {chip.process_index for chip in chips}:
            rows, columns = np.nonzero(np.vectorize(lambda chip: chip.process_index)(partitioner.mesh.devices) == host)
            assert (np.ptp(rows) + 1) * (np.ptp(columns) + 1) == len(rows)


def test_attention_s_dropout_is_t5x_s():
    """T5X drops weights, by one mask for all queries. We drop the values of the same keys."""
    from t5x.examples.t5 import layers

    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 7, 3, 4)).astype(np.float32)
    key = jax.random.key(1)
    theirs = layers.dot_product_attention(q, k, v, dropout_rng=key, dropout_rate=0.5)
    kept_BSH1 = jax.random.bernoulli(key, 0.5, (2, 3, 1, 7)).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(attend(Execution(), q, k, v * kept_BSH1 / 0.5), theirs, atol=1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize(("program", "cards", "partitions"), [("train", 1, 1), ("train", 16, 2), ("eval", 8, 1)])
def test_t5x_starts_on_a100s_that_can_only_compile(tiny_dir, qa_file, tmp_path, program, cards, partitions):
    shared = {"num_partitions": partitions, "split_weights_over_data": cards > 1}
    settings = {
        "train": support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path)},
        "eval": {
            "checkpoint_path": str(tiny_dir),
            "eval_output_dir": str(tmp_path),
            "mixture_or_task_name": "generated_few_shot",
            "infer_eval_examples": 8,
        },
    }[program]
    recipe = f"--gin_file=coat_jax/recipes/coat_{'stage1' if program == 'train' else 'eval'}.gin"
    flags = support.gin_flags(settings | shared)
    result = support.run_python("-m", "compile_only_start", cards, program, recipe, *flags, cwd=tmp_path, XLA_FLAGS="")
    assert f"placing on {{'data': {cards // partitions}, 'model': {partitions}}} of gpu" in result.stdout, (
        result.stderr[-3000:]
    )
