"""Holds `coat plan`'s estimate against the peak memory of a real `coat train`, on a CPU under Linux.

    COAT_DATA_DIR=... python benchmarks/plan_accuracy.py [--max-prompt-tokens 3072]

The run makes one update of one AdversarialQA sample, with demonstrations up to the limit. The peak is that of the whole
process, so it includes what the estimate leaves out: the scratch memory of XLA's CPU kernels.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from coat_jax.planning.plan import make_plan
from coat_jax.training.gin_files import to_gin
from coat_jax.training.recipe import Recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--max-prompt-tokens", type=int, default=3072)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "mixture_or_task_name": "adversarial_qa",
            "pretrained_model": args.model,
            "model_dir": f"{folder}/run",
        }
        settings |= {"train_steps": 1, "batch_size": 1, "validation_prompts": 1, "strategy": "info", "k_min": 2}
        recipe = Recipe.from_settings(settings | {"k_max": 1000, "max_prompt_tokens": args.max_prompt_tokens})
        Path(folder, "run.gin").write_text(to_gin(recipe))
        command = [sys.executable, "-m", "coat_jax", "train", "--gin_file", f"{folder}/run.gin"]
        subprocess.run(command, check=True, stdout=sys.stderr)
        tokens = json.loads(Path(folder, "run/metrics.jsonl").read_text())["prompt_tokens"]
    measured = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    estimated = make_plan(recipe).rehearsal.memory.peak
    figures = {"estimated_gb": estimated / 1e9, "measured_gb": measured / 1e9, "error": estimated / measured - 1}
    print(json.dumps({"prompt_tokens": tokens, **{name: round(x, 3) for name, x in figures.items()}}, indent=2))


if __name__ == "__main__":
    main()
