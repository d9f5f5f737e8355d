"""The generator, judged from its rows: a reader of plain text answers each question again."""

import collections
import datetime
import hashlib
import itertools
import json
import os
import re
import statistics
import subprocess
import sys

import pytest

from coat_jax.data.generator import CHAINS, VERSION, generate
from coat_jax.data.generator.primitives import PRIMITIVES
from coat_jax.data.generator.programs import Program, Step
from coat_jax.data.generator.values import UnfitFacts
from coat_jax.errors import CoatError

ROWS_PER_CHAIN = 100
FACT = re.compile(r"(\S[^>]*?) -> (\d+ [A-Z][a-z]+ \d{4}|\w+)(?: |$)")
HIGH = r"\b(highest|largest|greatest|higher|greater|more|above|over|latest|most recent)\b"
LOW = r"\b(lowest|smallest|lower|smaller|less|below|under|earliest|earlier)\b"


def parse_value(text):
    if " " in text:
        return datetime.datetime.strptime(text, "%d %B %Y").date()
    return int(text) if text.isdigit() else {"yes": True, "no": False}.get(text, text)


class Reader:
    """Knows a row's question and context only as English text, and notes which facts it has used."""

    def __init__(self, row):
        self.question, self.context = row["question_text"], row["context_text"]
        assert not FACT.sub("", self.context)
        self.facts = []
        for description, value in FACT.findall(self.context):
            if trait := re.fullmatch(r"(\w+) is (\w+)", description):
                subject, noun = trait.groups()
            else:
                noun, _, subject = description.rsplit(" ", 2)
            self.facts.append((noun, subject, parse_value(value)))
        self.unread = set(range(len(self.facts)))
        subjects = {subject for _, subject, _ in self.facts}
        self.named = [word for word in re.findall(r"\w+", self.question) if word in subjects]
        self.numbers = [int(number) for number in re.findall(r"\d+", self.question)]

    def says(self, pattern):
        return re.search(pattern, self.question) is not None

    def all(self, subject, kind):
        """The subject's values of one type, under the nouns that the question uses."""
        found = {
            index: value
            for index, (noun, about, value) in enumerate(self.facts)
            if about == subject and type(value) is kind and self.says(rf"\b{noun}(s|es)?\b")
        }
        assert found
        self.unread -= found.keys()
        return list(found.values())

    def one(self, subject, kind):
        (value,) = self.all(subject, kind)
        return value

    def each(self, subjects, kind):
        return [self.one(subject, kind) for subject in subjects]

    def pair(self, kind):
        assert len(self.named) == 2
        return self.each(self.named, kind)

    def series(self, position=0):
        return self.all(self.named[position], int)

    def members(self, position=0):
        return self.all(self.named[position], str)

    def wants_high(self):
        assert self.says(HIGH) != self.says(LOW)
        return self.says(HIGH)

    def extreme(self, values):
        best = max(values) if self.wants_high() else min(values)
        assert values.count(best) == 1
        return best

    def winner(self, subjects, values):
        return subjects[values.index(self.extreme(values))]

    def best(self, subjects, kind=int):
        return self.winner(subjects, self.each(subjects, kind))

    def ranked(self, values):
        assert len(set(values)) == len(values)
        position = ["second", "third"].index(re.search("second|third", self.question)[0]) + 1
        return sorted(values, reverse=self.wants_high())[position]

    def beyond(self, value, limit):
        return value > limit if self.wants_high() else value < limit

    def with_trait(self):
        wanted = not self.says(r"\bnot\b|Apart from")
        return [name for name in self.members() if self.one(name, bool) == wanted]

    def with_label(self):
        return [name for name in self.members() if self.says(rf"\b{self.one(name, str)}\b")]

    def past_limit(self):
        (limit,) = self.numbers
        return [name for name in self.members() if self.beyond(self.one(name, int), limit)]

    def in_range(self):
        low, high = self.numbers
        values = self.each(self.members(), int)
        assert not {low, high} & set(values)
        return [value for value in values if low < value < high]

    def total(self, values):
        assert self.says("average") != self.says(r"\b(total|sum|add up|combined|plus)\b")
        return statistics.mean(values) if self.says("average") else sum(values)

    def text(self, answer):
        if isinstance(answer, bool):
            return "yes" if answer else "no"
        if isinstance(answer, datetime.date):
            return f"{answer.day} {answer:%B %Y}"
        if isinstance(answer, list):
            return ", ".join(sorted(answer, key=self.context.split().index))
        return str(answer)


def gap(first, second):
    assert first > second
    return first - second


def spread(values):
    return max(values) - min(values)


