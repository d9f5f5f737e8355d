"""RoBERTa, XLM-R, BERT, DistilBERT and ModernBERT, and the sentence embedders on the first three."""

from coat_jax.models.encoder.family import BertFamily, EncoderFamily, ModernBertFamily, RobertaFamily
from coat_jax.models.encoder.sentence import load_sentence_model

__all__ = ["CLOZE_FAMILIES", "load_sentence_model"]

CLOZE_FAMILIES: dict[str, type[EncoderFamily]] = {
    "roberta": RobertaFamily,
    "xlm-roberta": RobertaFamily,
    "bert": BertFamily,
    "distilbert": BertFamily,
    "modernbert": ModernBertFamily,
}
