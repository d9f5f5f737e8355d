"""T5X's partitioner, and our layouts over its mesh."""

import functools
from typing import Any

import flax
import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from t5x import partitioning

from coat_jax.errors import CoatError
from coat_jax.layout import MeshLayout, PmapLayout, RowLayout
from coat_jax.models.config import T5Config
from coat_jax.models.t5 import Params


class Partitioner(partitioning.PjitPartitioner):
    """T5X's own, except that CPU devices follow `num_partitions` as accelerators do, so that tests can stand in."""

    def __init__(self, config: T5Config, num_partitions: int, split_weights_over_data: bool) -> None:
        split = {
            "devices": jax.device_count(),
            "attention heads": config.num_heads,
            "vocabulary rows": config.vocab_size,
        }
        for name, count in split.items():
            if count % num_partitions:
                raise CoatError(f"NUM_PARTITIONS = {num_partitions} doesn't divide the {count} {name}.")
        data_shards = jax.device_count() // num_partitions
        if split_weights_over_data and config.d_model % data_shards:
            raise CoatError(f"SPLIT_WEIGHTS_OVER_DATA can't split a width of {config.d_model} {data_shards} ways.")
        rules = partitioning.standard_logical_axis_rules(parameter_partitioning_dims=1 + split_weights_over_data)
        super().__init__(num_partitions=num_partitions, logical_axis_rules=rules)

    @functools.cached_property
    def mesh(self) -> Mesh:
        if jax.default_backend() == "cpu":
            return Mesh(np.array(jax.devices()).reshape(-1, self._num_partitions), ("data", "model"))
        mesh: Mesh = partitioning.default_mesh(self._num_partitions)
        return mesh


def mesh_layout(partitioner: Any, param_specs: Any) -> MeshLayout:
    rows = partitioner.data_partition_spec
    return MeshLayout(partitioner.mesh, param_specs, rows, partitioner.data_mesh_size, partitioner.partition)


def scoring_layout(layout: MeshLayout, params: Params) -> RowLayout:
    """`pmap` where one host has whole weights on each device. Otherwise `jit` on the mesh, with T5X's shardings."""
    whole = all(leaf.sharding.is_fully_replicated for leaf in jax.tree.leaves(params))
    return PmapLayout(tuple(layout.mesh.devices.flat)) if whole and jax.process_count() == 1 else layout


def put_params(layout: MeshLayout, params: Params) -> Params:
    def put(spec: PartitionSpec, value: np.ndarray) -> jax.Array:
        return layout.put(np.asarray(value), spec)

    placed: Params = jax.tree.map(put, layout.param_specs, flax.core.freeze(params))
    return placed
