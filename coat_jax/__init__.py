"""Concept-aware Training of small language models in JAX."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each is imported when it is first used, so that `coat --help` needn't wait for JAX.
_HOMES = {
    "CoatError": "errors",
    "Example": "data.example",
    "FewShotClassifier": "facade.classifier",
    "PetClassifier": "pet.estimator",
    "Recipe": "training.recipe",
    "Rules": "selection.rules",
    "construct": "facade.calls",
    "evaluate": "facade.calls",
    "export_model": "models.export",
    "load_model": "models.loading",
    "predict": "facade.calls",
    "train": "facade.calls",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'coat_jax' has no attribute {name!r}")
    if name == "predict":  # That is a module too, which can be called.
        return importlib.import_module("coat_jax.predict")
    return getattr(importlib.import_module(f"coat_jax.{_HOMES[name]}"), name)
