"""Runs the self-test, the `gpu` tests and the accelerator benchmarks, each part in a process of its own.

    python benchmarks/accelerator.py --out DIR [--model FOLDER] [--decoder FOLDER] [PART ...]

A part is stopped after nine and a half minutes, and leaves its log in DIR. The same command goes on with the parts that
haven't passed. The benchmarks need COAT_DATA_DIR, and `answering` needs the whole package and PyTorch.
The exit status is 1 if a part fails.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

DECODER = "HuggingFaceTB/SmolLM2-135M"
ROOT = Path(__file__).resolve().parents[1]
LIMIT_SECONDS = 570
_GPU_TESTS = [ROOT / "tests" / "models" / name for name in ("test_accelerators.py", "test_attention.py")]


def commands(out: Path, model: str, decoder: str = DECODER) -> dict[str, list[str]]:
    """Each part's arguments to Python."""
    selftests = {
        part: ["-m", "coat_jax", "selftest", "--only", part, "--out", str(out / f"{part}.json")]
        for part in ("numerics", "memory", "speed")
    }
    return selftests | {
        "tests": ["-m", "pytest", "-m", "gpu", *map(str, _GPU_TESTS)],
        "selection": [str(ROOT / "benchmarks" / "selection_speed.py"), "--model", model, "--k", "2", "5", "8"],
        "answering": [str(ROOT / "benchmarks" / "answer_speed.py"), "--model", model],
        "decoder": ["-m", "coat_jax", "selftest", "--model", "Qwen/Qwen2.5-1.5B", "--out", str(out / "decoder.json")],
        "prefix": [str(ROOT / "benchmarks" / "prefix_speed.py"), "--model", decoder, "--samples", "4"],
    }


def run_part(arguments: list[str], log: Path) -> str:
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1"}
    with log.open("w") as file:
        try:
            command = [sys.executable, *arguments]
            done = subprocess.run(command, env=environment, stdout=file, stderr=file, timeout=LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "ran out of time"
    return "failed" if done.returncode else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(commands(Path(), ''))} (default: all)")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--model", default="google/flan-t5-small", help="for `selection` and `answering`")
    parser.add_argument("--decoder", default=DECODER, help="for `prefix`")
    args = parser.parse_args()
    known = commands(args.out, args.model, args.decoder)
    if unknown := set(args.parts) - set(known):
        parser.error(f"there is no part {min(unknown)}")

    args.out.mkdir(parents=True, exist_ok=True)
    outcomes = []
    for part in args.parts or known:
        log, mark, start = args.out / f"{part}.log", args.out / f".{part}.passed", time.monotonic()
        outcomes.append("passed" if mark.exists() else run_part(known[part], log))
        if outcomes[-1] == "passed":
            mark.touch()
        print(f"{part:<10} {outcomes[-1]:<16} {time.monotonic() - start:4.0f} s  {log}", flush=True)
    return int(set(outcomes) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
