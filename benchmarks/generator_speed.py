"""Rows a second of the generator, on one core, with their JSON text.

    taskset -c 0 python benchmarks/generator_speed.py [--chains FILE]

Without a file it uses the default sample of chains. Planning the chains is done once, and is timed apart.
"""

import argparse
import json
import statistics
import time

from coat_jax.data.generator import Generator, Settings, read_chains, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chains", metavar="FILE")
    parser.add_argument("--language", default="en")
    parser.add_argument("--rows", type=int, default=9000, help="in each repeat")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()

    start = time.perf_counter()
    generator = Generator(Settings(language=args.language), read_chains(args.chains) if args.chains else None)
    planning = time.perf_counter() - start
    rates, cpu_rates = [], []
    for seed in range(args.repeats):
        start, cpu_start = time.perf_counter(), time.process_time()
        characters = sum(map(len, rows.json_lines(generator.rows(args.rows, seed=seed))))
        rates.append(args.rows / (time.perf_counter() - start))
        cpu_rates.append(args.rows / (time.process_time() - cpu_start))
    result = {
        "chains": len(generator.chains),
        "chains_left_out": len(generator.left_out),
        "planning_seconds": round(planning, 1),
        "rows_a_second": round(statistics.median(rates)),
        "repeats": [round(rate) for rate in rates],
        "rows_a_cpu_second": round(statistics.median(cpu_rates)),
        "characters_a_row": characters // args.rows,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
