"""Times an update's gradient step, with dropout, clipping and AdamW, beside PyTorch's on a CPU.

    COAT_DATA_DIR=... python benchmarks/step_speed.py [--k 2 3 4 5 6 7 8] [--repeats 3] [--dtype bfloat16]

The batch has one prompt of AdversarialQA for each k. Both add up the gradients of one prompt at a time, and they take
turns. PyTorch has the faster of its two attentions and its fused AdamW, and autocast for bfloat16. Compiling is left
out.
"""

import argparse
import json
import sys

import jax
import numpy as np
import torch
import transformers
from adversarial_qa import open_episodes
from pytorch_baseline import pytorch_step
from selection_speed import choose_episodes, gradient_step
from turns import CORES, beside_ours, timed

from coat_jax import runtime
from coat_jax.models.loading import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--k", type=int, nargs="+", default=list(range(2, 9)))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    runtime.configure()

    model = load_model(args.model)
    episodes = open_episodes(model, args.data_dir)
    requests = [one.request(one.unpicked()) for one in choose_episodes(episodes, args.k)]
    steps = {
        "ours": gradient_step(model, args.dtype, requests),
        "pytorch": pytorch_step(args.model, args.dtype, requests),
    }
    steps["ours"]()
    seconds = {name: np.zeros(args.repeats) for name in steps}
    for repeat in range(args.repeats):
        for name, step in steps.items():
            seconds[name][repeat] = timed(step)[1] / len(requests)
        print({name: round(float(s[repeat]), 1) for name, s in seconds.items()}, file=sys.stderr)
    report = {
        "cores": CORES,
        "versions": {"jax": jax.__version__, "torch": torch.__version__, "transformers": transformers.__version__},
        "prompt_tokens": [one.length for one in requests],
    }
    print(json.dumps(report | beside_ours(seconds, "ours"), indent=2))


if __name__ == "__main__":
    main()
