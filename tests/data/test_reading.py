import codecs
import contextlib
import csv
import datetime
import gzip
import io
import json
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest
import support
import yaml
from hypothesis import given
from hypothesis import strategies as st

from coat_jax.data.example import Example
from coat_jax.data.holdout import ConceptHoldout, PassageHoldout
from coat_jax.data.readers.rows import read_records
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.sources import open_source

ROWS = [
    {"id": "007", "question": 'Who said "žluť"?', "context": "One, two;\nthree", "answer": "NA"},
    {"id": "8", "question": "WHO else?", "context": "null", "answer": "1.50"},
]
EXPECTED = [
    Example("007", 'Who said "žluť"? Context: One, two;\nthree', ("NA",), ("who",), "One, two;\nthree"),
    Example("8", "WHO else? Context: null", ("1.50",), ("who",), "null"),
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([list(rows[0]), *([row[name] for name in rows[0]] for row in rows)])
    return text.getvalue()


def parquet(rows):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows) if isinstance(rows, list) else rows, content)
    return content.getvalue()


def squad(rows):
    paragraphs = [
        {
            "context": r["context"],
            "qas": [{"id": r["id"], "question": r["question"], "answers": [{"text": r["answer"], "answer_start": 0}]}],
        }
        for r in rows
    ]
    return {"version": "1.1", "data": [{"title": "T", "paragraphs": paragraphs}]}


