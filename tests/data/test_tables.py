"""Tables as spreadsheets and pandas save them, and rows from a pipe."""

import datetime
import gzip
import io
import json
import os
import threading
import zipfile

import pytest
from data_files import examples_in, exported, warnings_in, workbook, written

from coat_jax.data.example import Example
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.sources import open_source, read_inputs

ROWS = [{"question": "Who, then?", "answer": "Zoë"}, {"question": "How many?", "answer": "3"}]
EXPECTED = [Example("1", "Who, then?", ("Zoë",), ("who,",)), Example("2", "How many?", ("3",), ("how",))]
CELLS = [["question", "answer"], ["Who, then?", "Zoë"], ["How many?", 3]]
TABS = 'question\tanswer\r\n"Who, then?"\tZoë\r\nHow many?\t3\r\n'
COMMAS = TABS.replace("\t", ",")
FORMS = {
    "tabs.txt": TABS.encode(),
    "unicode_text.txt": TABS.encode("utf-16"),
    "titled.txt": f"Our quiz\t\r\n\t\r\n{TABS}".encode(),
    "commas.txt": COMMAS.encode(),
    "packed.txt.gz": gzip.compress(TABS.encode()),
    "lines.txt": "\n".join(map(json.dumps, ROWS)).encode(),
    "array.json": json.dumps(ROWS, indent=1).encode(),
    "plain.parquet": exported(ROWS, {}),
    "plain.xlsx": workbook({"Quiz": CELLS}),
    "titled.xlsx": workbook({"Quiz": [["Our quiz"], [], *([None, *row] for row in CELLS)]}, merged=["A1:C1"]),
    "pandas_columns.json": json.dumps(
        {name: {i: row[name] for i, row in enumerate(ROWS)} for name in ROWS[0]}
    ).encode(),
    "pandas_index.json": json.dumps(dict(enumerate(ROWS))).encode(),
    "pandas_split.json": json.dumps({"columns": CELLS[0], "index": [0, 1], "data": CELLS[1:]}).encode(),
    "pandas_table.json": json.dumps({"schema": {"fields": []}, "data": ROWS}).encode(),
}


@pytest.fixture
def pipe_in(monkeypatch):
    return lambda content: monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_examples_and_inputs(tmp_path, caplog, name):
    assert examples_in(tmp_path / name, FORMS[name]) == EXPECTED
    assert [one.input for one in read_inputs([str(tmp_path / name)])] == [one.input for one in EXPECTED]
    assert warnings_in(caplog) == []


@pytest.mark.parametrize("name", FORMS)
def test_every_form_can_come_from_standard_input(pipe_in, name):
    pipe_in(FORMS[name])
    assert list(open_source("-").examples("train")) == EXPECTED
    assert [one.input for one in read_inputs(["-"])] == [one.input for one in EXPECTED]


def test_standard_input_may_be_the_validation_file(tmp_path, pipe_in):
    pipe_in(TABS.encode())
    source = open_source(written(tmp_path / "a.csv", COMMAS), options=DataOptions(validation_file="-"))
    assert list(source.examples("validation")) == EXPECTED


def test_other_standard_input_has_another_key(pipe_in):
    pipe_in(TABS.encode())
    first = open_source("-").fingerprint("train")
    pipe_in(TABS.replace("3", "4").encode())
    assert open_source("-").fingerprint("train") != first


@pytest.mark.parametrize(("content", "message"), [(b"", "<stdin> has no rows"), (b'{"a": 1\n', "<stdin>, line 1: ")])
def test_a_message_names_standard_input(pipe_in, content, message):
    pipe_in(content)
    with pytest.raises(CoatError, match=message):
        list(open_source("-").examples("train"))


def test_a_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=written, args=(pipe, COMMAS), daemon=True).start()
    assert list(open_source(pipe).examples("train")) == EXPECTED


def test_a_command_reads_standard_input(coat, pipe_in):
    pipe_in(b"text,label\n" + b"".join(b"Card %d is lost,cards\n" % i for i in range(5)))
    assert "5 examples" in "".join(coat("data", "inspect", "-")[1:])


def test_plain_lines_stay_inputs(tmp_path, pipe_in):
    texts = ["Well, question, then", '"Quoted" start', "[1] A note", "answer"]
    pipe_in("\n".join(texts).encode())
    assert [one.input for one in read_inputs(["-", str(written(tmp_path / "a.txt", "\n".join(texts)))])] == texts * 2


