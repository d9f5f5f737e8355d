"""The generator, judged from its rows by `generator_checker`, which knows them only as text."""

import ast
import collections
import gzip
import hashlib
import itertools
import json
import re
from pathlib import Path

import generator_checker
import pytest
import support
from generator_checker import Reading, stated_answer

from coat_jax.data.generator import VERSION, Generator, Settings, generate, part_of, read_chains
from coat_jax.data.generator.planning import plan
from coat_jax.data.generator.rows import write_lines
from coat_jax.errors import CoatError
from coat_jax.sources import open_source

CHAINS = 184
ENGLISH = (generator_checker.LANGUAGE_FILES / "en.yaml").read_text(encoding="utf-8")
COUNT, FILTER = ("select", "count"), ("select", "filter")


@pytest.fixture(scope="module")
def generator():
    return Generator(Settings(chain_count=CHAINS))


@pytest.fixture(scope="module")
def rows(generator):
    return list(generator.rows(10 * CHAINS))


@pytest.fixture(scope="module")
def readings(rows):
    return [Reading(row) for row in rows]


def confirm(reading):
    assert reading.answer() == stated_answer(reading.row), reading.row
    assert reading.primitives() == set(reading.row["program_modules"]) - {"select", "project"}, reading.row
    assert reading.has_distractors(), reading.row


def chain_of(row):
    return tuple(row["program_modules"])


def test_the_checker_imports_nothing_from_the_project():
    tree = ast.parse(Path(generator_checker.__file__).read_text(encoding="utf-8"))
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert "import yaml" in imports
    assert not [line for line in imports if "coat_jax" in line]


FACTS = (
    "player in Rome -> Ann player in Rome -> Bob player in Oslo -> Eva rating of Ann -> 10 rating of Bob -> 5 "
    "rating of Eva -> 40 Ann is tall -> yes Bob is tall -> no Eva is tall -> yes debut of Ann -> 27 February 2004 "
    "debut of Bob -> 2 March 2004"
)


@pytest.mark.parametrize(
    ("question", "answer", "survivals"),
    [
        ("What is the rounded average of the ratings of the players in Rome?", ["8"], [False, False]),
        ("Who is the one with the lowest rating among the players in Rome?", ["Bob"], [False, True]),
        ("How many of the tall ones among the players in Rome are there?", ["1"], [False, False]),
        ("How many days lie between the debut of Ann and the debut of Bob?", ["4"], []),
        ("Which is lowest: the rating of Eva or the rating of Ann?", ["Ann"], []),
    ],
)
def test_the_checker_on_questions_worked_out_beforehand(question, answer, survivals):
    reading = Reading({"question_text": question, "context_text": FACTS})
    assert reading.answer() == answer
    assert [survives for _, survives in reading.dropped_steps()] == survivals


def test_every_primitive_s_answers_follow_from_the_text(readings):
    for reading in readings:
        confirm(reading)
    assert len({name for reading in readings for name in chain_of(reading.row)}) == 46
    assert {len(chain_of(reading.row)) for reading in readings} == {2, 3, 4, 5, 6}


def test_dutch_answers_follow_from_the_text(generator):
    for row in generate(3 * CHAINS, chains=generator.chains, settings=Settings(language="nl", spare=3)):
        confirm(Reading(row, "nl"))


def test_the_listed_chains_can_be_generated(data_dir):
    if not (path := data_dir / "teabreac" / "train_reasoning_chains.txt").exists():
        pytest.skip(f"there is no {path}")
    listed = read_chains(path)
    generator = Generator(chains=listed)
    rows = list(generator.rows(len(generator.chains)))
    for row in rows:
        confirm(Reading(row))
    assert (len(listed), len(rows) + len(generator.left_out)) == (899, 899)
    assert len(set(map(chain_of, rows)) & set(listed)) >= 870


def test_open_answers_seldom_survive_a_dropped_step(readings):
    fates = [survives for one in readings if not one.is_closed() for _, survives in one.dropped_steps()]
    assert fates.count(False) > 3000
    assert fates.count(True) < 0.02 * len(fates)


