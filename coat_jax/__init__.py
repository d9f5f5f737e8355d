"""Concept-aware Training of T5 and mT5 in JAX."""

__version__ = "0.1.0"
