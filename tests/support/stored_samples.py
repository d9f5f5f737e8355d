"""Writes a small sample of everything that users store: `python tests/support/stored_samples.py tests/stored/vN`.

A sample is written once, when its format is new, and never again. Every later coat_jax must open it.
"""

import os
import shutil
import sys
from pathlib import Path

import pet_support
import support

SHORT = "--max-prompt-tokens 128 --max-target-tokens 8"
TRAIN = f"train --data task.yaml --model model --out run --k 2 --candidates 3 --batch-size 2 {SHORT} --steps 2"
EVAL = "eval --model run --tasks task.yaml --k 1 --limit 3 --max-target-tokens 8 --out evaluation"
PET = "pet train --task pet_task.yaml --model roberta --train topics.jsonl --unlabeled many.jsonl --test topics.jsonl"
PET += " --steps 2 --classifier-steps 2 --batch-size 2 --classifier-batch-size 2 --batch-tokens 128 --dtype float32"
PET += " --preset quick --out pet"
# What `tests/stored/stopped_v1` holds unfinished, on top of `v1`.
PET_ON_T5 = PET.replace("roberta", "t5").replace("--out pet", "--pretrain-steps 1 --out pet_on_t5")
CONSTRUCT = f"construct task.yaml --model model --k 2 --candidates 3 {SHORT} --limit 4 --out prompts.jsonl"
CLUSTERS = "data inspect train.jsonl --concept clusters:2:model"
# What `tests/stored/lora_v1` holds: a run with an adapter, beside its decoder-only base.
LORA = f"train --data train.jsonl --model qwen --out run --lora 1 --k 2 --candidates 3 --batch-size 2 {SHORT} --steps 2"
# What `tests/stored/first_defaults_v1` holds, beside `v2`'s model: a run on a table of labels, and an evaluation.
ON_LABELS = {"model": "model", "out": "run", "validation": "table.jsonl", "lora_rank": 1, "k_max": 2, "candidates": 3}
ON_LABELS |= {"batch_size": 2, "dropout_rate": 0, "max_prompt_tokens": 128, "max_target_tokens": 8}
ON_LABELS |= {"validation_prompts": 2, "allow_unknown": True}
STUDY = """version: 1
seeds: 1
settings: {mixture_or_task_name: task.yaml, pretrained_model: model}
stages: {only: {settings: {train_steps: 2}}}
arms: {random: {strategy: random}, coat: {strategy: coat}}
evaluation: {tasks: task.yaml}
"""


def write(folder):
    from coat_jax.cli.main import main
    from coat_jax.study.conduct import claim
    from coat_jax.study.design import Design
    from coat_jax.study.spec import load_study

    folder.mkdir(parents=True)
    os.chdir(folder)
    os.environ |= {"COAT_CACHE_DIR": "cache", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    support.write_model(Path("model"), support.MT5 | {"d_model": 6, "d_ff": 8, "d_kv": 3, "num_layers": 1})
    support.write_jsonl(Path("train.jsonl"), support.qa_rows(12))
    support.write_jsonl(Path("validation.jsonl"), support.qa_rows(3, seed=1))
    Path("task.yaml").write_text("version: 1\nname: qa\nsplits: {train: train.jsonl, validation: validation.jsonl}\n")
    Path("study.yaml").write_text(STUDY)
    sizes = {"hidden_size": 6, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    pet_support.write_roberta(Path("roberta"), pet_support.roberta_tensors(pet_support.ROBERTA | sizes), **sizes)
    pet_support.write_task(Path("pet_task.yaml"), version=1)
    support.write_jsonl(Path("topics.jsonl"), pet_support.topic_rows(3))
    support.write_jsonl(Path("many.jsonl"), pet_support.topic_rows(6, seed=1))
    for command in (TRAIN, EVAL, PET):
        assert main(command.split()) == 0
    claim(Design(load_study("study.yaml"), "study"))
    # These name the machine that wrote them, or aren't stored work.
    shutil.rmtree("run/train")
    shutil.rmtree("cache/programs", ignore_errors=True)
    for path in [*Path().rglob("*.lock"), Path("pet/report.html")]:
        path.unlink()
    for marker in Path().rglob("commit_success.txt"):
        marker.write_text("")
    Path("pet/pet.json").write_text(Path("pet/pet.json").read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