@pytest.mark.parametrize(
    "chain",
    [
        "boolean boolean logical_and",
        "boolean boolean logical_or",
        "select count select count are_items_same",
        "select select select arg_maximum_number",
        "select filter count",
    ],
)
def test_no_fixed_answer_or_position_solves_a_chain(chain):
    def guess(row):
        (answer,) = stated_answer(row)
        names = re.findall(r"(?<= )[A-Z]\w+", row["question_text"])
        return names.index(answer) if answer in names else answer

    ((_, count),) = collections.Counter(map(guess, generate(300, chains=[chain.split()]))).most_common(1)
    assert count < 0.6 * 300


def test_a_chain_is_wired_as_its_primitives_suggest():
    two_highest = plan(("select", "maximum_number", "list_subtraction", "maximum_number", "arithmetic_sum_multiple"))
    assert [step.inputs for step in two_highest.steps] == [(), (0,), (0, 1), (2,), (1, 3)]
    assert plan(("select", "count", "maximum_date")) is None


def test_schema(generator, rows):
    assert json.loads(json.dumps(rows)) == rows
    for index, row in enumerate(rows):
        assert set(row) == {"id", "question_text", "context_text", "program_modules", "answers_objects"}
        assert (row["id"], chain_of(row)) == (f"generated-train-{index}", generator.chains[index % CHAINS])
    answers = [row["answers_objects"][0] for row in rows]
    filled = {(bool(one["number"]), any(one["date"].values()), bool(one["spans"])) for one in answers}
    assert filled == {(True, False, False), (False, True, False), (False, False, True)}


def test_inputs_do_not_repeat_within_or_across_splits_and_seeds(generator, rows):
    every = [*rows, *generator.rows(200, split="validation"), *generator.rows(200, seed=1)]
    assert len({(row["question_text"], row["context_text"]) for row in every}) == len(every)


def test_a_longer_run_extends_a_shorter_one(generator, rows):
    assert list(generator.rows(60)) == list(itertools.islice(generator.rows(10**15), 60)) == rows[:60]
    assert list(generator.rows(0)) == []


def test_rows_change_only_with_the_version(rows):
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
    assert (VERSION, digest) == (2, "077dade99da5ff57"), "Caches would go stale: raise VERSION, then record both here."


def test_another_process_writes_the_same_rows_without_jax_or_tensorflow(rows):
    code = (
        "import sys; from coat_jax.cli.main import main; "
        f"main('data generate -n 200 --chain-count {CHAINS}'.split()); "
        "assert not {'jax', 'tensorflow'} & sys.modules.keys()"
    )
    result = support.run_python("-c", code, PYTHONHASHSEED="123")
    assert result.returncode == 0, result.stderr
    written = [json.loads(line) for line in result.stdout.splitlines()]
    assert written == list(generate(200, split="all", chains=map(chain_of, rows)))


def test_parts_share_no_chain_whatever_the_settings(generator):
    parts = {name: set(Generator(Settings(chain_count=CHAINS, part=name)).chains) for name in ("validation", "test")}
    trained = set(Generator(Settings(chain_count=CHAINS, part="train")).chains)
    assert sorted([*trained, *parts["validation"], *parts["test"]]) == sorted(generator.chains)
    assert all(0.05 < len(part) / CHAINS < 0.2 for part in parts.values())
    other = Generator(Settings(chain_count=60, max_steps=3, part="train")).chains
    assert trained.intersection(other)
    assert parts["test"].isdisjoint(other)


def test_very_short_examples():
    settings = Settings(chain_count=40, max_facts=6, max_number=9, spare=0, short_names=True)
    for row in generate(400, settings=settings):
        confirm(reading := Reading(row))
        values = [value for table in reading.facts.values() for values in table.values() for value in values]
        assert len(values) <= 6
        assert all(value <= 9 for value in values if isinstance(value, int))
        assert all(len(name) == 1 for table in reading.facts.values() for name in table if isinstance(name, str))


def test_the_built_in_task_has_enough_short_rows_for_the_demo():
    examples = list(open_source("generated").examples("validation"))
    short = collections.Counter(one.concepts for one in examples if len(one.context) < 120)
    assert sum(count >= 5 for count in short.values()) >= 15
    assert max(len(one.context) for one in examples) < 400


def test_the_built_in_task_tests_on_unseen_chains():
    source = open_source("generated")
    trained = {one.concepts for one in itertools.islice(source.examples("train"), 200)}
    assert {one.concepts for one in source.examples("validation")} == trained
    assert len({one.concepts for one in source.examples("test")} - trained) == 14


