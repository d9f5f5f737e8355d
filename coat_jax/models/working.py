"""The weights as programs read them fastest: layers stacked, so that one is compiled, and matrices cast beforehand.

The train state and checkpoints keep T5X's tree, with `layers_0`, `layers_1` and so on. The working tree has one
`layers` in their place, whose tensors have a first axis of layers.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from jax.sharding import PartitionSpec

from coat_jax.devices.layout import MeshLayout, Params, PmapLayout, RowLayout
from coat_jax.models.execution import Execution
from coat_jax.models.lora import trained

STACKED = "layers"
_Path = tuple[str, ...]


def _stacks(tree: Params) -> dict[_Path, list[_Path]]:
    """Each stacked tensor's path in the working tree, with the paths of its layers in order."""
    layers: dict[_Path, dict[int, _Path]] = collections.defaultdict(dict)
    for path in traverse_util.flatten_dict(tree):
        if len(path) > 2 and (numbered := re.fullmatch(rf"{STACKED}_(\d+)", path[1])):
            layers[path[0], STACKED, *path[2:]][int(numbered[1])] = path
    return {stack: [paths[number] for number in sorted(paths)] for stack, paths in layers.items()}


def _stacked(tree: Params, join: Callable[[list[Any]], Any]) -> dict[_Path, Any]:
    flat = traverse_util.flatten_dict(tree)
    stacks = {stack: join([flat.pop(path) for path in paths]) for stack, paths in _stacks(tree).items()}
    return flat | stacks


def working_params(params: Params, matrix_dtype: str) -> Params:
    """Embeddings, norms, biases and adapters stay float32, and so do their gradients."""
    flat = _stacked(params, jnp.stack)
    cast = {path: x.astype(matrix_dtype) for path, x in flat.items() if path[-1] == "kernel"}
    return dict(traverse_util.unflatten_dict(flat | cast))


def _working_specs(specs: Any) -> Any:
    """One spec may stand for a whole tree."""
    if isinstance(specs, PartitionSpec):
        return specs
    return traverse_util.unflatten_dict(_stacked(specs, lambda layers: PartitionSpec(None, *layers[0])))


@functools.cache
def working_layout(layout: MeshLayout) -> MeshLayout:
    """The layout for programs that take the working weights. Each layer is split over the devices as it was."""
    specs = _working_specs(layout.param_specs)
    return layout if specs is layout.param_specs else dataclasses.replace(layout, param_specs=specs)


def _part(tree: Any, paths: tuple[_Path, ...]) -> Any:
    if isinstance(tree, PartitionSpec):
        return tree
    flat = traverse_util.flatten_dict(tree)
    return traverse_util.unflatten_dict({path: flat[path] for path in paths})


@functools.cache
def _casting_program(layout: MeshLayout, matrix_dtype: str, paths: tuple[_Path, ...]) -> Callable[[Params], Params]:
    def stack_and_cast(params: Params) -> Params:
        return working_params(params, matrix_dtype)

    specs = _part(layout.param_specs, paths)
    return layout.partition(stack_and_cast, (specs,), _working_specs(specs))


@functools.cache
def _unstacking_program(layout: MeshLayout, stacks: tuple[tuple[_Path, tuple[_Path, ...]], ...]) -> Any:
    def unstack(gradient: Params) -> Params:
        flat = traverse_util.flatten_dict(gradient)
        layers = {path: flat[stack][number] for stack, paths in stacks for number, path in enumerate(paths)}
        return dict(traverse_util.unflatten_dict(layers))

    specs = _part(layout.param_specs, tuple(path for _, paths in stacks for path in paths))
    return layout.partition(unstack, (_working_specs(specs),), specs)


class WorkingCopy:
    """Makes the working weights once for each set of weights. Tensors that don't change aren't copied."""

    def __init__(self, layout: MeshLayout, execution: Execution | None = None) -> None:
        execution = execution or Execution()
        self._layout, self._dtype, self._infers_stacked = layout, execution.matrix_dtype, execution.infers_stacked
        self._held: tuple[Params, Params] | None = None

    @property
    def scoring_layout(self) -> RowLayout:
        """The layout for a scorer that gets the weights `for_inference`."""
        return (working_layout(self._layout) if self._infers_stacked else self._layout).for_scoring()

    def casting(self, params: Params) -> tuple[Any, Params]:
        """The program that makes the copy, and the part of the weights that it takes, which may be empty."""
        layers = {path for paths in _stacks(params).values() for path in paths}
        flat = traverse_util.flatten_dict(params)
        paths = tuple(path for path in flat if path in layers or (path[-1] == "kernel" and self._dtype != "float32"))
        return _casting_program(self._layout, self._dtype, paths), _part(params, paths)

    def unstacking(self, gradient: Params, params: Params) -> tuple[Any, Params]:
        """The program that gives each layer its gradient, and the part of a working gradient that it takes."""
        stacks = tuple((stack, tuple(paths)) for stack, paths in _stacks(trained(params)).items())
        return _unstacking_program(self._layout, stacks), _part(gradient, tuple(stack for stack, _ in stacks))

    def of(self, params: Params) -> Params:
        if self._held is None or self._held[0] is not params:
            self.release()
            self._held = params, _through(*self.casting(params), params)
        return self._held[1]

    def for_inference(self, params: Params) -> Params:
        """The weights that scoring and answering read fastest."""
        return self.of(params) if self._infers_stacked else params

    def release(self) -> None:
        """Frees the copy's memory."""
        self._held = None

    def unstacked(self, gradient: Params, params: Params) -> Params:
        """A gradient of the working weights, in the tree of the `trained` ones among `params`."""
        flat = traverse_util.flatten_dict(_through(*self.unstacking(gradient, params), gradient))
        return jax.tree.map_with_path(lambda path, _: flat[tuple(key.key for key in path)], trained(params))


def placed_for_inference(params: Params, layout: PmapLayout, execution: Execution) -> Params:
    """Fixed weights on each of a host's devices, as scoring and answering read them fastest."""
    return WorkingCopy(MeshLayout.data_parallel(layout.devices), execution).for_inference(layout.put_params(params))


def _through(program: Callable[[Params], Params], part: Params, tree: Params) -> Params:
    """The tree with the program's result in place of its `part`."""
    taken = traverse_util.flatten_dict(part)
    kept = {path: x for path, x in traverse_util.flatten_dict(tree).items() if path not in taken}
    return dict(traverse_util.unflatten_dict(kept | traverse_util.flatten_dict(program(part) if part else {})))
