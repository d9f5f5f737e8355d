"""Times a whole update in each mode beside the authors' way, which is a padded PyTorch loop and its step, on a CPU.

    COAT_DATA_DIR=... python benchmarks/update_speed.py [--k 3 5 7] [--model google/flan-t5-small]

The batch has a sample of AdversarialQA for each k. Ours also pays for the likelihoods that a run logs, and in a fast
mode for its share of the audits. It is timed anew after each of PyTorch's samples. Compiling is left out.
"""

import argparse
import dataclasses
import functools
import json
import sys
from collections.abc import Sequence

import numpy as np
from adversarial_qa import open_episodes
from pytorch_baseline import PyTorchBaseline, pytorch_step
from selection_speed import NEAR_TIE, agreement, choose_episodes, gradient_step
from turns import CORES, spread, timed

from coat_jax import runtime
from coat_jax.inference.scoring import LogProbs, scorer_of
from coat_jax.models.loading import load_model
from coat_jax.selection import picking
from coat_jax.selection.episode import Episode
from coat_jax.training.workload import Workload

MODES = {"exact": {}, "shortlist_3": {"shortlist": 3}, "one_round": {"one_round": True}}
AUDITED = Workload.audit_episodes / Workload.batch_size / Workload.audit_period


def select_and_judge(mode: str, batch: Sequence[Episode], log_probs: LogProbs) -> list[picking.Picks]:
    batch = [dataclasses.replace(one, rules=dataclasses.replace(one.rules, **MODES[mode])) for one in batch]
    all_picks = picking.select(batch, log_probs)
    picking.final_likelihoods(all_picks, log_probs)
    picking.Likelihoods(log_probs)([(one, one.unpicked()) for one in batch])
    return all_picks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--k", type=int, nargs="+", default=[3, 5, 7])
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    runtime.configure()

    model, baseline = load_model(args.model), PyTorchBaseline(args.model)
    episodes, log_probs = open_episodes(model, args.data_dir), scorer_of(model)
    batch = choose_episodes(episodes, args.k)
    ours = {mode: functools.partial(select_and_judge, mode, batch, log_probs) for mode in MODES}
    exact, *_ = [select() for select in ours.values()]
    requests = [picks.request() for picks in exact]
    ours["step"], their_step = gradient_step(model, "float32", requests), pytorch_step(args.model, "float32", requests)
    ours["step"](), their_step()

    theirs, seconds = [], {name: np.zeros(len(batch)) for name in (*ours, "their_selection", "their_step")}
    for turn, episode in enumerate(batch):
        picks, seconds["their_selection"][turn] = timed(baseline.pick, episode)
        theirs.append(picks)
        for name, work in (ours | {"their_step": their_step}).items():
            seconds[name][turn] = timed(work)[1] / len(batch)
        print({name: round(float(s[turn]), 1) for name, s in seconds.items()}, file=sys.stderr)

    their_selection, (same, gap) = seconds.pop("their_selection").mean(), agreement(exact, theirs)
    report = {
        "cores": CORES,
        "pytorch": baseline.describe(),
        "prompt_tokens": [one.length for one in requests],
        "samples_with_the_same_picks": f"{same} of {len(batch)}",
        "largest_score_difference": gap,
        "seconds_a_sample": {"their_selection": round(their_selection, 1)} | {n: spread(s) for n, s in seconds.items()},
    }
    for mode in MODES:
        update_R = seconds[mode] + seconds["step"] + (mode != "exact") * AUDITED * seconds["exact"]
        report[mode] = {
            "update": spread(update_R),
            "times_faster": spread((their_selection + seconds["their_step"]) / update_R),
        }
    print(json.dumps(report, indent=2))
    return int(gap > NEAR_TIE)


if __name__ == "__main__":
    sys.exit(main())
