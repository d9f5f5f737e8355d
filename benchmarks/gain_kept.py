"""How much of exact selection's effect each fast mode keeps, on AdversarialQA with k from 2 to 8 and 20 candidates.

    COAT_DATA_DIR=... python benchmarks/gain_kept.py --out gain.jsonl [--samples 60] [--model google/flan-t5-small]

Gain kept is (info - variant) / (info - exact), on the mean likelihood of the target after the final prompt. The same
command resumes the run. `--context-chars 160` cuts contexts to a window around the answer, for a shorter run.
"""

import argparse
import functools
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from adversarial_qa import open_episodes

from coat_jax.evaluation.statistics import relative_change
from coat_jax.inference.scoring import LogProbs, scorer_of
from coat_jax.models.family import Request
from coat_jax.models.loading import load_model
from coat_jax.selection import selectors
from coat_jax.selection.episode import Episode, at_step
from coat_jax.selection.picking import Likelihoods, final_likelihoods, select
from coat_jax.storage.formats import Journal

VARIANTS: dict[str, selectors.Selector] = {
    "exact": selectors.coat,
    **{f"shortlist_{size}": functools.partial(selectors.coat, shortlist=size) for size in (3, 2, 1)},
    "one_round": selectors.hardest_alone,
}
INFO_DRAWS = 3


def measure(episode: Episode, variants: Sequence[str], log_probs: LogProbs) -> dict[str, Any]:
    """Each variant's final likelihood and the tokens that it encodes. A prompt that several ask for is scored once."""
    known: dict[bytes, np.ndarray] = {}
    tokens = dict.fromkeys([*variants, "info"], 0)

    def remembered(variant: str, requests: Sequence[Request]) -> list[np.ndarray]:
        tokens[variant] += sum(one.length for one in requests)
        new = [one for one in requests if one.prompt.tobytes() not in known]
        known.update(zip((one.prompt.tobytes() for one in new), log_probs(new), strict=True))
        return [known[one.prompt.tobytes()] for one in requests]

    final = {}
    for variant in variants:
        all_picks = select([episode], functools.partial(remembered, variant), selector=VARIANTS[variant])
        (final[variant],) = final_likelihoods(all_picks, functools.partial(remembered, variant))
    rng, candidates = np.random.default_rng(episode.sample.number), episode.candidates
    shuffled = [[candidates[i] for i in rng.permutation(len(candidates))] for _ in range(INFO_DRAWS)]
    controls = [(episode, episode.take(rows)) for rows in shuffled]
    final["info"] = float(np.mean(Likelihoods(functools.partial(remembered, "info"))(controls)))
    return {"k": episode.k, "likelihood": final, "tokens": tokens}


def summary(rows: Sequence[dict[str, Any]], variant: str) -> dict[str, Any]:
    info_N, exact_N, own_N = (
        np.array([row["likelihood"][name] for row in rows]) for name in ("info", "exact", variant)
    )
    change = relative_change([(info_N - own_N, info_N - exact_N)], bounded=False)
    fewer = sum(row["tokens"]["exact"] for row in rows) / sum(row["tokens"][variant] for row in rows)
    return {
        "likelihood": round(own_N.mean(), 4),
        "gain_kept_and_its_interval": change and [round(1 + value, 3) for value in change],
        "times_fewer_tokens": round(fewer, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a line for each sample")
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--samples", type=int, default=60)
    parser.add_argument("--context-chars", type=int)
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS)[1:], default=list(VARIANTS)[1:])
    parser.add_argument("--data-dir")
    args = parser.parse_args()

    model, variants, journal = load_model(args.model), ["exact", *args.variants], Journal(args.out)
    episodes, log_probs = open_episodes(model, args.data_dir, args.context_chars), scorer_of(model, "float32")
    identity = {"weights": model.identity().key, "data": episodes.samples.digest, "variants": variants}
    journal.mend()
    rows = journal.rows()
    if any(row.get("of") != identity for row in rows):
        sys.exit(f"{args.out} holds a run of another model, other data or other variants.")
    for episode in at_step(episodes, 0, args.samples)[len(rows) :]:
        rows.append({"of": identity, **measure(episode, variants, log_probs)})
        journal.append(rows[-1])
        print(f"{len(rows)} of {args.samples}", file=sys.stderr)
    rows = rows[: args.samples]
    info = round(float(np.mean([row["likelihood"]["info"] for row in rows])), 4)
    print(
        json.dumps({"samples": len(rows), "info": info, **{name: summary(rows, name) for name in variants}}, indent=2)
    )


if __name__ == "__main__":
    main()
