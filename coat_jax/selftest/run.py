"""Runs the checks one after another, whatever becomes of each, and keeps and words the report."""

import dataclasses
import json
import logging
import platform
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import flax
import jax
import numpy as np
import optax

import coat_jax
from coat_jax.devices.inventory import log_devices
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.planning.devices import SELFTEST_FORMAT
from coat_jax.selftest import capacity, scoring, training
from coat_jax.selftest.trial import CheckResult, NotApplicable, Trial
from coat_jax.storage.formats import Json

logger = logging.getLogger(__name__)

# Speed is measured like a check, but gives figures for the report in place of a verdict.
Check = Callable[[Trial], CheckResult | Json]

# Memory comes first, because a device's peak can't be reset.
PARTS: dict[str, list[Check]] = {
    "memory": [capacity.longest_prompt_fits],
    "numerics": [
        scoring.scorer_on_all_devices,
        scoring.scorer_in_bfloat16,
        scoring.fused_attention,
        training.gradient_step,
        training.gradient_step_with_split_weights,
        training.gradient_step_with_the_kernel,
        training.loss_falls,
        training.checkpoint_round_trip,
    ],
}
SPEED = "speed"


def _chosen(only: Sequence[str]) -> list[Check]:
    parts: dict[str, list[Check]] = {**PARTS, SPEED: [capacity.speed]}
    known = [*parts, *(check.__name__ for checks in PARTS.values() for check in checks)]
    if unknown := [name for name in only if name not in known]:
        raise CoatError(f"There is no check {unknown[0]!r}.{did_you_mean(unknown[0], known)} Use {', '.join(known)}.")
    return [one for part, checks in parts.items() for one in checks if not only or {part, one.__name__} & set(only)]


def _heading(trial: Trial) -> Json:
    device, first = trial.device, trial.devices[0]
    libraries = {module.__name__: module.__version__ for module in (coat_jax, jax, flax, optax, np)}
    return {
        "passed": False,
        "finished": False,
        "versions": {**libraries, "python": platform.python_version(), "runtime": first.client.platform_version},
        "devices": {
            "kind": device.name,
            "platform": device.platform,
            "count": device.per_host,
            "memory_bytes": int(device.memory),
            "matmul_flops": device.flops,
        },
        "model": {"name": trial.model_name, "parameters": trial.family.parameter_count},
        "recipe": {"file": trial.recipe_name, **dataclasses.asdict(trial.workload)},
        "checks": [],
        "skipped": [],
    }


def _failure(error: Exception) -> CheckResult:
    cause = str(error) if isinstance(error, CoatError) else f"{type(error).__name__}: {error}"
    return CheckResult(False, " ".join(cause.split())[:300], {"traceback": "".join(traceback.format_exception(error))})


def _write(report: Json, out: Path) -> None:
    """JSON has no number for NaN or infinity, so they are written as text."""
    strict = json.loads(json.dumps(report), parse_constant=str)
    out.write_bytes(SELFTEST_FORMAT.encoded(strict))


def run_selftest(trial: Trial, out: Path, only: Sequence[str] = ()) -> Json:
    """The file is written before each check too, so that it tells how far a crashed process got."""
    checks = _chosen(only)
    log_devices(trial.devices)
    report = _heading(trial)
    for check in checks:
        name, started = check.__name__, time.perf_counter()
        logger.info("Checking %s.", name)
        _write(report | {"running": name}, out)
        try:
            result = check(trial)
        except NotApplicable as reason:
            report["skipped"].append({"name": name, "reason": str(reason)})
            continue
        except Exception as error:  # A device or its driver can fail in any way.
            result = _failure(error)
        if isinstance(result, CheckResult):
            row = {"name": name, "passed": result.passed, "detail": result.detail}
            report["checks"].append({**row, "seconds": round(time.perf_counter() - started, 1), **result.figures})
        else:
            report[name] = result
    report |= {"finished": True, "passed": all(check["passed"] for check in report["checks"])}
    _write(report, out)
    return report


def _speed_lines(speed: Json, matmul_flops: float) -> list[str]:
    lines = ["", f"Each device, in {speed['dtype']}, against {matmul_flops / 1e12:.3g} TFLOP/s in a matrix product:"]
    for work in ("scoring", "training"):
        lines.append(f"  {work:<9}{speed[f'{work}_flops'] / 1e12:8.3g} TFLOP/s {speed[f'{work}_share_of_matmul']:5.0%}")
    projection = speed["projection"]
    lines += [
        f"At these rates the paper's two stages, {projection['updates']:,} updates of {projection['model']}, take",
        f"about {projection['exact_hours']:,.1f} hours, or {projection['fast_hours']:,.1f} in fast mode.",
    ]
    return lines


def as_table(report: Json) -> str:
    devices, model = report["devices"], report["model"]
    rows = [(check["name"], "passed" if check["passed"] else "FAILED", check["detail"]) for check in report["checks"]]
    rows += [(check["name"], "skipped", check["reason"]) for check in report["skipped"]]
    width = max((len(name) for name, _, _ in rows), default=0)
    lines = [
        f"{devices['count']} x {devices['kind']} under {report['recipe']['file']}, with random weights of the sizes of "
        f"{model['name']} ({model['parameters'] / 1e6:,.0f} million).",
        *(f"  {name:<{width}}  {status:<7}  {detail}" for name, status, detail in rows),
    ]
    if "speed" in report:
        lines += _speed_lines(report["speed"], devices["matmul_flops"])
    failed = sum(not check["passed"] for check in report["checks"])
    ending = f"{failed} of {len(report['checks'])} checks failed." if failed else "No check failed."
    return "\n".join([*lines, "", ending])