def read(folder, name, content, **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(open_source(folder / name, options=DataOptions(**options)).examples("train"))


FORMS = {
    "plain.jsonl": JSONL,
    "number.jsonl": JSONL.replace('"1.50"', "1.50").replace('"8"', "8"),
    "blank_lines.jsonl": "\n" + JSONL.replace("\n", "\r\n\r\n"),
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "lines.json": JSONL,
    "array.json": json.dumps(ROWS, indent=2),
    "squad.json": json.dumps(squad(ROWS)),
    "wrapped_squad.json": json.dumps(squad(ROWS)).replace('"data": ', '"data":\n'),
    "indented_squad.json": json.dumps(squad(ROWS), indent=1),
    "export.jsonl": "\n".join(
        json.dumps(
            {k: r[k] for k in ("id", "question", "context")} | {"answers": {"text": [r["answer"]], "answer_start": [0]}}
        )
        for r in ROWS
    ),
    "plain.csv": table(ROWS),
    "separate_accents.csv": unicodedata.normalize("NFD", table(ROWS)),
    "mark.csv": table(ROWS).encode("utf-8-sig"),
    "semicolons.CSV": table(ROWS, ";"),
    "titled.csv": "Our questions,,,\r\n,,,\r\n" + table(ROWS).replace("question", " Question ") + ",,,\r\n",
    "utf16.tsv": table(ROWS, "\t").encode("utf-16"),
    "unmarked_utf16.csv": table(ROWS).encode("utf-16-be"),
    "plain.parquet": parquet(ROWS),
    "export.parquet": parquet([row | {"answer": {"text": [row["answer"]], "answer_start": [0]}} for row in ROWS]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_examples(tmp_path, name):
    assert read(tmp_path, name, FORMS[name]) == EXPECTED


@pytest.mark.parametrize(("name", "pack"), [("a.csv", bytes), ("a.csv.gz", gzip.compress)])
def test_a_named_code_page_gives_the_same_examples(tmp_path, name, pack):
    assert read(tmp_path, name, pack(table(ROWS, ";").encode("windows-1250")), encoding="windows-1250") == EXPECTED


SENTENCES = {
    "Příliš žluťoučký kůň úpěl ďábelské ódy.": "windows-1250",
    "Kdo tě včera přivedl?": "windows-1250",
    "Zażółć gęślą jaźń.": "windows-1250",
    "Árvíztűrő tükörfúrógép, és őszi eső.": "windows-1250",
    "Où est la fenêtre? À côté, très près.": "windows-1252",
    "¿Quién es el niño? ¡Mañana!": "windows-1252",
    "Blåbærsyltetøj på brød.": "windows-1252",
    "Größe „Übermut“ – 5 €, 20 °C, 3 µm, café.": "windows-1252",
    "Bjørn": "windows-1252",
    "řeka": "windows-1250",
    "Съешь ещё этих мягких булок": "windows-1251",
    "Pijamalı hasta yağız şoföre çabucak güvendi": "windows-1254",
    "今日は天気がいいので、公園を散歩しました。": "cp932",
}


def one_row(text):
    return table([{"input": text, "target": "b", "concept": "c"}])


@pytest.mark.parametrize(("text", "encoding"), SENTENCES.items())
def test_a_code_page_is_told_from_the_words_and_named(tmp_path, caplog, text, encoding):
    assert read(tmp_path, "a.csv", one_row(text).encode(encoding))[0].input == text
    assert f"is read as {codecs.lookup(encoding).name}" in caplog.text
    assert read(tmp_path, "a.csv", one_row(text).encode(encoding), encoding=encoding)[0].input == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Größe für Bären", "mac-roman"),
        ("Größe für Bären", "cp850"),
        ("いろはにほへと ちりぬるを", "shift-jis"),
    ],
)
def test_a_wrong_guess_is_warned_of_and_mended_by_a_name(tmp_path, caplog, text, encoding):
    read(tmp_path, "a.csv", one_row(text).encode(encoding))
    assert "Is that wrong? Save the file as UTF-8, or name its encoding with --encoding" in caplog.text
    assert read(tmp_path, "a.csv", one_row(text).encode(encoding), encoding=encoding)[0].input == text


def test_a_named_encoding_is_obeyed_even_where_the_bytes_are_valid_utf_8(tmp_path):
    assert read(tmp_path, "a.csv", one_row("Ã©").encode("cp1252"), encoding="cp1252")[0].input == "Ã©"


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("text", ["é", "ID3 é", "OTTO Müller", "MZ é", "+AGE- ~{<:~}", "上上Ø ગુજરાતી 😀"])
def test_short_unicode_is_read_whatever_it_resembles(tmp_path, text, encoding, named):
    assert (
        read(tmp_path, "a.csv", one_row(text).encode(encoding), encoding=encoding if named else None)[0].input == text
    )


@pytest.mark.parametrize("text", ["ID3 très près", "OTTO Müller", "MZ très près", "PAR1 très près"])
def test_a_row_isn_t_taken_for_the_signature_of_a_binary_format(tmp_path, text):
    assert read(tmp_path, "a.csv", one_row(text).encode("cp1252"))[0].input == text


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252"])
@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.csv.gz"])
def test_the_first_accent_may_come_after_megabytes(tmp_path, name, encoding):
    text = "Où est la fenêtre? À côté, très près."
    rows = [{"input": one, "target": "b", "concept": "c"} for one in [*["a " * 5000] * 300, text]]
    content = (table(rows) if "csv" in name else json.dumps(rows, ensure_ascii=False)).encode(encoding)
    assert read(tmp_path, name, gzip.compress(content) if "gz" in name else content)[-1].input == text


def test_a_file_may_end_in_its_only_accent(tmp_path):
    assert read(tmp_path, "a.csv", "input,concept,target\na,c,café".encode("cp1252"))[0].targets == ("café",)


def test_parquet_s_numbers_and_dates_are_the_text_that_a_table_would_hold(tmp_path):
    columns = {"input": [datetime.date(2020, 1, 31)], "target": pyarrow.array([0.1], pyarrow.float32()), "concept": [3]}
    content = parquet(pyarrow.table(columns | {"image": [b"\xff\xd8"]}))
    assert read(tmp_path, "a.parquet", content) == [Example("1", "2020-01-31", ("0.1",), ("3",))]


def test_quotation_marks_in_a_plain_tsv_are_text(tmp_path):
    examples = read(tmp_path, "a.tsv", 'input\ttarget\tconcept\n"Yes" he said\ta\tc\n"Open\tb\tc\n')
    assert [example.input for example in examples] == ['"Yes" he said', '"Open']
    examples = read(tmp_path, "b.tsv", 'input\ttarget\tconcept\n"Open\ta\tc\nplain\tb\tc\n12"\tc\tc\n')
    assert [example.input for example in examples] == ['"Open', "plain", '12"']


def test_a_row_that_holds_a_field_s_name_isn_t_taken_for_the_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("frage,antwort\nWhat is a prompt?,text\nAnd this?,a test\n")
    assert [row.fields["antwort"] for row in read_records(path, wanted=["text", "label"])] == ["text", "a test"]


def test_parquet_s_times_beyond_python_s(tmp_path):
    columns = {"input": pyarrow.array([1], pyarrow.timestamp("ns")), "target": pyarrow.array([3_000_000], "date32")}
    (example,) = read(tmp_path, "a.parquet", parquet(pyarrow.table(columns | {"concept": ["c"]})))
    assert (example.input, example.targets) == ("1970-01-01 00:00:00.000000001", ("10183-09-21",))


def test_an_encoding_that_doesn_t_suit_the_file_is_refused(tmp_path):
    assert read(tmp_path, "a.csv", table(ROWS).encode("utf-16-be"), encoding="utf-16-be") == EXPECTED
    with pytest.raises(CoatError, match="this isn't utf-32 text"):
        read(tmp_path, "b.csv", one_row("a"), encoding="utf-32")


cell = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff"), min_size=1).map(
    lambda text: unicodedata.normalize("NFC", f"x{text}x")
)


