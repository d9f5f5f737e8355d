"""The sentence embedders that are used unless one is named. `docs/results.md` says how they were chosen."""

from collections.abc import Sequence

from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.text.languages import is_english_to, is_plain_english

# Of each pair, the first is the larger.
ENGLISH = ("sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2")
MULTILINGUAL = (
    "sentence-transformers/paraphrase-multilingual-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)
# The larger one would take minutes of a CPU for more rows than this.
_MANY_ROWS = 3000


def is_english(texts: Sequence[str]) -> bool:
    return is_plain_english(texts) or is_english_to(SentenceEmbedder(DEFAULT_EMBEDDER).model.tokenizer, texts)


def small_embedder_for(texts: Sequence[str]) -> str:
    return DEFAULT_EMBEDDER if is_english(texts) else MULTILINGUAL[1]


def together_and_alone(pair: Sequence[str]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys([tuple(dict.fromkeys(pair)), *zip(pair)]))


def candidates_for(texts: Sequence[str]) -> list[tuple[str, ...]]:
    large, small = ENGLISH if is_english(texts) else MULTILINGUAL
    return together_and_alone([small_embedder_for(texts) if len(texts) > _MANY_ROWS else large, small])
