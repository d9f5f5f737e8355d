"""Times a decoder-only model's exact selection with and without the shared prefix, and beside peers with their caches.

    COAT_DATA_DIR=... python benchmarks/prefix_speed.py [--samples 1] [--beside whole_prompts pytorch openvino]

Each sample of AdversarialQA gets eight rounds, from 20 candidates. A pick of k demonstrations is the first k of those
rounds, so they give the mean time for k from 2 to 8. The contenders take turns, round by round, so that a drift in the
machine's speed hits all. Compiling is left out. The exit status is 1 if float32 scores differ by more than a near-tie.
"""

import argparse
import collections
import json
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from adversarial_qa import open_episodes
from selection_speed import NEAR_TIE, choose_episodes

from coat_jax import runtime
from coat_jax.inference.scoring import scorer_of
from coat_jax.models.decoder.scoring import row_length
from coat_jax.models.execution import Execution
from coat_jax.models.family import Request
from coat_jax.models.loading import Model, load_model
from coat_jax.selection.picking import likelihood

KS = range(2, 9)
OTHERS = ["whole_prompts", "pytorch", "openvino"]


class WarmClock:
    """Times our scorer once its programs are compiled. A second scorer compiles them, as each keeps its prefixes."""

    def __init__(self, model: Model) -> None:
        self._timed, self._warming, self.compilations = scorer_of(model), scorer_of(model), 0
        self._timing, self._seen = False, set[tuple[int, int]]()
        jax.monitoring.register_event_duration_secs_listener(self._listen)

    def _listen(self, event: str, duration: float, **details: Any) -> None:
        self.compilations += self._timing and event.endswith("backend_compile_duration")

    def _warm_up(self, requests: Sequence[Request]) -> None:
        """On a CPU a call's shape follows from its longest row, so a few requests of each length bucket are enough."""
        if jax.default_backend() != "cpu" or jax.device_count() > 1:
            self._warming(requests)
            return
        by_shape = collections.defaultdict(list)
        for one in requests:
            by_shape[len(one.prefix), row_length(len(one.rest) + len(one.targets[0]) - 1, Execution(), True)].append(
                one
            )
        # Short rows go in pairs.
        new = [
            one
            for shape, some in by_shape.items()
            if shape not in self._seen
            for one in (some if shape[1] <= 128 else some[:1])
        ]
        self._seen |= by_shape.keys()
        self._warming(new if len(new) > 1 or not len(requests[0].prefix) else requests)

    def likelihoods(self, requests: Sequence[Request]) -> tuple[list[float], float]:
        self._warm_up(requests)
        self._timing, start = True, time.perf_counter()
        scores = [likelihood(tokens, "mean") for tokens in self._timed(requests)]
        self._timing = False
        return scores, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--beside", nargs="*", choices=OTHERS, default=OTHERS)
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    runtime.configure()

    model = load_model(args.model)
    episodes, shared, whole = open_episodes(model, args.data_dir, seed=args.seed), WarmClock(model), WarmClock(model)
    batch = choose_episodes(episodes, [max(KS)] * args.samples)
    contenders = {"shared_prefix": shared.likelihoods}
    if "whole_prompts" in args.beside:
        contenders["whole_prompts"] = lambda some: whole.likelihoods(
            [Request.whole(r.prompt, *r.targets) for r in some]
        )
    report: dict[str, Any] = {
        "device": f"{jax.devices()[0].device_kind} x {jax.device_count()}, {os.cpu_count()} cores"
    }
    candidates = batch[0].candidates
    trial = [batch[0].request([*candidates[:2], rival]) for rival in candidates[2:]]
    if "pytorch" in args.beside:
        from pytorch_decoder import PyTorchDecoder

        pytorch = PyTorchDecoder(args.model, trial)
        contenders["pytorch"], report["pytorch"] = pytorch.likelihoods, pytorch.describe()
    if "openvino" in args.beside:
        from openvino_decoder import OpenVinoDecoder

        openvino = OpenVinoDecoder(args.model, trial)
        contenders["openvino"], report["openvino"] = openvino.likelihoods, openvino.describe()

    seconds = {name: np.zeros((len(batch), max(KS))) for name in contenders}
    gaps, same = dict.fromkeys(contenders, 0.0), dict.fromkeys(contenders, 0)
    for number, episode in enumerate(batch):
        picks = []
        for round_ in range(episode.k):
            rivals = [candidate for candidate in episode.candidates if candidate not in picks]
            requests, scores = [episode.request([*picks, rival]) for rival in rivals], {}
            for name, contender in contenders.items():
                scores[name], seconds[name][number, round_] = contender(requests)
                gaps[name] = max(gaps[name], float(np.abs(np.subtract(scores[name], scores["shared_prefix"])).max()))
                same[name] += int(np.argmin(scores[name]) == np.argmin(scores["shared_prefix"]))
            picks.append(rivals[np.argmin(scores["shared_prefix"])])
            print(
                number,
                round_,
                {name: round(s[number, round_].item(), 1) for name, s in seconds.items()},
                file=sys.stderr,
            )

    by_sample = {name: times.cumsum(axis=1)[:, np.array(KS) - 1].mean(axis=1) for name, times in seconds.items()}
    ours = by_sample["shared_prefix"]
    for name, times in by_sample.items():
        report[f"{name}_result"] = {
            "seconds_a_sample": round(times.mean(), 1),
            "times_ours": round(times.sum() / ours.sum(), 2),
            "times_ours_by_sample": (times / ours).round(2).tolist(),
            "rounds_with_our_pick": f"{same[name]} of {seconds[name].size}",
            "largest_score_difference": gaps[name],
        }
    report["compilations_while_timed"] = {"shared_prefix": shared.compilations, "whole_prompts": whole.compilations}
    print(json.dumps(report, indent=2))
    return int(jax.default_backend() == "cpu" and max(gaps.values()) > NEAR_TIE)


if __name__ == "__main__":
    sys.exit(main())
