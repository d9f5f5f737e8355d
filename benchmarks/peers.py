"""Other engines that score T5's prompts on a CPU. Each takes a prompt at a time, so that nothing is padded."""

import abc
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numpy as np
import torch
import transformers
from turns import CORES, timed

from coat_jax.models.family import Request


def import_openvino() -> ModuleType:
    sys.modules["openvino_telemetry"] = None  # OpenVINO would report its import over the network.
    import openvino

    return openvino


class Peer(abc.ABC):
    """`tune` tries each of its `settings`, and keeps the fastest."""

    settings: list[dict[str, Any]]

    def __init__(self, name: str, dtype: str) -> None:
        self.name, self.dtype = name, dtype

    @abc.abstractmethod
    def convert(self, setting: dict[str, Any]) -> None:
        """Turns Transformers' weights into the engine's own form."""

    @abc.abstractmethod
    def load(self, setting: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def likelihoods(self, requests: Sequence[Request]) -> list[float]:
        """The mean probability of each target's tokens."""

    def tune(self, trial: Sequence[Request]) -> dict[str, Any]:
        """Gives the trials, and what new weights cost: live selection would pay that after every update."""
        seconds = []
        for setting in self.settings:
            self.convert(setting)
            self.load(setting)
            self.likelihoods(trial[:CORES])
            seconds.append(timed(self.likelihoods, trial)[1])
        best = self.settings[np.argmin(seconds)]
        return {
            "setting": best,
            "trials": [setting | {"seconds": round(s, 2)} for setting, s in zip(self.settings, seconds, strict=True)],
            "seconds_to_convert_weights": round(timed(self.convert, best)[1], 1),
            "seconds_to_load_weights": round(timed(self.load, best)[1], 1),
        }


class _Likelihood(torch.nn.Module):
    def __init__(self, name: str, attention: str, dtype: str) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(
            name, attn_implementation=attention, dtype=dtype
        )
        self.eval()

    def forward(self, prompt_1L: torch.Tensor, starts_1T: torch.Tensor, target_1T: torch.Tensor) -> torch.Tensor:
        logits_1TV = self.model(input_ids=prompt_1L, decoder_input_ids=starts_1T, use_cache=False).logits
        return logits_1TV.float().softmax(-1).gather(-1, target_1T[..., None]).mean()


def _inputs(request: Request) -> list[np.ndarray]:
    target_T = request.targets[0]
    return [ids[None].astype(np.int64) for ids in (request.prompt, np.pad(target_T[:-1], (1, 0)), target_T)]


_ATTENTIONS_AND_WORKERS = [
    {"attention": attention, "workers": workers} for attention in ("sdpa", "eager") for workers in sorted({1, CORES})
]


class PyTorch(Peer):
    settings = _ATTENTIONS_AND_WORKERS

    def convert(self, setting: dict[str, Any]) -> None:
        """It scores under the weights that it trains."""

    def load(self, setting: dict[str, Any]) -> None:
        self._module, self._workers = _Likelihood(self.name, setting["attention"], self.dtype), setting["workers"]

    @torch.inference_mode()
    def _of_one(self, request: Request) -> float:
        torch.set_num_threads(CORES // self._workers)
        return float(self._module(*map(torch.from_numpy, _inputs(request))))

    def likelihoods(self, requests: Sequence[Request]) -> list[float]:
        with ThreadPoolExecutor(self._workers) as threads:
            return list(threads.map(self._of_one, requests))


class OpenVino(Peer):
    settings = _ATTENTIONS_AND_WORKERS

    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(name, dtype)
        self._openvino = import_openvino()

    def convert(self, setting: dict[str, Any]) -> None:
        example = tuple(torch.ones((1, length), dtype=torch.long) for length in (20, 4, 4))
        with torch.no_grad():
            module = _Likelihood(self.name, setting["attention"], "float32")
            self._converted = self._openvino.convert_model(module, example_input=example, input=[[1, -1]] * 3)

    def load(self, setting: dict[str, Any]) -> None:
        options = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[self.dtype],
            "NUM_STREAMS": setting["workers"],
            "INFERENCE_NUM_THREADS": CORES,
        }
        compiled = self._openvino.Core().compile_model(self._converted, "CPU", options)
        self._queue = self._openvino.AsyncInferQueue(compiled, setting["workers"])

    def likelihoods(self, requests: Sequence[Request]) -> list[float]:
        found = {}
        self._queue.set_callback(lambda done, index: found.update({index: float(done.get_output_tensor().data)}))
        for index, request in enumerate(requests):
            self._queue.start_async(_inputs(request), index)
        self._queue.wait_all()
        return [found[index] for index in range(len(requests))]


class CTranslate2(Peer):
    """It has no bfloat16 on a CPU, and runs in float32 whatever is asked."""

    settings = [{"workers": workers} for workers in sorted({1, CORES})]

    def __init__(self, name: str, dtype: str) -> None:
        super().__init__(name, "float32")
        import ctranslate2

        self._ctranslate2, self._folder = ctranslate2, tempfile.TemporaryDirectory()
        self._tokens = transformers.AutoTokenizer.from_pretrained(name).convert_ids_to_tokens

    def convert(self, setting: dict[str, Any]) -> None:
        self._ctranslate2.converters.TransformersConverter(self.name).convert(self._folder.name, force=True)

    def load(self, setting: dict[str, Any]) -> None:
        threads = {"inter_threads": setting["workers"], "intra_threads": CORES // setting["workers"]}
        self._translator = self._ctranslate2.Translator(self._folder.name, compute_type=self.dtype, **threads)

    def likelihoods(self, requests: Sequence[Request]) -> list[float]:
        prompts = [self._tokens(one.prompt.tolist()) for one in requests]
        # It adds a target's end itself, and would cut a prompt at 1,024 tokens.
        targets = [self._tokens(one.targets[0][:-1].tolist()) for one in requests]
        scored = self._translator.score_batch(prompts, targets, max_batch_size=1, max_input_length=0)
        return [float(np.exp(one.log_probs).mean()) for one in scored]


PEERS: dict[str, type[Peer]] = {"openvino": OpenVino, "ctranslate2": CTranslate2, "pytorch": PyTorch}
