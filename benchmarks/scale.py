"""The time and peak memory from a large JSONL file to training's first episode: at a first start, and at a second.

    python benchmarks/scale.py --folder scratch [--rows 500000 5000000] [--distinct 500000]

Each start is a process of its own, timed with its imports, and holds out a tenth for validation as `coat train` does.
Generating is slower than preparing, so rows beyond `--distinct` are earlier ones again, each with its own id and with a
number added to its context. The folder needs about 3 kB a row. The model is tiny; the tokenizer is `--model`'s.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coat_jax.data.generator import Generator
from coat_jax.data.generator.rows import json_lines, write_lines

START = """
import sys
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.job import prepare
data, model, out = sys.argv[1:]
settings = {"mixture_or_task_name": data, "pretrained_model": model, "model_dir": out}
episodes = prepare(load_recipe(["gin/models/tiny.gin"], overrides=settings)).episodes
print(len(episodes.usable), len([episodes.at(position).candidates for position in range(30)]))
"""


def repeated(path: Path) -> Iterator[dict[str, Any]]:
    for copy in itertools.count():
        with path.open("rb") as file:
            for row in map(json.loads, file):
                yield row | {"id": f"{row['id']}-{copy}", "context_text": f"{row['context_text']} ({copy})"}


def timed_start(data: Path, model: str, scratch: str) -> dict[str, float]:
    began, env = time.perf_counter(), os.environ | {"COAT_CACHE_DIR": f"{scratch}/cache"}
    command = [sys.executable, "-c", START, str(data), model, f"{scratch}/run"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        printed, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        sys.exit("The start failed.")
    figures = {"seconds": time.perf_counter() - began, "peak_gb": usage.ru_maxrss * 1024 / 1e9}
    figures["processor_seconds"] = usage.ru_utime + usage.ru_stime
    return {"usable_samples": int(printed.split()[0]), **{name: round(value, 2) for name, value in figures.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--distinct", type=int, default=500_000)
    parser.add_argument("--model", default="google/flan-t5-small")
    args = parser.parse_args()

    generated = args.folder / f"generated_{args.distinct}.jsonl"
    if not generated.exists():
        write_lines(json_lines(Generator().rows(args.distinct)), generated)
    for count in args.rows:
        if not (data := args.folder / f"rows_{count}_of_{args.distinct}.jsonl").exists():
            write_lines(json_lines(itertools.islice(repeated(generated), count)), data)
        with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
            starts = {name: timed_start(data, args.model, scratch) for name in ("first", "second")}
        print(json.dumps({"rows": count, "file_gb": round(data.stat().st_size / 1e9, 2), **starts}), flush=True)


if __name__ == "__main__":
    main()
