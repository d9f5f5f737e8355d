"""`coat eval` and `coat compare`."""

import csv
import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import evaluation_data
import jax
import numpy as np
import pytest
import support
from answers import answering
from networks import greedy_answers

from coat_jax.data.task_source import DataOptions
from coat_jax.devices.layout import PmapLayout
from coat_jax.evaluation import results
from coat_jax.evaluation.catalogue import Reading, find_tasks
from coat_jax.evaluation.prompts import Protocol
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.page import write_report
from coat_jax.evaluation.run import evaluate
from coat_jax.evaluation.suites.files import Folders
from coat_jax.inference.answering import Answerer
from coat_jax.inference.choice import Answering
from coat_jax.models.loading import open_model

MARKUP = '</script><img src=x onerror="document.title=1">'
NAME = f"=1+1 $x^$ 50% [red]a_b & {MARKUP}"


@pytest.fixture(scope="module")
def other_dir(tmp_path_factory):
    return support.write_model(tmp_path_factory.mktemp("other"), support.MT5, support.random_tensors(support.MT5, 1))


@pytest.fixture
def run_eval(coat, tiny_dir, qa_file, tmp_path):
    def run(*more, model=tiny_dir, out=tmp_path / "out"):
        return coat("eval", "--model", model, "--tasks", qa_file, "--out", out, "--max-target-tokens", 4, *more)

    return run


def test_answers_are_the_same_at_any_batch_size_and_device_count(tiny):
    prompts = [" ".join(row["context"] for row in support.qa_rows(count, count)) for count in (1, 9, 2, 3, 10, 1, 4)]
    ids = [np.array([*tiny.tokenizer.encode(prompt), 1]) for prompt in prompts]
    expected = [tiny.tokenizer.decode(row) for row in greedy_answers(tiny, ids, 4)]
    assert len(set(expected)) > 1
    for batch_size, devices in ((1, 1), (3, 1), (8, 1), (1, 4), (3, 4), (8, 4)):
        layout = PmapLayout(tuple(jax.devices()[:devices]))
        answerer = Answerer(tiny, Answering(max_target_tokens=4, batch_size=batch_size), layout)
        assert list(answerer.in_order(prompts)) == expected


def test_results_follow_from_the_samples(run_eval, tmp_path, monkeypatch):
    answering(monkeypatch, lambda prompt: "Oslo" if "here does" in prompt.splitlines()[-1] else "Max.")
    status, table, _ = run_eval("--k", 2)
    samples = support.read_jsonl(tmp_path / "out/samples.jsonl")
    written = json.loads((tmp_path / "out/results.json").read_text())
    contract = "task condition template id demonstrations prompt references prediction score"
    assert (status, len(samples), samples[0].keys() >= set(contract.split())) == (0, 60, True)
    answers = [row["answer"] for row in support.qa_rows(60)]
    figures = written["tasks"]["qa"]["conditions"]["random"]
    assert figures["score"] == pytest.approx(answers.count("Max") / 60) != 0
    assert figures["token_f1"] == pytest.approx((answers.count("Max") + answers.count("in Oslo") * 2 / 3) / 60)
    assert written["tasks"] == json.loads(json.dumps(results.summarise(samples)))
    assert f"{100 * figures['score']:.1f} [" in table