def test_lines_of_an_unknown_table_are_refused(tmp_path):
    with pytest.raises(CoatError, match="a table without a header"):
        read_inputs([str(written(tmp_path / "a.txt", "frage\tthema\nWer?\tLeute\n"))])


def test_a_question_may_end_like_a_file_s_name(tmp_path):
    assert read_inputs(["Who wrote notes.txt"]) == [Example("1", "Who wrote notes.txt")]
    for name in ("notes.txt", str(tmp_path / "my notes.txt")):
        with pytest.raises(CoatError, match="There is no file"):
            read_inputs([name])


def test_a_workbook_s_values_are_text_as_they_were_typed(tmp_path):
    values = [7, 1.5, 0.1 + 0.2, "007", True, datetime.date(2020, 1, 31), "two\nlines"]
    content = workbook({"Quiz": [["question", "answer"], *(["What?", value] for value in values)]})
    targets = [one.targets[0] for one in examples_in(tmp_path / "a.xlsx", content)]
    assert targets == ["7", "1.5", "0.3", "007", "true", "2020-01-31", "two\nlines"]


def test_a_passage_that_is_merged_over_its_questions_belongs_to_each(tmp_path):
    rows = [["context", "question", "answer"], ["Eva met Tom.", "Who?", "Eva"], [None, "Whom?", "Tom"]]
    examples = examples_in(tmp_path / "a.xlsx", workbook({"Quiz": rows}, merged=["A2:A3"]))
    assert [one.context for one in examples] == ["Eva met Tom."] * 2


def test_the_sheet_with_the_fields_is_read_and_the_others_are_named(tmp_path, caplog):
    content = workbook({"Notes": [["By Eva"]], "Old": CELLS[:2], "Quiz": CELLS, "Empty": []}, hidden=["Old"])
    assert examples_in(tmp_path / "a.xlsx", content) == EXPECTED
    assert "only the sheet 'Quiz' is read, and not 'Notes'." in caplog.text


def test_a_task_file_names_a_sheet(tmp_path):
    written(tmp_path / "a.xlsx", workbook({"Test": CELLS[:2], "Train": CELLS}))
    task = "name: quiz\nsplits: {train: {file: a.xlsx, sheet: Train}}\n"
    assert examples_in(tmp_path / "task.yaml", task) == EXPECTED
    with pytest.raises(CoatError, match="no sheet 'Trian', only Test, Train"):
        examples_in(tmp_path / "task.yaml", task.replace("Train", "Trian"))


@pytest.mark.parametrize("value", [None, "#N/A", "=1+1"])
def test_a_cell_without_a_value_is_named_by_its_sheet_and_row(tmp_path, value):
    with pytest.raises(CoatError, match=r"sheet Quiz, row 5: the target .* is empty"):
        examples_in(tmp_path / "a.xlsx", workbook({"Quiz": [[], *CELLS, ["Why?", value]]}))


@pytest.mark.parametrize(
    "printed",
    [
        "['Eva' 'She']",
        "['Eva', 'She']",
        '["Eva\'s" "Tom\'s"]',
        "[0 1]",
        "('Eva', 'She')",
        "[np.str_('Eva')]",
        "{'text': array(['Eva'], dtype=object)}",
        "[{'text': 'Eva'}]",
        '{"text": ["Eva"]}',
    ],
)
def test_a_printed_list_is_warned_of(tmp_path, caplog, printed):
    examples_in(tmp_path / "a.tsv", f"question\tanswers\nWho?\tEva\nWho?\t{printed}\n")
    (warning,) = warnings_in(caplog)
    assert "line 3: the target ('answers') is a list or an object printed as text" in warning
    assert "JSONL" in warning


def test_brackets_alone_aren_t_a_printed_list(tmp_path, caplog):
    examples_in(tmp_path / "a.csv", "question,answer\nWho?,[SPAM]\n[1] Who? [2],(none)\n")
    examples_in(tmp_path / "a.jsonl", json.dumps({"question": "Sort 2 and 1", "answer": "[1, 2]"}))
    assert warnings_in(caplog) == []


