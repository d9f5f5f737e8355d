import dataclasses
import hashlib
import http.server
import io
import random
import threading
import zipfile

import evaluation_data
import pytest

from coat_jax.data import downloads
from coat_jax.data.downloads import Download, fetch
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import find_tasks
from coat_jax.evaluation.suites.files import Folders
from coat_jax.training.data import training_sources
from coat_jax.training.recipe import Recipe

CONTENT = random.Random(0).randbytes(2**20)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.files.get(self.path[1:])
        if content is None:
            return self.send_error(404)
        tag = hashlib.md5(content).hexdigest()
        resumes = server.resumes and "Range" in self.headers and self.headers.get("If-Range", tag) == tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        server.starts.append(start)
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(content) - start)
        self.send_header("ETag", tag)
        self.send_header("Content-Type", "text/html" if content.startswith(b"<html>") else "application/octet-stream")
        self.end_headers()
        self.wfile.write(content[start:][: server.cut_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.starts, running.cut_after, running.resumes = {"a.json": CONTENT}, [], None, True
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.mark.parametrize(("then", "start"), [("same", 3 * 2**17), ("changed", 0), ("cannot resume", 0)])
def test_a_cut_download_resumes_unless_the_file_has_changed(server, tmp_path, then, start):
    download, server.cut_after = Download(url=f"{server.url}/a.json", into="a"), 2**17
    with pytest.raises(CoatError, match="broke off"):
        fetch(download, tmp_path)
    assert not (tmp_path / "a").exists()
    server.cut_after, server.resumes = None, then != "cannot resume"
    expected = server.files["a.json"] = CONTENT[::-1] if then == "changed" else CONTENT
    progress = []
    (path,) = fetch(download, tmp_path, on_progress=lambda *state: progress.append(state))
    assert (path.read_bytes() == expected, server.starts[3:], progress[-1]) == (True, [start], (2**20, 2**20, ""))


def test_a_wrong_checksum_leaves_no_file(server, tmp_path):
    download = Download(url=f"{server.url}/a.json", into="a", sha256="0" * 64)
    with pytest.raises(CoatError, match="not the published 000"):
        fetch(download, tmp_path)
    assert not list(tmp_path.rglob("a.json"))
    right = dataclasses.replace(download, sha256=hashlib.sha256(CONTENT).hexdigest())
    assert fetch(right, tmp_path) == fetch(right, tmp_path) == [tmp_path / "a/a.json"]
    assert len(server.starts) == 2


@pytest.mark.parametrize(("content", "message"), [(b"<html>Sign in", "a web page"), (b"PK cut", "can't be unpacked")])
def test_what_isn_t_the_archive_is_refused_and_asked_for_again(server, tmp_path, content, message):
    download, server.files["a.zip"] = Download(url=f"{server.url}/a.zip", into="a", unpack={"*": "."}), content
    with pytest.raises(CoatError, match=message):
        fetch(download, tmp_path)
    server.files["a.zip"] = zipped({"b.jsonl": "1"})
    assert [path.read_text() for path in fetch(download, tmp_path)] == ["1"]


def test_an_archive_stays_in_its_folder_overwrites_nothing_and_has_a_limit(server, tmp_path, monkeypatch):
    server.files["a.zip"] = zipped({"../../up.jsonl": "1", "/root.jsonl": "2", "x/mine.jsonl": "3", "x/._y.jsonl": ""})
    download = Download(url=f"{server.url}/a.zip", into="a", unpack={"*.jsonl": "."})
    (tmp_path / "data/a").mkdir(parents=True)
    (tmp_path / "data/a/mine.jsonl").write_text("mine")
    assert fetch(download, tmp_path / "data") == fetch(download, tmp_path / "data")
    found = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*.jsonl")}
    assert (found, len(server.starts)) == (
        {"data/a/up.jsonl": "1", "data/a/root.jsonl": "2", "data/a/mine.jsonl": "mine"},
        1,
    )
    monkeypatch.setattr(downloads.limits, "UNPACKED_BYTES", 2)
    with pytest.raises(CoatError, match="over the limit"):
        fetch(download, tmp_path / "other")


def test_fetched_files_are_found_by_their_tasks_though_other_links_are_dead(server, coat, tmp_path):
    official = evaluation_data.write_super_glue(tmp_path / "official") / "super_glue"
    server.files["CB.zip"] = zipped({f"CB/{path.name}": path.read_bytes() for path in (official / "CB").iterdir()})
    command = ["data", "fetch", "super_glue", "--data-dir", tmp_path / "data", "--mirror", server.url, "--no-verify"]
    status, _, message = coat(*command)
    assert (status, "answered 404" in message, "8 more" in message) == (2, True, True)
    assert len(find_tasks(["cb"], Folders(tmp_path / "data"))[0].samples) == 6
    listing = " ".join(coat("data", "list", "--data-dir", tmp_path / "data")[1].split())
    assert ("super_glue found" in listing, "r4c not fetched" in listing) == (True, True)


def test_adversarial_qa_s_archive_is_checked(server, coat, tmp_path):
    server.files["aqa_v1.0.zip"] = zipped({"combined/train.json": b"{}"})
    status, _, message = coat("data", "fetch", "adversarial_qa", "--data-dir", tmp_path, "--mirror", server.url)
    assert status == 2
    assert "not the published f4f3c23224a5060b" in message


@pytest.fixture
def served_task(server, monkeypatch):
    """AdversarialQA's download, from this machine."""
    (real,) = downloads.downloads_of("adversarial_qa")
    mirrored = dataclasses.replace(real.from_mirror(server.url), sha256="")
    monkeypatch.setattr(downloads, "downloads_of", {"adversarial_qa": [mirrored]}.get)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    return lambda folder: Recipe(model_dir="-", mixture_or_task_name="adversarial_qa", data_dir=str(folder))


def test_a_run_fetches_its_built_in_task_once_and_says_how_large_it_is(server, served_task, tmp_path, caplog):
    server.files["aqa_v1.0.zip"] = zipped({"aqa/combined/train.json": CONTENT, "aqa/combined/dev.json": b"{}"})
    caplog.set_level("INFO")
    for _ in range(2):
        training_sources(served_task(tmp_path))
    assert (tmp_path / "adversarial_qa/combined/train.json").read_bytes() == CONTENT
    assert server.starts == [0]
    assert f"Downloading aqa_v1.0.zip, 1.0 MB, from {server.url}" in caplog.text


@pytest.mark.parametrize("offline", [False, True])
def test_a_run_that_can_t_fetch_names_the_command(server, served_task, tmp_path, monkeypatch, offline):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)
    with pytest.raises(CoatError, match="coat data fetch adversarial_qa") as refusal:
        training_sources(served_task(tmp_path))
    assert ("404" in str(refusal.value)) != offline
