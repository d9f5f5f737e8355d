"""A round of CoAT's pick for a decoder-only model in OpenVINO, on a CPU, at the fastest settings of a trial.

The picks' keys and values are inputs of the converted model, and are extended round by round. Logits are computed only
at the targets. Shape suffixes: D layers, H key heads, S cached tokens, Q new tokens, K head size, T target length.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from peers import import_openvino
from turns import CORES, timed

from coat_jax.models.family import Request

openvino = import_openvino()


class _AfterPrefix(torch.nn.Module):
    def __init__(self, name: str, attention: str) -> None:
        super().__init__()
        load = transformers.AutoModelForCausalLM.from_pretrained
        self.model = load(name, attn_implementation=attention, dtype=torch.float32)
        self.eval()

    def forward(
        self, tokens_1Q: torch.Tensor, target_T: torch.Tensor, mask_11QS: torch.Tensor, *past_1HSK: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        """The target's likelihood, and each layer's keys and values of the new tokens."""
        cache, new = transformers.DynamicCache(), tokens_1Q.shape[1]
        for layer in range(len(past_1HSK) // 2):
            cache.update(past_1HSK[2 * layer], past_1HSK[2 * layer + 1], layer)
            cache.layers[layer].keys, cache.layers[layer].values = past_1HSK[2 * layer : 2 * layer + 2]
        positions_1Q = (past_1HSK[0].shape[2] + torch.arange(new))[None]
        states_1QE = self.model.base_model(tokens_1Q, mask_11QS, positions_1Q, cache, use_cache=True).last_hidden_state
        logits_TV = self.model.lm_head(states_1QE[0, -target_T.shape[0] :])
        added = (x[:, :, -new:] for layer in cache.layers for x in (layer.keys, layer.values))
        return logits_TV.softmax(-1).gather(-1, target_T[:, None]).mean(), *added


class OpenVinoDecoder:
    def __init__(self, name: str, trial: Sequence[Request]) -> None:
        config = transformers.AutoConfig.from_pretrained(name)
        self._shape = [1, config.num_key_value_heads, 0, config.head_dim]
        self._empty = [np.zeros(self._shape, np.float32)] * (2 * config.num_hidden_layers)
        self._past, self._cached = self._empty, np.zeros(0, np.int32)
        converted = {attention: timed(self._convert, name, attention) for attention in ("sdpa", "eager")}
        self._trials = {}
        for attention, workers in itertools.product(converted, sorted({1, CORES})):
            self._load(converted[attention][0], workers)
            self.likelihoods(trial[:CORES])
            self._trials[attention, workers] = self.likelihoods(trial[: 2 * CORES])[1]
        self._setting = attention, workers = min(self._trials, key=self._trials.__getitem__)
        self._new_weights = converted[attention][1], timed(self._load, converted[attention][0], workers)[1]

    def describe(self) -> dict[str, object]:
        return {
            "openvino": openvino.__version__,
            "attention_and_workers": self._setting,
            "trial_seconds": {" ".join(map(str, setting)): round(s, 2) for setting, s in self._trials.items()},
            "seconds_to_convert_and_to_load_weights": [round(seconds, 1) for seconds in self._new_weights],
        }

    def _convert(self, name: str, attention: str) -> Any:
        past = [np.pad(x, [(0, 0), (0, 0), (0, 5), (0, 0)]) for x in self._empty]
        example = tuple(map(torch.from_numpy, _inputs(np.arange(9), np.arange(3), past)))
        shapes = [[1, -1], [-1], [1, 1, -1, -1], *[[size or -1 for size in self._shape]] * len(past)]
        with torch.no_grad():
            traced = torch.jit.trace(_AfterPrefix(name, attention), example, check_trace=False)
            return openvino.convert_model(traced, example_input=example, input=shapes)

    def _load(self, converted: Any, workers: int) -> None:
        def compiled(streams: int) -> Any:
            options = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": CORES}
            return openvino.Core().compile_model(converted, "CPU", options)

        self._on_all_cores, self._queue = compiled(1), openvino.AsyncInferQueue(compiled(workers), workers)

    def _extend_cache(self, prefix: np.ndarray) -> None:
        if not np.array_equal(prefix[: len(self._cached)], self._cached):
            self._past = self._empty
        if len(new := prefix[self._past[0].shape[2] :]):
            _, *added = self._on_all_cores(_inputs(new, new[:1], self._past), share_inputs=True).to_tuple()
            self._past = [np.concatenate(pair, axis=2) for pair in zip(self._past, added, strict=True)]
        self._cached = prefix

    def _of_round(self, requests: Sequence[Request]) -> list[float]:
        self._extend_cache(requests[0].prefix)
        found = {}
        self._queue.set_callback(lambda done, index: found.update({index: float(done.get_output_tensor(0).data)}))
        inputs = [_inputs(np.append(one.rest, one.targets[0][:-1]), one.targets[0], self._past) for one in requests]
        for index in sorted(range(len(requests)), key=lambda i: -requests[i].length):
            self._queue.start_async(inputs[index], index, share_inputs=True)
        self._queue.wait_all()
        return [found[index] for index in range(len(requests))]

    def likelihoods(self, requests: Sequence[Request]) -> tuple[list[float], float]:
        """Of a round's requests, which share a prefix and a target, and the seconds that it took."""
        return timed(self._of_round, requests)


def _inputs(tokens_Q: np.ndarray, target_T: np.ndarray, past_1HSK: Sequence[np.ndarray]) -> list[np.ndarray]:
    new, cached = len(tokens_Q), past_1HSK[0].shape[2]
    mask_QS = np.where(np.tri(new, cached + new, cached, bool), np.float32(0), np.float32(-1e10))
    return [tokens_Q[None].astype(np.int64), target_T.astype(np.int64), mask_QS[None, None], *past_1HSK]