def test_a_task_file_names_its_chains_and_language(tmp_path):
    (tmp_path / "chains.txt").write_text("select count\n")
    (tmp_path / "mine.yaml").write_text(ENGLISH.replace("the number of {a}", "the size of {a}"))
    split = "{generated: 40, chains: chains.txt, generator: {language: mine.yaml, short_names: true}}"
    (tmp_path / "task.yaml").write_text(f"name: mine\nsplits: {{train: {split}}}\n")
    source = open_source(tmp_path / "task.yaml")
    examples, keys = list(source.examples("train")), [source.fingerprint("train")]
    assert {one.concepts for one in examples} == {("select count",)}
    assert any(re.match(r"What is the size of the \w+ in [A-Z]\?", one.input) for one in examples)
    for name, text in (("chains.txt", "select filter\n"), ("mine.yaml", ENGLISH)):
        (tmp_path / name).write_text(text)
        keys.append(source.fingerprint("train"))
    assert keys[0] != keys[1] != keys[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  product: the product of {a} and {b}\n", "", "phrases.product is missing"),
        ("the product of {a} and {b}", "the product of {a}", r"phrases.product must hold \{a\}, \{b\}"),
        ("the product of {a} and {b}", "the product of {a.__class__} and {b}", "phrases.product must hold"),
        ("the product of {a} and {b}", "the product of {a and {b}", "phrases.product"),
        ('trait: "{a} is {one}"', 'trait: "{a} is"', r"facts.trait must hold \{one\}"),
        ("Adam, Alan,", "Adam, Adam,", "names: 'Adam' appears twice"),
        ("[busy, married, happy, tired, insured, careful]", "[busy]", "themes.work.trait needs at least 5"),
        ("label: [hobby, region, color]", "label: [hobby, shoe]", "labels.shoe is missing"),
    ],
)
def test_a_faulty_language_file_is_refused_by_key(tmp_path, old, new, message):
    assert old in ENGLISH
    (tmp_path / "xx.yaml").write_text(ENGLISH.replace(old, new))
    with pytest.raises(CoatError, match=f"xx.yaml: {message}"):
        Generator(Settings(language=str(tmp_path / "xx.yaml")), [COUNT])


def test_the_command_writes_a_file_that_can_be_trained_on(coat, tmp_path):
    chains, out = tmp_path / "chains.txt", tmp_path / "new" / "rows.jsonl.gz"
    chains.write_text('# mine\nSelect -> count\n\n["select", "filter"]\nselect count\ncount count\n')
    status, _, err = coat("data", "generate", "--chains", chains, "--count", 5, "--seed", 3, "--out", out)
    assert (status, "1 of 3 chains are left out: count count" in err) == (0, True)
    written = [json.loads(line) for line in gzip.decompress(out.read_bytes()).splitlines()]
    assert written == list(generate(5, seed=3, split="all", chains=[COUNT, FILTER]))
    concepts = [one.concepts[0] for one in open_source(out).examples("train")]
    assert concepts == ["select count", "select filter"] * 2 + ["select count"]
    assert coat("data", "generate", "--chains", chains, "--list-chains")[1] == "select count\nselect filter\n"


@pytest.mark.parametrize(
    ("chains", "flags", "message"),
    [
        ("select count\nselect cuont\n", [], "line 2: there is no primitive 'cuont'. Did you mean 'count'?"),
        ("select\n", [], "line 1: a chain has 2 to 6 steps, and this has 1"),
        ("# none\n", [], "has no chains"),
        ("count select\n", [], "No chain can be built: count select"),
        ("select project project project\n", ["--max-facts", 4], "no room under the limits"),
        ("select count\n", ["--split", "test"], "None of the 1 chains is in the test part"),
        ("select count\n", ["--language", "xx"], "Choose from en, nl"),
        ("select count\n", ["--max-steps", 9], "--max-steps can't be 9"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_the_old_file(coat, tmp_path, chains, flags, message):
    assert part_of(COUNT) == "train"
    (tmp_path / "chains.txt").write_text(chains)
    (out := tmp_path / "rows.jsonl").write_text("old")
    status, _, err = coat("data", "generate", "--chains", tmp_path / "chains.txt", "--out", out, *flags)
    assert (status, message in err, len(err.splitlines()), out.read_text()) == (2, True, 1, "old"), err


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def lines():
        yield "new\n"
        raise KeyboardInterrupt

    (out := tmp_path / "rows.jsonl").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_lines(lines(), out, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
