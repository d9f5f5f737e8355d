"""A family as unlike T5 as can be, written against the interface alone.

Its tokens are characters, and id 0 is the space. A prompt has a start and no end, and a line break ends an answer.
"""

import dataclasses
import string
import types

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.models.config import Config
from coat_jax.models.family import Batch, Family, Request
from coat_jax.storage.identity import recorded
from coat_jax.text.tokenizer import Tokenizer

LETTERS = " \n^" + string.ascii_letters + string.digits + ".?:"
BREAK, START = 1, 2
LONGEST_PROMPT, LONGEST_TARGET = 512, 16


class LetterTokenizer(Tokenizer):
    fingerprint, size, start = "letters", len(LETTERS), (START,)

    def encode(self, text):
        return list(map(LETTERS.index, text))

    def decode(self, ids):
        return "".join(LETTERS[i] for i in ids).partition("\n")[0].strip()

    def opening(self, instruction, query):
        return [START, *self.encode(instruction and f"{instruction}\n")], 0

    def encode_answer(self, text):
        return self.encode(f" {text}\n")


@recorded("LetterConfig", "model_type vocab_size")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LetterConfig(Config):
    width, heads = 6, 1


def plain_log_probs(params, prompt, target):
    """A letter follows from the one before it and the mean of the prompt's."""
    table, out = np.asarray(params["table"]), np.asarray(params["out"])
    logits = (table[prompt].mean(axis=0) + table[[START, *target[:-1]]]) @ out
    return (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))[range(len(target)), target]


class LetterFamily(Family):
    title, example, config_class, tokenizer_class = "letter", "letters", LetterConfig, LetterTokenizer

    @classmethod
    def from_config(cls, raw, source):
        return cls(LetterConfig(model_type="letters", vocab_size=raw["vocab_size"]))

    @classmethod
    def from_hugging_face(cls, raw, tensors, source):
        return cls.from_config(raw, source), tensors

    def to_hugging_face(self, params):
        return dict(params), self.config.architecture()

    def init(self, key):
        table, out = jax.random.normal(key, (2, self.config.vocab_size, self.config.width))
        return {"params": {"table": table, "out": out.T}}

    def step_lengths(self, prompt_length, target_length):
        return LONGEST_PROMPT, LONGEST_TARGET

    def states(self, params, tokens_BL, mask_BL):
        return jnp.asarray(params["table"])[tokens_BL]

    def _logits(self, params, batch):
        mask_BL1 = batch.mask_BL[..., None]
        mean_BE = (self.states(params, batch.tokens_BL, None) * mask_BL1).sum(1) / mask_BL1.sum(1).clip(min=1)
        before_BT = jnp.pad(batch.targets_BT[:, :-1], ((0, 0), (1, 0)), constant_values=START)
        return (mean_BE[:, None] + self.states(params, before_BT, None)) @ params["out"]

    def log_probs(self, params, batch, key=None):
        every_BTV = jax.nn.log_softmax(self._logits(params, batch))
        return jnp.take_along_axis(every_BTV, batch.targets_BT[..., None], axis=2)[..., 0]

    def greedy(self, params, tokens_BL, mask_BL, max_tokens):
        batch = Batch(tokens_BL, mask_BL, jnp.zeros((len(tokens_BL), max_tokens), int), None)
        for _ in range(max_tokens):
            batch = batch._replace(targets_BT=self._logits(params, batch).argmax(axis=2))
        ends_BT = batch.targets_BT == BREAK
        return batch._replace(target_mask_BT=ends_BT.cumsum(axis=1) == ends_BT)

    def scorer(self, layout, memory_mb):
        program = jax.jit(self.log_probs)

        def score(params, prompt, target):
            return np.asarray(program(params, self.batch([Request.whole(prompt, target)], 1)))[0, : len(target)]

        return types.SimpleNamespace(
            log_probs=lambda params, requests: enumerate(
                [score(params, r.prompt, t) for t in r.targets] for r in requests
            ),
            check_fits=lambda *lengths: None,
            describe=lambda *lengths: "1 row a call",
            programs=lambda *lengths: (),
            held_bytes=lambda *lengths: 0,
        )

    def answerer(self, layout, max_tokens, batch_size):
        def answer(params, prompts):
            batch = self.batch([Request.whole(prompt, prompt[:1]) for prompt in prompts], len(prompts))
            return enumerate(np.asarray(self.greedy(params, batch.tokens_BL, batch.mask_BL, max_tokens).targets_BT))

        return answer

    def flops(self, prompt_tokens, target_tokens):
        return 2 * target_tokens * self.config.width * self.config.vocab_size