@given(st.lists(st.fixed_dictionaries({"input": cell, "target": cell, "concept": cell}), min_size=1, max_size=4))
def test_any_text_survives_every_format(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("rows")
    expected = [Example(str(i), row["input"], (row["target"],), (row["concept"],)) for i, row in enumerate(rows, 1)]
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    forms = {"a.jsonl": lines, "a.csv": table(rows), "a.tsv": table(rows, "\t"), "a.parquet": parquet(rows)}
    forms |= {"a.json": json.dumps(rows, indent=1), "b.csv.gz": gzip.compress(table(rows, ";").encode("utf-16"))}
    for name, content in forms.items():
        assert read(folder, name, content) == expected


@given(st.sampled_from(list(FORMS)), st.data())
def test_a_damaged_file_gives_rows_or_a_message_that_names_it(tmp_path_factory, name, data):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    start, noise = data.draw(st.integers(0, len(content))), data.draw(st.binary(max_size=3))
    end = data.draw(st.sampled_from([start, start + 1, len(content)]))
    try:
        outcome = read(tmp_path_factory.mktemp("rows"), name, content[:start] + noise + content[end:])
    except CoatError as error:
        outcome = str(error)
    assert name in outcome if isinstance(outcome, str) else all(one.input and one.targets for one in outcome)


GOOD = '{"input": "a", "target": "b", "concept": "c"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.jsonl",
            GOOD.replace("input", "source"),
            r"a.jsonl, line 1: there is no input field .* source, target, concept.*--input-field",
        ),
        ("a.jsonl", GOOD + GOOD.replace("target", "targett"), r"line 2: .*Did you mean 'targett'"),
        ("a.jsonl", GOOD.replace("concept", "topic"), r"no concept field.*first-word"),
        ("a.jsonl", GOOD + GOOD.replace('"b"', '" "'), r"line 2: the target .* is empty"),
        ("a.jsonl", GOOD.replace('"b"', "NaN"), r"line 1: the target .* is empty"),
        ("a.jsonl", GOOD.replace('"b"', '{"text": []}'), r"line 1: the target .* is empty"),
        ("a.jsonl", GOOD.replace('"a"', '["a"]'), r"'input' must be text"),
        ("a.jsonl", GOOD.replace('"a"', '"\\ud83d"'), r"line 1: .*surrogate"),
        ("a.jsonl", GOOD + GOOD[:20], r"line 2: this isn't valid JSON"),
        ("a.jsonl", GOOD.replace("concept", "input"), r"'input' appears twice"),
        ("a.jsonl", GOOD + GOOD.replace("{", '{"context": "d", '), r"line 2: this row has 'context'"),
        ("a.jsonl", GOOD.replace("{", '{"question": "d", '), r"both 'input' and 'question' could be the input"),
        ("a.jsonl", "\n", r"has no rows"),
        ("a.jsonl.gz", gzip.compress(GOOD.encode() * 50)[:-12], r"can't be read to its end"),
        ("a.csv", "input,target,concept\na,b,c\na, b, c, d\n", r"line 3: the row has 4 cells"),
        ("a.csv", 'input,target,concept\n"a,b,c\nd,e,f\n', r"line 2: a quoted cell is broken"),
        ("a.csv", "input,target,concept,\na, b,c,d\n", r"line 2: the row has 4 cells"),
        ("a.csv", "input,target,Input\n", r"two columns are called 'input'"),
        ("a.parquet", parquet(ROWS)[:-20], r"a.parquet: this isn't valid Parquet"),
        ("a.parquet", parquet([{"input": "a", "target": float("nan"), "concept": 1}]), r"row 1: the target .* empty"),
        ("a.csv", one_row("a") + "a\0,b,c", r"line 3: there are NUL bytes"),
        (
            "a.csv",
            one_row("é").encode() + ("é" * 9000 + ",b,c\n").encode() * 300 + b"\xe9",
            r"line 303: this isn't utf-8",
        ),
        ("a.xlsx", "PK", r"a.xlsx can't be read as a workbook"),
        ("a.docx", "PK", r"can't be told from its name"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_faults_name_their_place(tmp_path, name, content, message):
    with pytest.raises(CoatError, match=message):
        read(tmp_path, name, content)


BEYOND_LIMITS = {
    "long.jsonl": (lambda: GOOD + GOOD.replace('"a"', f'"{"a" * 2**24}"'), "line 2: it is over the limit"),
    "long.json": (lambda: GOOD.replace('"a"', f'"{"a" * (2**24 + 1)}"'), "'input' is over the limit"),
    "long.csv": (lambda: 'input,target,concept\n"' + ("a" * 1023 + "\n") * 2**14 + 'a",b,c', "line 2: .*limit"),
    "deep.jsonl": (lambda: GOOD.replace('"b"', "[" * 101 + '"b"' + "]" * 101), "line 1: values are nested"),
    "deeper.jsonl": (lambda: GOOD.replace('"b"', "[" * 10**5), "line 1: values are nested"),
    "bomb.jsonl.gz": (lambda: gzip.compress(b"\n" * 2**27), "unpacks to"),
    "deep.yaml": (lambda: "name: " + "[" * 1000 + "]" * 1000, "values are nested"),
    "aliases.yaml": (
        lambda: "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 50}]\n" for i in range(9)),
        "aliases stand for too many",
    ),
}


