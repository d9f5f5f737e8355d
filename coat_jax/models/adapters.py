"""PEFT's folder of a LoRA adapter: merging one into its base model's tensors, and making one from a run's.

Shape suffixes: I inputs, O outputs, R rank.
"""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.family import Family
from coat_jax.models.hf_files import ADAPTER_FILE, Repository, read_json
from coat_jax.models.hf_weights import read_file
from coat_jax.models.lora import Product, trained
from coat_jax.models.model import RunAdapter
from coat_jax.models.tensors import Place, Places, Tensors, params_of, tensors_of
from coat_jax.storage.formats import Json

logger = logging.getLogger(__name__)

CONFIG_FILE, WEIGHTS_FILE = ADAPTER_FILE, "adapter_model.safetensors"
# What an exported model keeps in its config. PEFT warns of any field that it doesn't know, so it has its own file.
NOTES_FILE = "coat_config.json"
# The key there for the name and the checksum of the base that it was trained on.
BASE_KEY = "coat_base"
_WEIGHT_FILES = (WEIGHTS_FILE, "adapter_model.bin")
_PREFIX = "base_model.model."
_MATRICES = ("lora_a", "lora_A"), ("lora_b", "lora_B")
_LORA_TENSOR = re.compile(r"(.+)\.(lora_A\.weight|lora_B\.weight|lora_magnitude_vector)")
# Several modules share each of these tables, and PEFT changes only the module that it wraps.
_TABLE = re.compile(r"(.*\.)?(shared|embed_tokens|word_embeddings|wte|wpe)\.")

_HONOURED = "r lora_alpha use_rslora use_dora rank_pattern alpha_pattern target_modules exclude_modules"
_HONOURED += " layers_to_transform peft_type base_model_name_or_path"
# These matter only in training, or say which tensors the adapter's file holds.
_WITHOUT_EFFECT = "auto_mapping bias eva_config fan_in_fan_out inference_mode layers_pattern lora_dropout megatron_core"
_WITHOUT_EFFECT += " modules_to_save peft_version qalora_group_size task_type"
# The other ways to start an adapter change the base model's weights too.
_ACCEPTED_VALUES = {"init_lora_weights": (True, "gaussian", "eva", "orthogonal"), "revision": ("main",)}


