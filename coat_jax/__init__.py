"""Concept-aware Training of small language models in JAX."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Each is imported when it is first used, so that `coat --help` needn't wait for JAX.
_NAMES = {
    "errors": "CoatError Interrupted TrainingDiverged",
    "facade.calls": "train construct predict evaluate",
    "facade.classifier": "FewShotClassifier",
    "runtime": "configure",
    "sources": "open_source read_demonstrations",
    "data.example": "Example",
    "data.task_source": "DataOptions",
    "data.prompt": "PromptFormat Template",
    "data.concept_functions": "FunctionConcepts",
    "data.generator": "Generator Settings generate",
    "inspection.survey": "Survey",
    "inspection.gain": "measure_gain",
    "models.loading": "open_model load_model",
    "models.export": "export_model export_adapter",
    "selection.rules": "Rules LabelRules",
    "selection.selectors": "Selector SELECTORS",
    "selection.episode": "Episode",
    "selection.construct": "Construction",
    "training.recipe": "Recipe",
    "training.gin_files": "load_recipe",
    "planning.plan": "make_plan",
    "inference.prediction": "answer",
    "inference.choice": "Choice",
    "inference.sentences": "SentenceEmbedder",
    "evaluation.catalogue": "find_tasks Reading",
    "evaluation.prompts": "Protocol",
    "evaluation.report.comparison": "Comparison",
    "evaluation.report.page": "write_report",
    "study.spec": "load_study",
    "study.design": "Design",
    "study.conduct": "run_study",
    "pet.estimator": "PetClassifier",
    "pet.task": "load_task",
    "pet.settings": "make_settings",
    "pet.splits": "Files read_data",
    "pet.run": "run_pet",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'coat_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"coat_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
