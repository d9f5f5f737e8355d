"""A command replaces only its own work."""

from pathlib import Path

import filelock
import pytest
import support

COMMANDS = {
    "predict": "predict Who? --model model --max-target-tokens 8 --out out.jsonl",
    "construct": "construct qa.jsonl --strategy info --limit 2 --out out.jsonl",
    "generate": "data generate -n 2 --out out.jsonl",
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, tiny_dir, qa_file):
    monkeypatch.chdir(tmp_path)
    Path("model").symlink_to(tiny_dir)
    Path("qa.jsonl").symlink_to(qa_file)


@pytest.mark.parametrize("theirs", [b"my notes", b'{"id": 1, "input": "a"}\n', b"\xff\xfe\x00"])
@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_another_file_is_replaced_only_on_request(coat, command, theirs):
    Path("out.jsonl").write_bytes(theirs)
    status, _, err = coat(*command.split())
    assert status == 2
    assert "--overwrite" in err
    assert Path("out.jsonl").read_bytes() == theirs


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_its_own_work_is_replaced(coat, command):
    Path("out.jsonl").write_text("my notes")
    assert coat(*command.split(), "--overwrite")[0] == 0
    first = Path("out.jsonl").read_bytes()
    assert coat(*command.split())[0] == 0
    assert Path("out.jsonl").read_bytes() == first
    assert sorted(path.name for path in Path().iterdir()) == ["model", "out.jsonl", "qa.jsonl"]


def test_predictions_that_a_user_has_added_to_are_theirs(coat):
    coat(*COMMANDS["predict"].split())
    support.write_jsonl(Path("out.jsonl"), [row | {"checked": True} for row in support.read_jsonl("out.jsonl")])
    assert coat(*COMMANDS["predict"].split())[0] == 2


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_two_at_once_don_t_mix_their_lines(coat, command):
    with filelock.FileLock(".out.jsonl.lock"):
        assert "Another process" in coat(*command.split())[2]
    assert not Path("out.jsonl").exists()


@pytest.mark.parametrize(
    ("command", "file"),
    [
        (f"compare {support.ROOT}/tests/stored/v2/evaluation --out report.html", "report.html"),
        (f"compare {support.ROOT}/tests/stored/v2/evaluation --out report.html", "report.tables.csv"),
        ("data inspect qa.jsonl --out .", "inspection.json"),
        ("data inspect qa.jsonl --out .", "inspection.png"),
        ("selftest --out mine.json", "mine.json"),
    ],
)
def test_reports_replace_no_other_file(coat, command, file):
    Path(file).write_text("{}")
    assert "--overwrite" in coat(*command.split())[2]
    assert Path(file).read_text() == "{}"
