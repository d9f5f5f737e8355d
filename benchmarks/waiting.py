"""The seconds from a command to its first result: `coat train`'s first update, and `coat predict`'s first answer.

    COAT_DATA_DIR=... python benchmarks/waiting.py [--model google/flan-t5-small] [--repeats 3]

A cold start has an empty `COAT_CACHE_DIR`, and a warm one has what the cold one left. The model's download is left out.
Training is the README's, on 400 short questions of AdversarialQA. Each line of a command is shown with its time.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from adversarial_qa import questions
from turns import spread

from coat_jax.models.loading import load_model

TRAINING = ["--k=2", "--candidates=4", "--batch-size=4", "--steps=20"]


def seconds_until(start_of_line: str, words: list[str], folder: str) -> float:
    """Runs `coat` in a folder, which has its cache too, until it prints such a line."""
    command, environment = [sys.executable, "-m", "coat_jax", *words], os.environ | {"COAT_CACHE_DIR": "cache"}
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout:
            seconds = time.perf_counter() - start
            print(f"{seconds:5.1f} {line[:100].rstrip()}", file=sys.stderr)
            if line.startswith(start_of_line):
                process.kill()
                return seconds
    sys.exit(f"coat {words[0]} ended without a result.")


def write_data(folder: str, data_dir: str | None) -> None:
    short = (row for row in questions(data_dir) if len(row[2]) < 700)
    lines = [
        json.dumps({"question": question, "context": context, "answer": answer}) + "\n"
        for _, question, context, answer, _ in itertools.islice(short, 400)
    ]
    for name, some in (("train", lines), ("demos", lines[:4]), ("inputs", lines[-1:])):
        Path(folder, f"{name}.jsonl").write_text("".join(some))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    load_model(args.model)
    model = f"--model={Path(args.model).resolve() if Path(args.model).exists() else args.model}"
    seconds: dict[str, list[float]] = {}
    for _ in range(args.repeats):
        with tempfile.TemporaryDirectory() as folder:
            write_data(folder, args.data_dir)
            for start in ("cold", "warm"):
                for result, words in (
                    ("{", ["predict", model, "--demos=demos.jsonl", "inputs.jsonl"]),
                    ("Training 1/", ["train", model, "--data=train.jsonl", f"--out={start}", *TRAINING]),
                ):
                    seconds.setdefault(f"{words[0]}, {start}", []).append(seconds_until(result, words, folder))
    print(json.dumps({name: spread(np.array(some)) for name, some in seconds.items()}, indent=2))


if __name__ == "__main__":
    main()