@pytest.mark.parametrize("name", BEYOND_LIMITS)
def test_input_beyond_a_limit_is_refused(tmp_path, name):
    content, message = BEYOND_LIMITS[name]
    with pytest.raises(CoatError, match=message):
        read(tmp_path, name, content())


def test_empty_contexts_are_counted(tmp_path, caplog):
    read(tmp_path, "a.csv", "question,context,answer\nWho?,Ann.,Ann\nWho?,,Bob\nWhy?,,No\n")
    assert "line 3: the context is empty, in the first of 2 such rows" in caplog.text


def test_named_and_nested_fields_and_concept_lists(tmp_path):
    row = '{"Text": "a", "gold": {"all": ["b", "c"]}, "tags": ["x", "y"]}'
    examples = read(tmp_path, "a.jsonl", row, input_field="text", target_field="gold.all", concept="tags")
    assert examples == [Example("1", "a", ("b", "c"), ("x", "y"))]


def test_teabreac_s_schema(tmp_path):
    def row(context="a -> b", number="", date=("", "", ""), spans=()):
        answer = {"number": number, "date": dict(zip(("day", "month", "year"), date, strict=True)), "spans": spans}
        return {
            "question_text": "Q?",
            "context_text": context,
            "program_modules": ["select", "filter", "filter"],
            "answers_objects": [answer],
        }

    rows = [row(number="0"), row(date=("", "May", "1990")), row(spans=["x", "y"]), row("z" * 1000, number="1")]
    (tmp_path / "teabreac").mkdir()
    for split in ("train", "dev"):
        support.write_jsonl(tmp_path / "teabreac" / f"teabreac_v1.0_multihop_qa_{split}.jsonl", rows)
    source = open_source("teabreac", tmp_path)
    examples = list(source.examples("train"))
    assert [example.targets for example in examples] == [("0",), ("May 1990",), ("x, y",)]
    assert (examples[0].input, examples[0].concepts) == ("Q? Context: a. b", ("select filter filter",))
    assert len(list(source.examples("validation"))) == 4


def test_adversarial_qa_in_its_upstream_layout(tmp_path):
    (tmp_path / "adversarial_qa" / "combined").mkdir(parents=True)
    (tmp_path / "adversarial_qa" / "combined" / "train.json").write_text(json.dumps(squad(ROWS)))
    assert list(open_source("adversarial_qa", tmp_path).examples("train")) == EXPECTED


def test_real_files(data_dir):
    assert len(list(open_source("adversarial_qa", data_dir).examples("validation"))) == 347
    assert len(list(open_source(data_dir / "xquad" / "xquad.de.json").examples("train"))) == 1190


