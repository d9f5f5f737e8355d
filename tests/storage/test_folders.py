"""Formats, journals, folders and the cache."""

import json

import pytest

from coat_jax.errors import CoatError
from coat_jax.storage.cache import cached
from coat_jax.storage.formats import Format, Journal
from coat_jax.storage.identity import Identity
from coat_jax.storage.outputs import Folder

THIRD = Format((lambda old: old | {"steps": old["epochs"] * 10}, lambda old: old | {"steps": [old["steps"]]}))


class Notes(Folder):
    holds, manifest, format = "notes", "notes.json", THIRD


@pytest.mark.parametrize(("version", "fields"), [(1, {"epochs": 2}), (2, {"steps": 20}), (3, {"steps": [20]})])
def test_a_manifest_is_migrated_from_its_own_version_on(tmp_path, version, fields):
    (tmp_path / "notes.json").write_text(json.dumps({"format_version": version, **fields}))
    manifest = Notes(tmp_path).read_manifest()
    assert manifest["steps"] == [20]
    assert manifest["format_version"] == 3


@pytest.mark.parametrize("version", [4, 0, "x", None])
def test_an_unknown_version_is_refused(version):
    with pytest.raises(CoatError, match="Upgrade coat_jax"):
        THIRD.migrated({"format_version": version}, "notes.json")


def test_any_text_survives_a_manifest_and_a_journal(tmp_path):
    row = {"text": "Ayşe\u2028 \udcff"}
    Notes(tmp_path).write_manifest(row)
    Journal(tmp_path / "log").append(row)
    assert Notes(tmp_path).read_manifest()["text"] == row["text"]
    assert Journal(tmp_path / "log").rows() == [row]


def test_a_journal_goes_on_after_its_last_whole_line(tmp_path):
    (tmp_path / "log").write_bytes(b'{"n": 1}\n{"n": 2}\n{"n"')
    journal = Journal(tmp_path / "log")
    assert journal.rows() == [{"n": 1}, {"n": 2}]
    assert journal.mend() == 2
    journal.append({"n": 3})
    assert journal.rows() == [{"n": 1}, {"n": 2}, {"n": 3}]


def test_a_damaged_line_is_named(tmp_path):
    (tmp_path / "log").write_bytes(b'{"n": 1}\n{"n"\n{"n": 3}\n')
    with pytest.raises(CoatError, match="line 2 is damaged"):
        Journal(tmp_path / "log").rows()


def test_a_folder_takes_one_writer_and_is_removed_if_it_stays_empty(tmp_path):
    with Notes(tmp_path / "new").locked("writing in"):
        second = Notes(tmp_path / "new").locked("writing in")
        with pytest.raises(CoatError, match="Another process is writing in"):
            second.__enter__()
    assert not (tmp_path / "new").exists()


def test_someone_else_s_folder_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(CoatError, match=r"other than notes, such as thesis\.tex"):
        Notes(tmp_path).locked("writing in").__enter__()
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("COAT_CACHE_DIR", str(tmp_path))
    identity = Identity("number", {"of": "things"}, lambda: "first")
    return lambda write: cached("numbers/{}.txt", identity, lambda path: int(path.read_text()), write)


def test_a_cache_entry_is_made_once_and_again_when_damaged(entry, tmp_path):
    assert entry(lambda path: path.write_text("1")) == 1
    assert entry(lambda path: path.write_text("2")) == 1
    next(tmp_path.rglob("*.txt")).write_text("")
    assert entry(lambda path: path.write_text("3")) == 3


def test_an_entry_that_failed_midway_isn_t_kept(entry):
    def fail(path):
        path.write_text("1")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        entry(fail)
    assert entry(lambda path: path.write_text("12")) == 12