@dataclasses.dataclass(frozen=True)
class LoraAdapter:
    repository: Repository
    settings: Mapping[str, Any]

    @classmethod
    def find(cls, repository: Repository) -> Self | None:
        """Refuses every setting that is on and that merging doesn't account for."""
        if (path := repository.find(CONFIG_FILE)) is None:
            return None
        settings = {"r": 8, "lora_alpha": 8, "peft_type": None} | read_json(path)
        unknown = [
            field
            for field, value in settings.items()
            if value and field not in f"{_HONOURED} {_WITHOUT_EFFECT}".split()
            if value not in _ACCEPTED_VALUES.get(field, ())
        ]
        adapter = cls(repository, settings)
        if refused := unknown if settings["peft_type"] == "LORA" else ["peft_type"]:
            raise adapter._unsupported(f"{refused[0]} {settings[refused[0]]!r} in its {CONFIG_FILE}")
        return adapter

    def _unsupported(self, what: str) -> CoatError:
        return CoatError(
            f"The adapter of {self.repository.name} has {what}, which isn't supported. "
            "Merge it with PEFT's `merge_and_unload`, and give the folder of the merged model."
        )

    def base(self) -> Repository:
        """As in Transformers: the model beside the adapter, or else the one that it names."""
        if not self.repository.on_hub and self.repository.has("config.json"):
            return self.repository
        if not (name := self.settings.get("base_model_name_or_path")):
            raise CoatError(f"{self.repository.name} holds an adapter without a base_model_name_or_path. Fill that in.")
        try:
            base = Repository(str(name))
            base.require("config.json")
        except CoatError as error:
            raise CoatError(f"{self.repository.name} has the base_model_name_or_path {name}. {error}") from error
        return base

    def merged(self, tensors: Tensors, inputs_first: bool, product: Product) -> Tensors:
        """With `inputs_first`, the base model's matrices are `[I, O]`. The adapter's are the same either way."""
        filename = next(filter(self.repository.has, _WEIGHT_FILES), _WEIGHT_FILES[0])
        logger.info("Merging the adapter in %s of %s.", filename, self.repository.name)
        tensors = dict(tensors)
        modules: dict[str, Tensors] = {}

        def in_base(name: str) -> str:
            """A model that was saved without its output layer lacks the first part of each name."""
            return name if name in tensors else name.partition(".")[2]

        for stored, tensor in read_file(self.repository, filename).items():
            name = stored.removeprefix(_PREFIX).replace(".base_layer.", ".")
            if _TABLE.match(name):
                raise self._unsupported(f"{name}, a change to the embeddings by target_modules or modules_to_save")
            if match := _LORA_TENSOR.fullmatch(name):
                modules.setdefault(match[1], {})[match[2]] = tensor.astype(np.float32)
            elif in_base(name) in tensors:
                tensors[in_base(name)] = tensor
            else:
                raise self._unsupported(f"{name}, from modules_to_save or target_modules, which its base model lacks")
        if not modules:
            raise self._unsupported(f"no LoRA matrices in {filename}")
        for module, parts in modules.items():
            if (name := in_base(f"{module}.weight")) not in tensors:
                raise self._unsupported(
                    f"{module} among its target_modules, whose weights are tied or absent in the base"
                )
            turned = inputs_first and module != "lm_head"
            adapted_OI = self._adapted(module, tensors[name].T if turned else tensors[name], parts, product)
            tensors[name] = adapted_OI.T if turned else adapted_OI
        return tensors

    def _adapted(self, module: str, weight_OI: np.ndarray, parts: Tensors, product: Product) -> np.ndarray:
        if field := self._field_that_leaves_out(module):
            raise self._unsupported(f"matrices for {module}, although its {field} leaves that out")
        rank, alpha = (
            self._of_module(module, "r", "rank_pattern"),
            self._of_module(module, "lora_alpha", "alpha_pattern"),
        )
        expected: dict[str, tuple[int, ...]] = {
            "lora_A.weight": (rank, weight_OI.shape[-1]),
            "lora_B.weight": (len(weight_OI), rank),
        }
        if self.settings.get("use_dora"):
            expected["lora_magnitude_vector"] = (len(weight_OI),)
        if (shapes := {name: part.shape for name, part in parts.items()}) != expected:
            raise CoatError(
                f"The adapter of {self.repository.name} has the shapes {shapes} for {module}, but its base model with "
                f"its r, rank_pattern and use_dora calls for {expected}. They don't belong together."
            )
        scale = alpha / (rank**0.5 if self.settings.get("use_rslora") else rank)
        adapted_OI = weight_OI.astype(np.float32) + product(scale * parts["lora_B.weight"], parts["lora_A.weight"])
        if self.settings.get("use_dora"):
            adapted_OI *= (parts["lora_magnitude_vector"] / np.linalg.norm(adapted_OI, axis=1))[:, None]
        return adapted_OI

    def _of_module(self, module: str, field: str, exceptions: str) -> Any:
        patterns = self.settings.get(exceptions) or {}
        found = (value for pattern, value in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", module))
        return next(found, self.settings[field])

    def _field_that_leaves_out(self, module: str) -> str | None:
        """PEFT would pass over the module's matrices."""
        targets, excluded = self.settings.get("target_modules"), self.settings.get("exclude_modules")
        if targets and targets != "all-linear" and not _is_among(module, targets):
            return "target_modules"
        if excluded and _is_among(module, excluded):
            return "exclude_modules"
        layers, layer = self.settings.get("layers_to_transform"), re.search(r"\.(\d+)\.", module)
        if layer and layers not in (None, []) and int(layer[1]) not in np.atleast_1d(layers):
            return "layers_to_transform"
        return None


def _is_among(module: str, modules: str | list[str]) -> bool:
    """One string is a regular expression, and a list holds the ends of names."""
    if isinstance(modules, str):
        return bool(re.fullmatch(modules, module))
    return any(f".{module}".endswith(f".{end}") for end in modules)


def _places(family: Family, adapter: Params) -> Places:
    """Those of PEFT's tensors, which are named after the matrices that they are beside."""
    paths, places = traverse_util.flatten_dict(adapter, sep="/"), {}
    for name, place in family.places().items():
        for ours, theirs in _MATRICES:
            if (path := place.path.replace("/kernel", f"/{ours}")) in paths:
                module = name.removesuffix(".weight")
                places[f"{_PREFIX}{module}.{theirs}.weight"] = Place(path, place.layer, transposed=True)
    return places


def from_peft(family: Family, folder: str) -> Params:
    """The adapter's part of the tree, from what `to_peft` wrote. The family has the adapter."""
    shapes, tensors = trained(family.param_shapes), read_file(Repository(folder), WEIGHTS_FILE)
    return params_of(_places(family, shapes), shapes, tensors, f"The {WEIGHTS_FILE} of {folder}", "LoRA adapter")


def to_peft(family: Family, params: Params, adapter: RunAdapter) -> tuple[Tensors, Json]:
    """The tensors and the config of PEFT's folder, from a tree that has the adapter."""
    tensors = tensors_of(_places(family, trained(params)), trained(params))
    return tensors, {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM" if family.causal else "SEQ_2_SEQ_LM",
        "base_model_name_or_path": adapter.base,
        "r": adapter.lora.rank,
        "lora_alpha": adapter.lora.alpha,
        "lora_dropout": 0.0,
        "target_modules": sorted({name.split(".")[-3] for name in tensors}),
        "fan_in_fan_out": family.inputs_first,
        "bias": "none",
        "inference_mode": True,
    }