DATE = datetime.date
WHERE = "filter_a_where_b_is_"
SUM, MINUS = "arithmetic_sum_single", "arithmetic_subtraction"
SOLVERS = {
    "select count": lambda r: len(r.members()),
    f"select {SUM}": lambda r: r.total(r.series()),
    "select arithmetic_mean_single": lambda r: r.total(r.series()),
    "select maximum_number": lambda r: r.extreme(r.series()),
    "select minimum_number": lambda r: r.extreme(r.series()),
    "select kth_highest": lambda r: r.ranked(r.series()),
    "select maximum_date": lambda r: r.extreme(r.all(r.named[0], DATE)),
    "select filter": lambda r: r.with_trait(),
    "select project": lambda r: r.each(r.members(), str),
    "boolean boolean logical_and": lambda r: all(r.pair(bool)),
    "boolean boolean logical_or": lambda r: any(r.pair(bool)),
    "boolean boolean arg_bool": lambda r: list(itertools.compress(r.named, r.pair(bool))),
    f"select select {MINUS}": lambda r: gap(*r.pair(int)),
    "select select arithmetic_sum_multiple": lambda r: r.total(r.pair(int)),
    "select select arg_maximum_number": lambda r: r.best(r.named),
    "select select arg_minimum_number": lambda r: r.best(r.named),
    "select select compare_numbers": lambda r: r.beyond(*r.pair(int)),
    "select select arg_minimum_date": lambda r: r.best(r.named, DATE),
    "select select date_subtraction": lambda r: gap(*r.pair(DATE)).days,
    "select select are_items_same": lambda r: len(set(r.pair(str))) == 1,
    "select select union": lambda r: r.members(0) + r.members(1),
    "select filter count": lambda r: len(r.with_trait()),
    "select filter list_subtraction": lambda r: r.with_trait(),
    f"select project {SUM}": lambda r: r.total(r.each(r.members(), int)),
    f"select project {WHERE}max": lambda r: r.best(r.members()),
    f"select project {WHERE}min": lambda r: r.best(r.members()),
    f"select project {WHERE}compared_to": lambda r: r.past_limit(),
    f"select project {WHERE}given_value": lambda r: r.with_label(),
    f"select project {WHERE}max_date": lambda r: r.best(r.members(), DATE),
    "select project minimum_date": lambda r: r.extreme(r.each(r.members(), DATE)),
    f"select maximum_number minimum_number {MINUS}": lambda r: spread(r.series()),
    f"select maximum_number kth_highest {MINUS}": lambda r: gap(max(r.series()), r.ranked(r.series())),
    f"select project {WHERE}compared_to count": lambda r: len(r.past_limit()),
    f"select project {WHERE}in_range count": lambda r: len(r.in_range()),
    f"select project {WHERE}given_value count": lambda r: len(r.with_label()),
    f"select project {WHERE}max project": lambda r: r.one(r.best(r.members()), str),
    "select select arg_maximum_number project": lambda r: r.one(r.best(r.named), DATE),
    f"select filter project {SUM}": lambda r: r.total(r.each(r.with_trait(), int)),
    f"select filter project {WHERE}max": lambda r: r.best(r.with_trait()),
    f"select count select count {MINUS}": lambda r: gap(len(r.members(0)), len(r.members(1))),
    f"select {SUM} select {SUM} arg_maximum_number": lambda r: r.winner(
        r.named, [r.total(r.series(i)) for i in (0, 1)]
    ),
    f"select {SUM} select {SUM} {MINUS}": lambda r: gap(r.total(r.series(0)), r.total(r.series(1))),
    f"select maximum_number select maximum_number {MINUS}": lambda r: gap(*(r.extreme(r.series(i)) for i in (0, 1))),
    f"select project maximum_number minimum_number {MINUS}": lambda r: spread(r.each(r.members(), int)),
    f"select project {WHERE}given_value project arithmetic_mean_single": lambda r: r.total(r.each(r.with_label(), int)),
}


def filled_fields(row):
    (answer,) = row["answers_objects"]
    texts = {
        "number": answer["number"],
        "date": " ".join(answer["date"][field] for field in ("day", "month", "year")).strip(),
        "spans": ", ".join(answer["spans"]),
    }
    return {field: text for field, text in texts.items() if text}


def answer_text(row):
    (text,) = filled_fields(row).values()
    return text


def inputs(rows):
    return {(row["question_text"], row["context_text"]) for row in rows}


@pytest.fixture(scope="module")
def rows():
    return list(generate(ROWS_PER_CHAIN * len(CHAINS)))


@pytest.fixture(scope="module")
def by_chain(rows):
    groups = collections.defaultdict(list)
    for row in rows:
        groups[tuple(row["program_modules"])].append(row)
    return groups


