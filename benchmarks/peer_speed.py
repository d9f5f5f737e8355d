"""Times T5's exact selection beside OpenVINO, CTranslate2 and PyTorch, each at its fastest settings, on a CPU.

    COAT_DATA_DIR=... python benchmarks/peer_speed.py [--dtype bfloat16] [--rivals 20] [--repeats 3]

A sample of AdversarialQA gets eight rounds from 20 candidates. A pick of k demonstrations is the first k of those
rounds, so they give the mean time for k from 2 to 8. `--rivals` scores only so many of a round's candidates, and scales
its time up. The contenders take turns, round by round. Compiling and taking new weights are left out.
The exit status is 1 if float32 scores differ by more than a near-tie.
"""

import argparse
import importlib.metadata
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from adversarial_qa import open_episodes
from peers import PEERS
from selection_speed import NEAR_TIE, choose_episodes
from turns import CORES, beside_ours, best_product_rate, timed

from coat_jax import runtime
from coat_jax.inference.scoring import scorer_of
from coat_jax.models.family import Request
from coat_jax.models.loading import load_model
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.picking import likelihood

KS = range(2, 9)
OURS = "ours"
Likelihoods = Callable[[Sequence[Request]], list[float]]


class Round(NamedTuple):
    """`weight` turns the time of these requests into their part of a mean sample's."""

    requests: list[Request]
    weight: float


def play_rounds(episodes: Episodes, samples: int, most_rivals: int, ours: Likelihoods) -> list[Round]:
    """Follows our picks, which also compiles our programs."""
    rounds = []
    for episode in choose_episodes(episodes, [max(KS)] * samples):
        picks = []
        for number in range(episode.k):
            rivals = [candidate for candidate in episode.candidates if candidate not in picks]
            requests = [episode.request([*picks, rival]) for rival in rivals[:most_rivals]]
            reached = np.mean([k > number for k in KS])
            rounds.append(Round(requests, reached * len(rivals) / len(requests) / samples))
            picks.append(rivals[np.argmin(ours(requests))])
    return rounds


def agreement(own: Sequence[list[float]], ours: Sequence[list[float]]) -> dict[str, Any]:
    same = sum(np.argmin(a) == np.argmin(b) for a, b in zip(own, ours, strict=True))
    gap = float(np.abs(np.concatenate(own) - np.concatenate(ours)).max())
    return {"rounds_with_our_pick": f"{same} of {len(ours)}", "largest_score_difference": gap}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--samples", type=int, default=1)
    parser.add_argument("--rivals", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    runtime.configure()

    model = load_model(args.model)
    log_probs = scorer_of(model, args.dtype)
    contenders: dict[str, Likelihoods] = {OURS: lambda some: [likelihood(one, "mean") for one in log_probs(some)]}
    rounds = play_rounds(open_episodes(model, args.data_dir), args.samples, args.rivals, contenders[OURS])
    details: dict[str, dict[str, Any]] = {OURS: {"dtype": args.dtype}}
    for name in args.peers:
        peer = PEERS[name](args.model, args.dtype)
        details[name] = {"dtype": peer.dtype, **peer.tune(rounds[3].requests[: 2 * CORES])}
        contenders[name] = peer.likelihoods

    seconds = {name: np.zeros(args.repeats) for name in contenders}
    scores: dict[str, dict[int, list[float]]] = {name: {} for name in contenders}
    for repeat in range(args.repeats):
        for number, (requests, weight) in enumerate(rounds):
            for name, contender in contenders.items():
                scores[name][number], took = timed(contender, requests)
                seconds[name][repeat] += weight * took
        print({name: round(float(s[repeat]), 1) for name, s in seconds.items()}, file=sys.stderr)

    results = beside_ours(seconds, OURS)
    for name, result in results.items():
        result |= agreement([*scores[name].values()], [*scores[OURS].values()]) | details[name]
    flops = sum(weight * model.family.flops(one.length, len(one.targets[0])) for some, weight in rounds for one in some)
    packages = ["jax", "transformers", *(name.removeprefix("py") for name in args.peers)]
    report = {
        "cores": CORES,
        "versions": {package: importlib.metadata.version(package) for package in packages},
        "prompts": sum(len(one.requests) for one in rounds),
        "longest_prompt": max(one.length for one in rounds[-1].requests),
        "our_useful_gflops": round(flops / np.median(seconds[OURS]) / 1e9),
        "best_product_gflops": {dtype: round(best_product_rate(dtype)) for dtype in ("float32", "bfloat16")},
    }
    print(json.dumps(report | results, indent=2))
    return int(args.dtype == "float32" and max(one["largest_score_difference"] for one in results.values()) > NEAR_TIE)


if __name__ == "__main__":
    sys.exit(main())
