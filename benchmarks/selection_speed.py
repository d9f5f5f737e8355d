"""Times exact selection beside a plain PyTorch loop, on the same AdversarialQA episodes, in one run.

    COAT_DATA_DIR=... python benchmarks/selection_speed.py [--k 2 3 4 5 6 7 8] [--model google/flan-t5-small]

There is one sample for each k. The two take turns, sample by sample, so that a change in the machine's speed hits both.
The exit status is 1 if their picks differ by more than a near-tie.
"""

import argparse
import dataclasses
import functools
import json
import os
import sys
import time

import jax
import torch
import transformers

from coat_jax.data.store_builder import open_store
from coat_jax.layout import PmapLayout
from coat_jax.models.loading import load_model
from coat_jax.selection.episodes import Episode, Episodes
from coat_jax.selection.picking import pick_hardest
from coat_jax.selection.rules import Rules
from coat_jax.selection.scorer import Scorer
from coat_jax.sources import open_source

NEAR_TIE = 1e-5


class PyTorchLoop:
    """One padded batch a round, in inference mode, on all cores, with Transformers' default attention."""

    def __init__(self, name: str, episodes: Episodes) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).to(self.device).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, model_max_length=sys.maxsize)
        self.episodes = episodes

    @torch.inference_mode()
    def pick(self, episode: Episode) -> tuple[list[int], list[float]]:
        picks: list[int] = []
        scores: list[float] = []
        target = self.episodes.samples.example(episode.sample).targets[0]
        labels_1T = self.tokenizer(target, return_tensors="pt").input_ids.to(self.device)
        for _ in range(episode.k):
            rivals = [candidate for candidate in episode.candidates if candidate not in picks]
            prompts = [self.episodes.prompt_text(episode.sample, [*picks, rival]) for rival in rivals]
            batch = self.tokenizer(prompts, padding=True, return_tensors="pt").to(self.device)
            labels_BT = labels_1T.repeat(len(rivals), 1)
            starts_BT = self.model.prepare_decoder_input_ids_from_labels(labels_BT)
            logits_BTV = self.model(**batch, decoder_input_ids=starts_BT, use_cache=False).logits
            likelihood_B = logits_BTV.softmax(-1).gather(-1, labels_BT[..., None]).mean((1, 2))
            picks.append(rivals[int(likelihood_B.argmin())])
            scores.append(float(likelihood_B.min()))
        return picks, scores


def choose_episodes(episodes: Episodes, ks: list[int]) -> list[Episode]:
    """The first episodes with all their candidates, and room for any k of them: the PyTorch loop has no length rule."""
    stream = (episodes.at_step(step, 1)[0] for step in range(len(episodes.usable)))

    def roomy(episode: Episode, k: int) -> bool:
        lengths = sorted(episodes.pool.demonstration_lengths[list(episode.candidates)])
        return len(lengths) == episodes.rules.candidates and sum(lengths[-k:]) <= episode.room

    return [dataclasses.replace(next(episode for episode in stream if roomy(episode, k)), k=k) for k in ks]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--k", type=int, nargs="+", default=list(range(2, 9)))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data-dir")
    args = parser.parse_args()

    model = load_model(args.model)
    store = open_store(open_source("adversarial_qa", args.data_dir), "train", model.tokenizer, model.prompt_format)
    episodes = Episodes(store, Rules(), args.seed)
    batch = choose_episodes(episodes, args.k)
    layout = PmapLayout()
    log_probs = functools.partial(Scorer(model.config, layout).log_probs, layout.put_params(model.params))
    baseline = PyTorchLoop(args.model, episodes)
    baseline.pick(dataclasses.replace(batch[0], k=1))

    seconds = {"ours_cold": 0.0, "ours_warm": 0.0, "pytorch": 0.0}
    same, largest_gap = 0, 0.0
    for episode in batch:
        marks = [time.perf_counter()]
        for _ in ("cold", "warm"):
            (ours,) = pick_hardest(episodes, [episode], log_probs)
            marks.append(time.perf_counter())
        their_picks, their_scores = baseline.pick(episode)
        marks.append(time.perf_counter())
        taken = {name: marks[i + 1] - marks[i] for i, name in enumerate(seconds)}
        seconds = {name: seconds[name] + taken[name] for name in seconds}
        same += ours.demonstrations == their_picks
        for i, (score, their_score) in enumerate(zip(ours.scores, their_scores, strict=True)):
            largest_gap = max(largest_gap, abs(score - their_score))
            if ours.demonstrations[i] != their_picks[i]:
                break
        tokens = len(episodes.prompt_ids(episode.sample, ours.demonstrations))
        print(f"k={episode.k}, {tokens} tokens:", {name: round(s, 1) for name, s in taken.items()}, file=sys.stderr)

    report = {
        "device": f"{jax.devices()[0].device_kind} x {jax.device_count()}, {os.cpu_count()} cores",
        "versions": {"jax": jax.__version__, "torch": torch.__version__, "transformers": transformers.__version__},
        "pytorch": {"attention": baseline.model.config._attn_implementation, "threads": torch.get_num_threads()},
        "k": args.k,
        "seconds_a_sample": {name: round(total / len(batch), 2) for name, total in seconds.items()},
        "warm_speedup": round(seconds["pytorch"] / seconds["ours_warm"], 2),
        "samples_with_the_same_picks": f"{same} of {len(batch)}",
        "largest_score_difference": largest_gap,
    }
    print(json.dumps(report, indent=2))
    return int(largest_gap > NEAR_TIE)


if __name__ == "__main__":
    sys.exit(main())
