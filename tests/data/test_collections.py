"""Instruction collections, and concepts from a function that sees all of a row."""

import json

import pytest
import support

import coat_jax
from coat_jax.errors import CoatError

INFO = {"strategy": "info", "k": 2}


def rows_of(tasks=6):
    return [
        {"task": f"t{task}", "definition": f"Add {task}.", "input": f"{task} and {i}", "output": str(task + i)}
        for task in range(tasks)
        for i in range(5)
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tasks").mkdir()
    for task in range(6):
        rows = [{"input": row["input"], "output": [row["output"]]} for row in rows_of() if row["task"] == f"t{task}"]
        content = {"Definition": [f"Add {task}."], "Positive Examples": rows[:2], "Instances": rows}
        (tmp_path / "tasks" / f"t{task}.json").write_text(json.dumps(content))
    return tmp_path / "tasks"


@pytest.mark.parametrize("kind", ["folder", "table", "source"])
def test_a_task_is_the_concept_and_its_instruction_stands_once(folder, kind):
    data = {"folder": folder, "table": rows_of(), "source": coat_jax.open_source(folder)}[kind]
    prompts = coat_jax.construct(data, **INFO)
    assert [prompt["concept"] for prompt in prompts] == [row["task"] for row in rows_of()]
    for prompt, bare in zip(prompts, coat_jax.construct(data, instruction="", **INFO), strict=True):
        task, (first, *lines) = prompt["concept"][1:], prompt["inputs"].split("\n")
        assert (first, bare["inputs"]) == (f"Add {task}.", "\n".join(lines))
        assert [line.startswith(f"Input: {task} and ") for line in lines] == [True] * 3


def test_an_instruction_that_differs_within_a_task_is_part_of_the_input():
    rows = [{"task": r["task"], "instruction": f"Add {r['input']}.", "output": r["output"]} for r in rows_of()]
    assert coat_jax.construct(rows, **INFO)[0]["inputs"].endswith("\nInput: Add 0 and 0. Prediction:")


def test_whole_tasks_are_held_out_for_validation(folder, tiny_dir, tmp_path):
    from coat_jax.training.job import prepare

    job = prepare(
        coat_jax.Recipe(**support.small_run(tiny_dir, folder), model_dir=tmp_path / "run", allow_unknown=True)
    )
    trained, validated = ({*one.samples.concept_names} for one in (job.episodes, job.validation_episodes))
    assert (len(trained), len(validated), trained & validated) == (4, 2, set())


def test_a_folder_with_other_files_is_refused(folder, tmp_path):
    (folder / "notes.json").write_text('[{"a": 1}]')
    with pytest.raises(CoatError, match=r"notes\.json has no Definition and Instances"):
        coat_jax.construct(folder, **INFO)
    (tmp_path / "empty").mkdir()
    with pytest.raises(CoatError, match="is a folder"):
        coat_jax.construct(tmp_path / "empty", **INFO)


def test_a_concept_function_sees_all_of_a_row(tiny_dir, tmp_path):
    rows = [row | {"Steps Taken": i % 2, "meta": {"hard": i < 6}} for i, row in enumerate(support.qa_rows(12))]

    def concept(row):
        return f"{row['Steps Taken'] + 1} {row['meta']['hard']} {row.input[0].upper() in 'WH'}"

    prompts = coat_jax.construct(rows, concept=concept, **INFO)
    assert [prompt["concept"] for prompt in prompts] == [f"{i % 2 + 1} {i < 6} True" for i in range(12)]
    given = {"model": tiny_dir, "out": tmp_path / "run", "batch_size": 2, **INFO}
    coat_jax.train(rows, concept=lambda row: row["steps_taken"], steps=1, **given)
    assert coat_jax.train(rows, concept=lambda row: row["steps_taken"], steps=2, **given).step == 2
    with pytest.raises(CoatError, match=r"other data|changed|differ"):
        coat_jax.train(rows, concept=lambda row: row["meta"]["hard"], steps=3, **given)
    with pytest.raises(CoatError, match=r"id q0: the concept function raised KeyError: 'level'\. The row has id, "):
        coat_jax.construct(rows, concept=lambda row: row["level"], **INFO)


def test_every_call_takes_a_source_and_a_template(tiny_dir, qa_file, tmp_path):
    source, template = coat_jax.open_source(qa_file), coat_jax.Template("Q: {input} A: {target}", "Be brief.")
    given = {"template": template, "k": 2, "allow_unknown": True}

    def results(data, name):
        coat_jax.train(data, model=tiny_dir, out=tmp_path / name, steps=1, batch_size=2, strategy="info", **given)
        coat_jax.evaluate(tiny_dir, data, out=tmp_path / f"{name}_scores", limit=2, max_target_tokens=2, **given)
        return [
            [row["inputs"] for row in coat_jax.construct(data, strategy="info", limit=2, **given)],
            [row["inputs"] for row in support.read_jsonl(tmp_path / name / "prompts.jsonl")],
            [row["prompt"] for row in support.read_jsonl(tmp_path / f"{name}_scores" / "samples.jsonl")],
        ], coat_jax.predict(tiny_dir, data, "Who?", max_target_tokens=2, **given)

    prompts, records = results(source, "source")
    assert (prompts, records) == results(qa_file, "file")
    assert all(some and all(text.startswith("Be brief.\nQ: ") for text in some) for some in prompts)