def test_a_task_file_finds_its_data_beside_it(tmp_path):
    (tmp_path / "rows.csv").write_text("no,1,kind\na,b,c\n")
    task = "name: mine\nsplits: {train: rows.csv}\nfields: {input: no, target: 1}\nconcept: kind\ninstruction: Do it.\n"
    assert read(tmp_path, "task.yaml", task) == [Example("1", "a", ("b",), ("c",))]


def test_accents_match_however_each_file_stores_them(tmp_path):
    (tmp_path / "rows.csv").write_text(unicodedata.normalize("NFD", "input,réponse,concept\na,é,c\n"), "utf-8")
    task = "name: mine\nsplits: {train: rows.csv}\nfields: {target: réponse}\ninstruction: Ve\u0301rifie.\n"
    assert read(tmp_path, "task.yaml", task)[0].targets == ("é",)
    assert open_source(tmp_path / "task.yaml").instruction == "Vérifie."


names = st.sampled_from(["no", "null", "007", "1.0", "on", "~"]) | st.text("abcžß:#'[", min_size=1, max_size=5)


@given(st.lists(names, min_size=3, max_size=3, unique=True), cell, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_a_task_file_s_names_and_texts_stay_as_written(tmp_path_factory, fields, instruction, encoding):
    folder = tmp_path_factory.mktemp("task")
    support.write_jsonl(folder / "rows.jsonl", [dict(zip(fields, "abc", strict=True))])
    task = {"name": "mine", "splits": {"train": "rows.jsonl"}, "instruction": instruction}
    task["fields"] = dict(zip(["input", "target", "id"], fields, strict=True))
    text = yaml.safe_dump(task | {"concept": "first-word"}).replace("\n", "\r\n")
    assert read(folder, "task.yaml", text.encode(encoding)) == [Example("c", "a", ("b",), ("a",))]
    assert open_source(folder / "task.yaml").instruction == instruction


keys = st.sampled_from(["name", "splits", "train", "file", "fields", "input", "concept", "generated", "encoding", "x"])
values = st.recursive(st.sampled_from(["a", "", "rows.csv", "-1"]), lambda v: st.lists(v) | st.dictionaries(keys, v))


@given(st.dictionaries(keys, values, max_size=2))
def test_any_task_file_gives_its_rows_or_one_message(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("task")
    (folder / "rows.csv").write_text(one_row("a"))
    with contextlib.suppress(CoatError):
        examples = read(folder, "task.yaml", yaml.safe_dump({"name": "a", "splits": {"train": "rows.csv"}} | changes))
        assert [example.targets for example in examples] == [("b",)]


def test_a_task_file_runs_no_code(tmp_path):
    with pytest.raises(CoatError, match="name: "):
        read(tmp_path, "task.yaml", f"name: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\nsplits: {{a: a.csv}}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("name: a\nsplits: {train: a.csv}\nconcpet: b", "concpet isn't a setting. Did you mean 'concept'"),
        ("name: a\nsplits: {train: {file: a.csv, tfds: b}}", "splits.train: give exactly one"),
        ("name: a\nname: b", "appears twice"),
        ("name: a\nversion: 2", "Upgrade"),
        ("- a", "isn't a task file"),
    ],
)
def test_faults_in_a_task_file(tmp_path, task, message):
    with pytest.raises(CoatError, match=message):
        read(tmp_path, "task.yaml", task)


def test_a_tenth_is_held_out_by_passage(tmp_path):
    rows = [row | {"context": f"passage {i // 4}"} for i, row in enumerate(support.qa_rows(200))]
    source = PassageHoldout(open_source(support.write_jsonl(tmp_path / "a.jsonl", rows)))
    train, validation = (list(source.examples(split)) for split in source.splits)
    assert (len(train), len(validation)) == (180, 20)
    assert not {one.context for one in train} & {one.context for one in validation}


def test_held_out_concepts_follow_the_seed_and_reach_no_split(qa_file):
    sources = [ConceptHoldout(PassageHoldout(open_source(qa_file)), 0.3, seed) for seed in range(6)]
    assert len({source.held_out for source in sources}) > 1
    seen = {one.concepts[0] for split in sources[0].splits for one in sources[0].examples(split)}
    assert len(seen) == 2
    assert seen | sources[0].held_out == {"who", "where", "how"}