@pytest.mark.parametrize("chain", CHAINS, ids="-".join)
def test_answers_follow_from_the_text_despite_distractors(by_chain, chain):
    assert len(by_chain[chain]) == ROWS_PER_CHAIN
    for row in by_chain[chain]:
        reader = Reader(row)
        assert reader.text(SOLVERS[" ".join(chain)](reader)) == answer_text(row), row
        assert reader.unread, row


def test_no_chain_is_solved_by_one_fixed_answer(by_chain):
    for chain, group in by_chain.items():
        ((_, count),) = collections.Counter(map(answer_text, group)).most_common(1)
        assert count < 0.85 * len(group), chain


def test_chains_are_distinct_and_short():
    assert 36 <= len(set(CHAINS)) == len(CHAINS) <= 48
    assert {len(chain) for chain in CHAINS} == {2, 3, 4, 5}


def test_schema(rows):
    assert json.loads(json.dumps(rows)) == rows
    for index, row in enumerate(rows):
        assert set(row) == {"id", "question_text", "context_text", "program_modules", "answers_objects"}
        assert row["id"] == f"generated-train-{index}"
        assert row["program_modules"] == list(CHAINS[index % len(CHAINS)])
        assert re.fullmatch(r"[A-Z][A-Za-z0-9 ,']+\?", row["question_text"])
        assert re.fullmatch(r"[A-Za-z0-9 ]+", row["context_text"].replace(" -> ", " "))
        assert filled_fields(row).keys() == {"number"} or not answer_text(row).isdigit()
    assert {tuple(filled_fields(row)) for row in rows} == {("number",), ("date",), ("spans",)}


def test_contexts_are_short(rows, by_chain):
    def share(group, low, high):
        return statistics.mean(low <= len(row["context_text"]) <= high for row in group)

    assert share(rows, 0, 599) == 1
    assert share(rows, 100, 300) > 0.8
    assert sum(share(group, 0, 159) > 0.75 for group in by_chain.values()) >= 10


def test_inputs_do_not_repeat_within_or_across_splits_and_seeds(rows):
    others = [*generate(500, split="validation"), *generate(500, seed=1)]
    assert len(inputs(rows + others)) == len(rows) + len(others)
    assert others[0]["id"] == "generated-validation-0"


def test_a_longer_run_extends_a_shorter_one(rows):
    assert list(generate(60)) == rows[:60]
    assert list(itertools.islice(generate(10**15), 60)) == rows[:60]
    assert list(generate(0)) == []


def test_rows_are_the_same_in_another_process(rows):
    code = "import json; from coat_jax.data.generator import generate; print(json.dumps(list(generate(200))))"
    environment = {**os.environ, "PYTHONHASHSEED": "123", "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, check=True)
    assert json.loads(result.stdout) == rows[:200]


def test_rows_change_only_with_the_version(rows):
    digest = hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]
    assert (VERSION, digest) == (1, "38d719c1d76d38a4"), "Caches would go stale: raise VERSION, then record both here."


def test_chosen_chains_are_taken_in_turn():
    chains = [CHAINS[-1], CHAINS[0]]
    assert [tuple(row["program_modules"]) for row in generate(5, chains=chains)] == [*chains, *chains, chains[0]]


@pytest.mark.parametrize(
    ("count", "chains", "message"),
    [(-1, CHAINS, "-1 rows"), (1, [], "No reasoning chains"), (1, [("select", "guess")], "guess")],
)
def test_mistakes_are_refused_before_the_first_row(count, chains, message):
    with pytest.raises(CoatError, match=message):
        generate(count, chains=chains)


@pytest.mark.parametrize(
    "step",
    [Step("maximum_number", 1), Step("count", "member"), Step("count", 1, 1), Step("are_items_same", 1, "limit")],
)
def test_ill_typed_programs_are_refused(step):
    with pytest.raises(TypeError, match="step 2 of broken"):
        Program("broken", Step("select", "member", "place"), step)


@pytest.mark.parametrize(
    ("primitive", "arguments"),
    [
        ("filter_a_where_b_is_max", (("Ann", "Bob"), (7, 7))),
        ("filter_a_where_b_is_in_range", (("Ann", "Bob"), (3, 5), 3, 9)),
        ("filter", ({"Ann": (True,), "Bob": (True,)}, ("Ann", "Bob"))),
        ("arg_bool", ("Ann", True, "Bob", True)),
        ("arithmetic_mean_single", ((1, 2),)),
    ],
)
def test_ambiguous_or_idle_steps_are_refused(primitive, arguments):
    with pytest.raises(UnfitFacts):
        PRIMITIVES[primitive].function(*arguments)
