import numpy as np
import numpy_t5
import support

from coat_jax.inference.scoring import Scorer
from coat_jax.models.family import Request
from coat_jax.models.t5.inference import PromptEncoder


def test_a_prompt_is_joined_and_encoded_once_for_all_its_targets(tiny, monkeypatch):
    rng, encoded, real = np.random.default_rng(0), [], PromptEncoder.calls

    def ids(length):
        return rng.integers(0, 208, length, np.int32)

    def calls(self, params, prompts, *more):
        encoded.extend(prompts)
        return real(self, params, prompts, *more)

    monkeypatch.setattr(PromptEncoder, "calls", calls)
    requests = [Request(ids(30), ids(9), (ids(2), ids(7), ids(1))), Request(ids(0), ids(5), (ids(3),))]
    requests[1].rest[2] = 0
    tensors = support.random_tensors(support.MT5)
    expected = [
        numpy_t5.log_probs(support.MT5, tensors, np.concatenate([prefix, rest]), target)
        for prefix, rest, targets in requests
        for target in targets
    ]
    for ours, plain in zip(Scorer(tiny.family).log_probs(tiny.params, requests), expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)
    assert len(encoded) == 2
