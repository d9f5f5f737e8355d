"""RoBERTa and XLM-R, and the sentence embedders on those or on BERT."""

from coat_jax.models.encoder.family import RobertaFamily
from coat_jax.models.encoder.hf_names import ARCHITECTURES
from coat_jax.models.encoder.sentence import load_sentence_model

__all__ = ["CLOZE_FAMILIES", "load_sentence_model"]

CLOZE_FAMILIES = dict.fromkeys(ARCHITECTURES, RobertaFamily)
