"""How weights and rows are spread over devices: by `jax.pmap`, or by `jit` on a mesh that may split the weights."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from flax import linen as nn
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_Item = TypeVar("_Item")
Params = Mapping[str, Any]
# Takes weights, then trees of arrays whose first axis is rows.
RowFunction = Callable[..., Any]
_COMPILED_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class PmapLayout:
    """Whole weights on each of a host's devices."""

    devices: tuple[jax.Device, ...] = dataclasses.field(default_factory=lambda: tuple(jax.local_devices()))

    @property
    def shards(self) -> int:
        return len(self.devices)

    @property
    def platform(self) -> str:
        return str(self.devices[0].platform)

    def put_params(self, params: Params) -> Params:
        return MeshLayout.data_parallel(self.devices).replicate(params)

    def put_rows(self, rows: np.ndarray) -> Any:
        """Host rows in the form that a mapped function takes."""
        return rows.reshape(self.shards, -1, *rows.shape[1:])

    def map_rows(self, function: RowFunction) -> RowFunction:
        """The compiled function. Its result may go into another one, or to `fetch_rows`."""
        mapped = _pmap(function, self.devices)
        return lambda params, *rows: mapped(params, rows)

    def fetch_rows(self, rows: jax.Array) -> np.ndarray:
        return np.asarray(rows).reshape(-1, *rows.shape[2:])

    def lower(self, function: RowFunction, params: Params, *rows: Any) -> jax.stages.Lowered:
        """What `map_rows` would compile, for the shapes of the weights and of all the devices' rows."""

        def dealt(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.shards, x.shape[0] // self.shards, *x.shape[1:]), x.dtype)

        lowered: jax.stages.Lowered = _pmap(function, self.devices).lower(params, jax.tree.map(dealt, rows))
        return lowered


@functools.cache
def _pmap(function: RowFunction, devices: tuple[jax.Device, ...]) -> Any:
    return jax.pmap(lambda params, rows: function(params, *rows), in_axes=(None, 0), devices=devices)


def on_mesh(function: Callable[..., Any], mesh: Mesh, rules: Sequence[tuple[str, str | None]]) -> Callable[..., Any]:
    """Traces the function with the mesh in view. Without it Flax drops sharding constraints, and no kernel is split.

    The `rules` map the logical axes of the model's activations to the mesh's.
    """

    @functools.wraps(function)
    def traced(*arguments: Any, **named: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh), nn.logical_axis_rules(rules):
            return function(*arguments, **named)

    return traced


def partition_on(mesh: Mesh, rules: Sequence[tuple[str, str]] = ()) -> Callable[..., Callable[..., Any]]:
    """A `MeshLayout.partition`. Equal functions share their program."""
    traced = functools.cache(functools.partial(on_mesh, mesh=mesh, rules=rules))

    def partition(function: Any, inputs: Any, outputs: Any, donate_argnums: Sequence[int] = ()) -> Any:
        inputs, outputs = jax.tree.map(functools.partial(NamedSharding, mesh), (inputs, outputs))
        return jax.jit(traced(function), in_shardings=inputs, out_shardings=outputs, donate_argnums=donate_argnums)

    return partition


def device_grid(devices: Sequence[jax.Device], num_partitions: int) -> Mesh:
    """A mesh of CPUs or GPUs. The devices that share a layer are neighbours in a host, where the links are fastest."""
    in_order = sorted(devices, key=lambda device: (device.process_index, device.id))
    return Mesh(np.array(in_order).reshape(-1, num_partitions), ("data", "model"))


@dataclasses.dataclass(frozen=True, eq=False)
class MeshLayout:
    """A mesh over any number of hosts, all of which must make the same calls.

    `partition` has the signature of T5X's `partitioner.partition`: a function, and trees of `PartitionSpec`s.
    """

    mesh: Mesh
    param_specs: Any
    row_spec: PartitionSpec
    shards: int
    partition: Callable[..., Any]

    @staticmethod
    @functools.cache
    def data_parallel(devices: Sequence[jax.Device]) -> "MeshLayout":
        """Whole weights on every device."""
        mesh = Mesh(np.array(devices), ("data",))
        return MeshLayout(mesh, PartitionSpec(), PartitionSpec("data"), len(devices), partition_on(mesh))

    @property
    def platform(self) -> str:
        return str(self.mesh.devices.flat[0].platform)

    def put(self, value: np.ndarray, spec: PartitionSpec) -> jax.Array:
        """A host array, the same on every host, split by `spec`."""
        return jax.make_array_from_callback(value.shape, NamedSharding(self.mesh, spec), value.__getitem__)

    def put_whole(self, value: np.ndarray) -> jax.Array:
        return self.put(np.asarray(value), PartitionSpec())

    def replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))

    def shardings(self, specs: Any, tree: Any) -> Any:
        """A sharding for each leaf of the tree. One spec may stand for a whole branch."""
        return jax.tree.map(functools.partial(NamedSharding, self.mesh), jax.tree.broadcast(specs, tree))

    def placed(self, specs: Any, shapes: Any) -> Any:
        """A tree of `ShapeDtypeStruct`s as the devices would hold it, to lower a program for or to measure."""
        return jax.tree.map(lambda x, sharding: x.update(sharding=sharding), shapes, self.shardings(specs, shapes))

    def for_scoring(self) -> "RowLayout":
        """`pmap` where one host has whole weights on each device. Otherwise `jit` on this mesh."""
        devices = tuple(self.mesh.devices.flat)
        whole = all(NamedSharding(self.mesh, spec).is_fully_replicated for spec in jax.tree.leaves(self.param_specs))
        return PmapLayout(devices) if whole and len({device.process_index for device in devices}) == 1 else self

    def put_rows(self, rows: np.ndarray) -> jax.Array:
        """The rows must be the same on every host."""
        return self.put(rows, self.row_spec)

    def map_rows(self, function: RowFunction) -> RowFunction:
        mapped = _on_rows(function, self)
        return lambda params, *rows: mapped(params, rows)

    def lower(self, function: RowFunction, params: Params, *rows: Any) -> jax.stages.Lowered:
        lowered: jax.stages.Lowered = _on_rows(function, self).lower(params, rows)
        return lowered

    @functools.cached_property
    def _gather(self) -> Callable[[jax.Array], jax.Array]:
        return self.partition(lambda rows: rows, (self.row_spec,), PartitionSpec())

    def fetch_rows(self, rows: jax.Array) -> np.ndarray:
        """All rows of a result, on every host."""
        return np.asarray(self._gather(rows))


@functools.cache
def _on_rows(function: RowFunction, layout: MeshLayout) -> Any:
    specs = layout.param_specs, layout.row_spec
    return layout.partition(lambda params, rows: function(params, *rows), specs, layout.row_spec)


# Either runs a function of weights and rows with an equal share of the rows on each of its `shards` devices or groups.
RowLayout = PmapLayout | MeshLayout


def concurrent_calls(layout: RowLayout) -> int:
    """A CPU's cores are much faster with a prompt each than sharing every small product of one prompt.

    On a mesh, all hosts must make their calls in one order.
    """
    if layout.platform != "cpu" or not isinstance(layout, PmapLayout):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // layout.shards, 8))


def compile_together(programs: Iterable[jax.stages.Lowered]) -> None:
    """One compilation leaves a CPU's cores partly idle, and so does tracing the next. Later calls find the programs."""
    with ThreadPoolExecutor(_COMPILED_AT_ONCE) as threads:
        for compilation in [threads.submit(program.compile) for program in programs]:
            compilation.result()


def one_ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Gives an item only once the next is made, so that work is always queued, but never much."""
    return (item for item, _ in itertools.pairwise(itertools.chain(items, [None])) if item is not None)
