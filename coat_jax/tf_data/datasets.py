"""Python rows to `tf.data` and back."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

TEXT, TEXTS = tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)


def dataset_of(rows: Callable[[], Iterable[Mapping[str, Any]]], signature: Mapping[str, Any]) -> tf.data.Dataset:
    """A dataset of the rows' features that `signature` names."""
    return tf.data.Dataset.from_generator(
        lambda: ({name: row[name] for name in signature} for row in rows()), output_signature=dict(signature)
    )


def to_python(value: Any) -> Any:
    """NumPy features as the texts, lists and dictionaries that a JSON row has."""
    if isinstance(value, Mapping):
        return {key: to_python(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return to_python(value.tolist())
    if isinstance(value, list):
        return [to_python(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value
