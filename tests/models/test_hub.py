"""A model on the Hub, which a server of this process stands in for."""

import hashlib
import http.server
import json
import sys
import threading
import time

import huggingface_hub
import pytest
import support
import transformers  # noqa: F401  Before a test hides PyTorch, which Transformers would remember.
from flax import serialization

from coat_jax.errors import CoatError
from coat_jax.models.loading import load_model, open_model

NAME, COMMIT = "someone/tiny", "c" * 40


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        hub, name = self.server, self.path.rpartition("/")[2]
        fault, content = hub.faults.get(name, hub.faults.get("*")), hub.files.get(name)
        if fault == "hang up":
            return
        status, headers = 200, {"X-Repo-Commit": COMMIT}
        if isinstance(fault, tuple):
            (status, headers), content = fault, b""
        elif self.path.startswith("/api/"):
            content = json.dumps({"id": NAME, "sha": COMMIT}).encode()
        elif content is None:
            status, headers["X-Error-Code"], content = 404, "EntryNotFound", b""
        self.send_response(status)
        for header, value in (headers | {"ETag": hashlib.sha1(content).hexdigest()}).items():
            self.send_header(header, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command == "GET":
            hub.downloads.append(name)
            self.wfile.write(content[:100] if fault == "cut" else content)

    do_GET = do_HEAD = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tiny_dir, tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {path.name: path.read_bytes() for path in tiny_dir.iterdir()}
    server.faults, server.downloads = {}, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("transformers.utils.hub.hf_api", lambda: huggingface_hub.HfApi(address))
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # The client waits between its tries.
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("file", "fault", "message"),
    [
        ("model.safetensors", "cut", "model.safetensors of someone/tiny broke off"),
        ("model.safetensors", (503, {}), "answered 503 when asked for model.safetensors"),
        ("model.safetensors", "hang up", "couldn't be downloaded"),
        ("tokenizer.json", (429, {}), "answered 429 when asked for tokenizer.json"),
        ("generation_config.json", (500, {}), "answered 500 when asked for generation_config.json"),
        ("*", (403, {"X-Error-Code": "GatedRepo"}), "is gated"),
        ("*", (404, {"X-Error-Code": "RepoNotFound"}), "Check the name"),
        ("*", "hang up", "can't be reached"),
    ],
)
def test_each_failure_has_its_message_and_no_other_file_stands_in(hub, file, fault, message):
    hub.files["flax_model.msgpack"], hub.faults[file] = serialization.msgpack_serialize({}), fault
    with pytest.raises(CoatError, match=message):
        load_model(NAME)
    assert "flax_model.msgpack" not in hub.downloads


@pytest.mark.parametrize("fault", ["hang up", (503, {})])
def test_a_cached_model_loads_while_the_hub_is_down(hub, tiny, fault):
    load_model(NAME)
    hub.faults["*"] = fault
    assert load_model(NAME).identity().key == tiny.identity().key


def test_a_file_that_can_t_be_asked_for_is_warned_of(hub, caplog):
    hub.faults["added_tokens.json"] = "hang up"
    open_model(NAME)
    assert "only the cached files of someone/tiny count" in caplog.text


def test_pytorch_is_asked_for_before_the_download(hub, monkeypatch):
    hub.files["pytorch_model.bin"] = hub.files.pop("model.safetensors")
    files = open_model(NAME)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(CoatError, match="Install PyTorch"):
        files.load()
    assert "pytorch_model.bin" not in hub.downloads


def test_a_flax_copy_spares_pytorch_and_is_named(hub, tiny, monkeypatch, caplog):
    caplog.set_level("INFO", "coat_jax")
    hub.files["pytorch_model.bin"] = hub.files.pop("model.safetensors")
    hub.files["flax_model.msgpack"] = serialization.msgpack_serialize(support.random_tensors(support.MT5))
    files = open_model(NAME)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert files.load().identity().key == tiny.identity().key
    assert "from flax_model.msgpack" in caplog.text