def test_a_printed_chat_is_refused_as_that(tmp_path):
    with pytest.raises(CoatError, match=r"'messages' is a list or an object printed as text.*JSONL"):
        examples_in(tmp_path / "a.csv", "messages\n\"[{'role': 'user'}\n {'role': 'assistant', 'content': 'Eva'}]\"\n")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("question,answer,note\nWho?,Eva,\nWho, then?,Tom,\n", "line 3: the row has more cells"),
        ("question,answer,note\nWho, then?,Tom,\nWho?,Eva,\n", "line 2: the row has more cells"),
        ('question,answer\nWho?,Eva\n"Emma is by whom?,Austen\nWhy?,Fun\nIs it 9",no\n', "line 3: a quotation mark"),
        ('question;answer\nWho?;"Eva\nHow long?;9"\n', "line 2: a quotation mark joins"),
        ("| question | answer |\n|---|---|\n| Who? | Eva |\n", "line 2: this is a line drawn across"),
        ("question | answer\n:- | :-:\nWho? | Eva\n", "line 2: this is a line drawn across"),
        (" question | answer\n----------+-------\n Who? | Eva\n", "line 2: this is a line drawn across"),
        ("question,answer\n--------,------\nWho?,Eva\n", "line 2: this is a line drawn across"),
    ],
)
def test_a_table_that_would_be_misread_is_refused_by_its_line(tmp_path, table, message):
    with pytest.raises(CoatError, match=message):
        examples_in(tmp_path / "a.csv", table)


@pytest.mark.parametrize(
    ("table", "doubt"),
    [
        ("question,answer\nWho?,Eva\nWhy?,Fun,\n", "line 3: there are more cells than in the header"),
        ('question,answer\n"Emma, by whom?,Austen\nWhy?,Fun\nIs it 9",no\n', "line 2: a quotation mark joins"),
    ],
)
def test_a_table_that_may_be_misread_is_warned_of_by_its_line(tmp_path, caplog, table, doubt):
    examples_in(tmp_path / "a.csv", table)
    assert doubt in caplog.text


@pytest.mark.parametrize("text", ["Dear Sir,\nmy card is lost", "Well, hello\nthere", "I paid 1,000\nfor it"])
def test_prose_over_several_lines_is_one_cell(tmp_path, caplog, text):
    assert [one.input for one in examples_in(tmp_path / "a.csv", f'text,label\n"{text}",cards\n')] == [text]
    assert warnings_in(caplog) == []


def test_a_few_turkish_words_tell_their_code_page(tmp_path):
    table = "question,answer\nKim geldi?,Ayşe\nNerede çalışıyor?,Iğdır çarşısında\n"
    assert examples_in(tmp_path / "a.csv", table.encode("cp1254"))[0].targets == ("Ayşe",)


@pytest.mark.parametrize("delimiter", [";", ",", "\t"])
def test_a_table_without_a_header_is_told_so(tmp_path, delimiter):
    rows = [["neutral", '"The mill stays , the board said , until spring ."'], ["negative", "Sales fell by a fifth ."]]
    with pytest.raises(CoatError, match=r"no header.*Add a first row that names the columns"):
        examples_in(tmp_path / "a.csv", "\n".join(map(delimiter.join, rows)).replace('"', '"' * (delimiter == ",")))
    with pytest.raises(CoatError, match="no header"):
        examples_in(tmp_path / "a.xlsx", workbook({"Sheet": rows}))


def test_latin_1_with_a_line_that_is_utf_8_by_chance_is_read(tmp_path):
    texts = ["You have won a £900 prize", "Tones cost £3 a week or more", "Your CAFÉ£ voucher is waiting"]
    content = ("text,label" + "".join(f"\n{text},spam" for text in texts)).encode("latin-1")
    assert content.splitlines()[-1].decode()
    assert [one.input for one in examples_in(tmp_path / "a.csv", content)] == texts


def with_parts(content, parts):
    """The workbook with these of its files in place of its own."""
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out := io.BytesIO(), "w", 8) as new:
        for name in {*old.namelist(), *parts}:
            new.writestr(name, parts.get(name) or old.read(name))
    return out.getvalue()


@pytest.mark.parametrize(
    "rows",
    [
        '<row r="1"><c r="A1"><v>1</v></c></row><row r="1048576"><c r="CQ1048576"><v>1</v></c></row>',
        '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>',
        '<row><c t="s"><v>0</v></c></row>' * 100_000,
    ],
    ids=["a far cell", "only a far cell", "a long shared text"],
)
def test_a_small_workbook_that_asks_for_gigabytes_is_refused(tmp_path, rows):
    parts = {"xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>"}
    parts["xl/sharedStrings.xml"] = f"<sst><si><t>{'a' * 32_000}</t></si></sst>"
    with pytest.raises(CoatError, match="for a file of its size"):
        examples_in(tmp_path / "a.xlsx", with_parts(workbook({"Sheet": CELLS}), parts))
