"""Real processes that are killed, signalled, or run out of disk. COAT_KILLS sets how often each command is killed."""

import os
import random
import signal
import subprocess
import sys
import time

import filelock
import pet_support
import pytest
import support

from coat_jax.errors import Interrupted
from coat_jax.training.step import stop_requests

KILLS = int(os.environ.get("COAT_KILLS", "1"))
COMMANDS = ["train", "construct", "eval", "pet"]
# Each kind of work gets both: training and PET save on request, the others as they go.
STOPS = {"train": signal.SIGINT, "construct": signal.SIGINT, "eval": signal.SIGTERM, "pet": signal.SIGTERM}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    support.write_jsonl(folder / "qa.jsonl", support.qa_rows(400))
    pet_support.write_roberta(folder / "roberta", hidden_dropout_prob=0.1)
    splits = {"train": 9, "unlabeled": 60, "test": 12}
    for seed, (split, count) in enumerate(splits.items()):
        support.write_jsonl(folder / f"{split}.jsonl", pet_support.topic_rows(count, seed))
    pet_support.write_task(folder / "topics.yaml", splits={split: f"{split}.jsonl" for split in splits})
    return folder


@pytest.fixture(scope="module")
def arguments(home, tiny_dir):
    data, short = home / "qa.jsonl", "--k=2 --candidates=4 --max-prompt-tokens=128 --max-target-tokens=8"
    pet = "--steps=60 --classifier-steps=60 --batch-size=6 --classifier-batch-size=6 --batch-tokens=128 --dtype=float32"
    lines = {
        "train": f"train --data {data} --model {tiny_dir} {short} --steps=40 --batch-size=4 --save-every=4 --out {{}}",
        "construct": f"construct {data} --model {tiny_dir} {short} --out {{}}/prompts.jsonl",
        "eval": f"eval --tasks {data} --model {tiny_dir} --k=1 --max-target-tokens=8 --batch-size=1 --out {{}}",
        "pet": f"pet train --task {home}/topics.yaml --model {home}/roberta {pet} --repetitions=2 --out {{}}",
    }
    return lambda command, out: lines[command].format(out).split()


def start(arguments, file_bytes=None):
    """PET saves its model in training every few updates here."""
    code = "from coat_jax.cli.main import run_and_exit; from coat_jax import runtime; runtime.configure()"
    # A shell's background jobs inherit an ignored Ctrl-C.
    code += "; import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code += "; from coat_jax.pet.learning import updates; updates.PERIOD_SECONDS = 0.1" * (arguments[0] == "pet")
    if file_bytes:
        code += f"; import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({file_bytes}, {file_bytes}))"
    command = [sys.executable, "-c", f"{code}; run_and_exit()", *arguments]
    env = support.environment(JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process):
    errors = process.communicate(timeout=300)[1]
    assert "Traceback" not in errors, errors
    return process.returncode, errors


def result(command, out):
    if command == "train":
        return support.run_record(out)
    names = {
        "construct": ["prompts.jsonl"],
        "eval": ["samples.jsonl", "results.json"],
        "pet": ["results.json", "predictions.jsonl", "unlabeled.jsonl", "classifier/model.safetensors"],
    }
    return {name: (out / name).read_bytes() for name in names[command]}


def work_done(command, out):
    """Grows with the work: lines written, or PET's finished models."""
    if command == "pet":
        return len(list(out.glob("scores/g*.npz")))
    logs = out.glob({"train": "metrics.jsonl", "construct": "*.partial", "eval": "answers.jsonl"}[command])
    return sum(log.read_bytes().count(b"\n") for log in logs)


def is_saving(out):
    return any(".orbax-checkpoint-tmp" in name or name == "snapshot.npz.partial" for name in os.listdir(out))


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None, f"It ended before its moment came: {process.stderr.read()}"
        time.sleep(0.0005)


# The work of an unbroken run, less enough that a kill still finds the process alive.
MOST_WORK = {"train": 30, "construct": 250, "eval": 250, "pet": 3}


@pytest.fixture(scope="module")
def unbroken(arguments, home):
    results = {}

    def of(command):
        if command not in results:
            status, errors = finish(start(arguments(command, home / command)))
            assert status == 0, errors
            results[command] = result(command, home / command)
        return results[command]

    return of


# Each lets the run begin, and then stops a checkpoint, the prompts, the answers or the classifier.
FILE_BYTES = {"train": 10_000, "construct": 10_000, "eval": 5_000, "pet": 60_000}


def fill_the_disk(arguments):
    status, errors = finish(start(arguments, FILE_BYTES[arguments[0]]))
    assert (status, "free some space" in errors.splitlines()[-1].lower()) == (2, True), errors


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_kills_at_random_moments_and_a_request_to_stop_change_no_result(
    command, arguments, unbroken, tmp_path
):
    expected, rng, out = unbroken(command), random.Random(command), tmp_path / "out"
    *kills, stop = sorted(rng.randint(1, MOST_WORK[command]) for _ in range(KILLS + 1))
    if command != "pet":
        fill_the_disk(arguments(command, out))
    for number, work in enumerate([*kills, stop]):
        for lock in out.glob("*.lock"):  # A new one tells that the process has begun its work.
            lock.unlink()
        process = start(arguments(command, out))
        wait_until(process, lambda: any(out.glob("*.lock")))
        wait_until(process, lambda: work_done(command, out) >= work)  # noqa: B023
        if number == KILLS:
            process.send_signal(STOPS[command])
            status, errors = finish(process)
            assert (status, "The same command resumes" in errors) == (128 + STOPS[command], True), errors
            continue
        if during_save := command in ("train", "pet") and number % 2 == 0:
            wait_until(process, lambda: not is_saving(out) or command == "pet")
            wait_until(process, lambda: is_saving(out))
        else:
            time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert finish(process)[0] == -signal.SIGKILL
        print(f"Killed {command} at {work_done(command, out)}{', during a save' * (during_save and is_saving(out))}.")
    if command == "pet":  # Its classifier comes last.
        fill_the_disk(arguments(command, out))
    assert finish(start(arguments(command, out)))[0] == 0
    assert result(command, out) == expected


@pytest.mark.parametrize("command", COMMANDS)
def test_a_second_process_is_kept_out(command, arguments, coat, tmp_path):
    lock = ".prompts.jsonl.lock" if command == "construct" else ".lock"
    with filelock.FileLock(tmp_path / lock):
        status, _, errors = coat(*arguments(command, tmp_path))
    assert (status, "Another process" in errors, os.listdir(tmp_path) in ([], [lock])) == (2, True, True)


def test_a_signal_after_the_last_safe_moment_still_stops_the_caller():
    with pytest.raises(Interrupted) as stopped, stop_requests():
        signal.raise_signal(signal.SIGTERM)
    assert stopped.value.signal_number == signal.SIGTERM


def test_a_full_disk_leaves_a_finished_evaluation_finished(arguments, unbroken, home):
    expected = unbroken("eval")
    assert finish(start(arguments("eval", home / "eval"), 10_000))[0] == 2
    assert result("eval", home / "eval") == expected
