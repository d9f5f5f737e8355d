"""The families by the `model_type` of their configs. A new one is added here, and nowhere else."""

from collections.abc import Mapping
from typing import Any, TypeVar

from coat_jax.errors import CoatError
from coat_jax.models.cloze import ClozeFamily
from coat_jax.models.config import Config
from coat_jax.models.decoder.config import PUBLIC_DECODERS
from coat_jax.models.decoder.family import DecoderFamily
from coat_jax.models.encoder import sentence
from coat_jax.models.encoder.family import BertFamily, ModernBertFamily, RobertaFamily
from coat_jax.models.family import Architecture, Family
from coat_jax.models.t5 import family as t5
from coat_jax.models.t5 import tokenizer
from coat_jax.models.t5.config import PUBLIC_MT5

_Kind = TypeVar("_Kind", bound=Architecture)

FAMILIES: dict[str, type[Family]] = {**t5.FAMILIES, **dict.fromkeys(["llama", "qwen2", "qwen3", "gpt2"], DecoderFamily)}
CLOZE_FAMILIES: dict[str, type[ClozeFamily]] = {
    **dict.fromkeys(["roberta", "xlm-roberta"], RobertaFamily),
    **dict.fromkeys(["bert", "distilbert"], BertFamily),
    "modernbert": ModernBertFamily,
    **t5.CLOZE_FAMILIES,
}
# The paper's family: that of a toy study's model, and of a T5X checkpoint that comes without a config.
DEFAULT = FAMILIES["t5"]
load_sentence_model = sentence.load_sentence_model
word_tokenizer = tokenizer.word_tokenizer
bare_config, BARE_TOKENIZERS = t5.infer_config, t5.PUBLIC_TOKENIZERS
# The models that can be planned for without reaching the Hub.
_PUBLIC: dict[str, Config] = {**PUBLIC_MT5, **PUBLIC_DECODERS}
KNOWN_MODELS = {name: FAMILIES[config.model_type](config) for name, config in _PUBLIC.items()}
# The self-test's: one that a CPU can time, and one that learns a toy task in a moment.
_SIZES = {"vocab_size": 2048, "d_model": 256, "d_ff": 512, "num_heads": 4}
SMALL = KNOWN_MODELS["google/mt5-small"].shallow().with_config(**_SIZES)
TOY = SMALL.with_config(vocab_size=64, d_model=64, d_ff=128, num_heads=2, num_layers=1, num_decoder_layers=1)


def kind_of(config: Mapping[str, Any], kinds: Mapping[str, type[_Kind]], name: str) -> type[_Kind]:
    """The one of these `kinds` that a model's config names."""
    if (model_type := config.get("model_type")) not in list(kinds):
        titles = ", ".join(dict.fromkeys(kind.title for kind in kinds.values()))
        examples = " or ".join(dict.fromkeys(kind.example for kind in kinds.values()))
        raise CoatError(
            f"{name} isn't a {titles} model: its config has model_type {model_type!r}. Use one such as {examples}."
        )
    return kinds[str(model_type)]
