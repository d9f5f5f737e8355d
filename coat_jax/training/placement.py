"""Whether and how the weights and the optimiser's state are split over devices."""

import functools
import logging
from collections.abc import Sequence

import flax
import jax
from flax import linen as nn
from flax.linen import partitioning
from jax.sharding import PartitionSpec

from coat_jax.devices.layout import MeshLayout, device_grid, partition_on
from coat_jax.errors import CoatError
from coat_jax.models.family import Family, variable_shapes
from coat_jax.training.workload import Workload

logger = logging.getLogger(__name__)

_MOST_FOR_STATE = 0.6


def check_split(family: Family, devices: int, num_partitions: int, over_data: bool) -> None:
    config = family.config
    split = {"devices": devices, "attention heads": config.heads, "vocabulary rows": config.vocab_size}
    for name, count in split.items():
        if count % num_partitions:
            raise CoatError(f"NUM_PARTITIONS = {num_partitions} doesn't divide the {count} {name}.")
    if over_data and config.width % (shards := devices // num_partitions):
        raise CoatError(f"SPLIT_WEIGHTS_OVER_DATA can't split a width of {config.width} {shards} ways.")


def device_memory() -> int | None:
    """The bytes that JAX may use on an accelerator; None on a CPU. Unlike free memory, it is the same at each start."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def splits_over_data(workload: Workload, family: Family, devices: int, memory: float | None) -> bool:
    """The recipe's choice. Where it has none, a split when the state would leave a device too little to work in."""
    shards = devices // workload.num_partitions
    if workload.split_weights_over_data is not None:
        return workload.split_weights_over_data
    if memory is None or shards < 2 or family.config.width % shards:
        return False
    # In float32: each weight, and for a trained one its gradient and AdamW's two moments.
    state = 4 * (family.parameter_count + 3 * family.trained_count) / workload.num_partitions
    if split := state > _MOST_FOR_STATE * memory:
        logger.info("The weights and the optimiser's state take %.0f GB, so they are split over devices.", state / 1e9)
    return split


@functools.cache
def training_layout(family: Family, devices: Sequence[jax.Device], num_partitions: int, over_data: bool) -> MeshLayout:
    """A mesh that splits the matrices as T5X's standard rules do."""
    check_split(family, len(devices), num_partitions, over_data)
    if num_partitions == 1 and (not over_data or len(devices) == 1):
        return MeshLayout.data_parallel(devices)
    mesh = device_grid(devices, num_partitions)
    rules = [("batch", "data"), *((axis, "model") for axis in ("vocab", "mlp", "heads", "joined_kv"))]
    rules += [("embed", "data")] * over_data
    axes = variable_shapes(family)["params_axes"]
    specs = flax.core.unfreeze(nn.logical_to_mesh(partitioning.get_axis_names(axes), rules))
    return MeshLayout(mesh, specs, PartitionSpec("data"), mesh.shape["data"], partition_on(mesh, rules))