def test_an_interrupted_evaluation_goes_on_where_it_stopped(run_eval, coat, tmp_path, monkeypatch):
    assert run_eval(out=tmp_path / "whole")[0] == 0
    real, asked = Answerer.as_made, []

    def stops_after_25(self, prompts):
        asked.append(len(prompts))
        for count, made in enumerate(real(self, prompts)):
            if count == 25 and len(asked) == 1:
                raise KeyboardInterrupt
            yield made

    monkeypatch.setattr(Answerer, "as_made", stops_after_25)
    assert run_eval()[0] == 130
    assert "isn't finished" in coat("compare", tmp_path / "out")[2]
    with (tmp_path / "out/answers.jsonl").open("a") as file:
        file.write('{"prompt": "cut sh')
    assert (run_eval()[0], run_eval()[0], asked) == (0, 0, [60, 35])
    for name in ("samples.jsonl", "results.json"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_another_model_s_answers_are_neither_reused_nor_lost(run_eval, tiny_dir, other_dir, tmp_path, monkeypatch):
    answering(monkeypatch, lambda prompt: "Ann")
    model = shutil.copytree(tiny_dir, tmp_path / "model")
    run_eval(model=model)
    before = {file.name: file.read_bytes() for file in (tmp_path / "out").glob("*.json*")}
    assert "other --max-target-tokens" in run_eval("--max-target-tokens", 5, model=model)[2]
    shutil.copy(other_dir / "model.safetensors", model)
    status, _, message = run_eval(model=model)
    assert (status, "other weights" in message) == (2, True)
    assert before == {file.name: file.read_bytes() for file in (tmp_path / "out").glob("*.json*")}


def test_sentinels_and_labels_that_the_model_cannot_write_are_reported(coat, tiny_dir, tmp_path, monkeypatch):
    answering(monkeypatch, lambda prompt: "<extra_id_0>")
    task = evaluation_data.write_instruction_task(tmp_path / "mine.json", ("да", "нет"))
    _, _, warnings = coat("eval", "--model", tiny_dir, "--tasks", task, "--out", tmp_path / "out")
    assert "8 of 8 answers hold a sentinel" in warnings
    assert "8 references have tokens that the model doesn't know" in warnings
    figures = json.loads((tmp_path / "out/results.json").read_text())["tasks"]["mine"]["conditions"]["random"]
    assert (figures["with_sentinel"], figures["outside_labels"], figures["interval"][1] > 0.2) == (1, 1, True)


def test_compare_refuses_prompts_that_differ(run_eval, coat, tmp_path, monkeypatch):
    answering(monkeypatch, lambda prompt: "Ann")
    for name, more in {"out": (), "seed": ("--seed", 1), "part": ("--limit", 9)}.items():
        run_eval(*more, out=tmp_path / name)
    for name, more, cause in (("seed", ["--common"], "another --seed"), ("part", [], "Add --common")):
        status, _, message = coat("compare", tmp_path / "out", tmp_path / name, "--out", tmp_path / "r.html", *more)
        assert (status, cause in message, (tmp_path / "r.html").exists()) == (2, True, False)
    assert [len(rows) for rows in Comparison([tmp_path / "out", tmp_path / "part"], common=True).samples.values()] == [
        9,
        9,
    ]


@pytest.fixture(scope="module")
def pair(tiny_dir, other_dir, qa_file, tmp_path_factory):
    """One model that answers the instruction task rightly and all else with "Yes", and one that only writes markup."""
    folder = evaluation_data.write_super_glue(tmp_path_factory.mktemp("pair"))
    instructed = evaluation_data.write_instruction_task(folder / "task827_x.json")
    tasks = find_tasks(["cb", "label_reliance_cb", instructed], Folders(folder))
    tasks += find_tasks([qa_file], reading=Reading(options=DataOptions(concept="first-word")))
    tasks.append(dataclasses.replace(tasks[-1], name="concepts_mine", family="concepts"))

    def good(prompt):
        return str(1 + int(re.findall(r"(\d) pens", prompt)[-1]) % 2) if prompt.startswith("Say") else "Yes"

    for name, model, answer in (("good", tiny_dir, good), (NAME, other_dir, lambda prompt: MARKUP)):
        with pytest.MonkeyPatch.context() as patch:
            answering(patch, answer)
            evaluate(open_model(model), tasks, folder / name[:4], Protocol(limit=8), name=name)
    return [folder / "good", folder / NAME[:4]]


def test_the_tables_of_a_report(coat, pair, tmp_path):
    status, shown, _ = coat("compare", *pair, "--out", tmp_path / "report.html")
    assert (status, NAME in shown) == (0, True)
    with (tmp_path / "report.tables.csv").open() as file:
        rows = list(csv.DictReader(file))
    value = {(row["task"], row["column"]): float(row["value"]) for row in rows if row["model"] == "good"}
    # Half of the rows are entailments, which only the first of three templates calls "Yes".
    assert (value["super_glue_cb", "Best template"], value["super_glue_cb", "Mean over templates"]) == pytest.approx(
        (50, 50 / 3)
    )
    assert value["label_reliance_cb", "Flipped, change"] == pytest.approx(-200 / 3)
    assert [value["NI, reasoning", outcome] for outcome in ("Wins", "Ties", "Losses")] == [1, 0, 0]
    assert [value["Your tasks", outcome] for outcome in ("Wins", "Ties", "Losses")] == [0, 1, 0]
    assert {row["model"] for row in rows} == {"good", f"'{NAME}"}
    latex = (tmp_path / "report.tables.tex").read_text()
    assert r"=1+1 \$x\^{}\$ 50\% {[}red]a\_b \& \ensuremath{<}" in latex
    assert r"92.5$\pm$2.8{*}" in latex
    assert (
        len(re.findall(r"\\begin\{longtable\}\{l+r+\}\n\\caption\{.+\} \\\\\n", latex)) == latex.count(r"\endhead") > 0
    )
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<svg"), "<img" in page, "92.5±2.8*" in page) == (3, False, True)
    assert not re.search(r'(src|href)="(?!#)', page)


def test_the_paper_s_statistics_and_a_reference_model(pair):
    comparison = Comparison(pair, bootstrap="paper", reference=[NAME])
    assert comparison.pairs == [(NAME, "good")]
    assert comparison.difference(NAME, "good", "super_glue_cb") == pytest.approx((-0.5, -0.55, -0.45), abs=0.006)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium isn't on PATH")
def test_in_a_browser_a_click_shows_the_answers_as_text(pair, tmp_path):
    page = write_report(Comparison(pair), tmp_path / "report.html")[0]
    with page.open("a") as file:
        file.write('<script>document.querySelector("#natural_instructions button").click()</script>')
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet), "--dump-dom"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    dialog = dom[dom.index('<dialog open=""') : dom.index("</dialog>")]
    assert (dialog.count("<article"), dialog.count("Say 1 or 2."), "<img" in dialog) == (8, 8, False)
    assert dialog.count(f"(0.00): {html.escape(MARKUP, quote=False)}") == 8
