"""Made-up words to stand for classes. Training and tests draw from separate sets, so a test's labels are always new."""

import re

import numpy as np

from coat_jax.data.copies import text_hash

# No made-up word has more characters.
LONGEST = 6

_STARTS, _VOWELS, _ENDS = "bcdfghjklmnprstvwz", "aeiou", ["", *"bdgklmnprstx"]
# Papers test with these, so training never uses them.
_USUAL_IN_TESTS = frozenset(["foo", "bar", "baz", "wug", "dax", "fep", "lug", "zup", "tufa", "toma", "kiki", "modi"])
# These would offend whoever reads the prompts.
_NEVER = re.compile(r"cum|di[ck]|fag|fu[ck]|gay|homo|jap|jew|kike|nazi|nig|pedo|penis|rape|sex|tit|wo[gp]")


def is_for_tests(word: str) -> bool:
    return word.lower() in _USUAL_IN_TESTS or text_hash(word.lower()) % 8 == 0


def made_up_words(rng: np.random.Generator, count: int, *, for_tests: bool = False) -> list[str]:
    """Distinct words of one or two syllables. A quarter of the sets have capitals, as many a user's labels do."""

    def one_of(options: str | list[str]) -> str:
        return options[rng.integers(len(options))]

    words: dict[str, None] = {}
    while len(words) < count:
        word = "".join(one_of(_STARTS) + one_of(_VOWELS) for _ in range(rng.integers(1, 3))) + one_of(_ENDS)
        if is_for_tests(word) == for_tests and not _NEVER.match(word):
            words[word] = None
    return [word.capitalize() for word in words] if rng.random() < 0.25 else list(words)
