"""Models from a Hub, which is played by a server on this machine."""

import json
import shutil
import threading
import time
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants
from support import NEW, X, save_sentence_transformer

import stackensemble as se

COMMIT = "c" * 40

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name, folder = self.path.partition("/resolve/")[2].partition("/")[2], self.server.folder
        status, headers, content = 200, {"X-Repo-Commit": COMMIT}, b""
        if "/tree/" in self.path:
            files = [path for path in folder.rglob("*") if path.is_file()]
            listing = [
                {"type": "file", "path": path.relative_to(folder).as_posix(), "oid": COMMIT}
                | {"size": path.stat().st_size}
                for path in files * ("templates" not in self.path)
            ]
            content = json.dumps(listing).encode()
        elif self.path.startswith("/api/"):
            content = json.dumps({"id": "maker/model", "sha": COMMIT}).encode()
        elif name in self.server.refused:
            status, headers = 429, {}
        elif (folder / name).is_file():
            content = (folder / name).read_bytes()
            headers["ETag"] = sha1(content).hexdigest()
        else:
            headers = {} if self.server.is_mirror else headers | {"X-Error-Code": "EntryNotFound"}
            status = 404
        self.send_response(status)
        for header in (headers | {"Content-Length": len(content)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path, encoder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.refused, server.is_mirror = Path(encoder), [], False
        address = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ASSETS_CACHE": str(tmp_path / "assets"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,  # Whatever the environment sets for its own mirror.
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # Between retries.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        se.clear_cache()
        yield server
        server.shutdown()
    se.clear_cache()


def vectors(model="maker/model"):
    return se.BertEmbedder(model).fit(X).transform(NEW)


def go_offline():
    se.clear_cache()
    constants.HF_HUB_OFFLINE = True


@pytest.mark.parametrize(
    "file",
    [
        "modules.json",
        "1_Pooling/config.json",
        "2_Dense/model.safetensors",
        "config_sentence_transformers.json",
        "sentence_bert_config.json",
    ],
)
def test_a_file_that_was_not_fetched_is_not_taken_for_absent(hub, encoder, tmp_path, file):
    hub.folder = save_sentence_transformer(encoder, tmp_path / "model", pooling="cls")
    hub.refused = [file]
    with pytest.raises(OSError, match=f"{file} of the 'model' .* could not be fetched"):
        vectors()
    constants.HF_HUB_OFFLINE = True
    with pytest.raises(OSError, match="could not be fetched"):
        vectors()
    hub.refused, constants.HF_HUB_OFFLINE = [], False
    np.testing.assert_array_equal(vectors(), vectors(hub.folder))
    go_offline()
    np.testing.assert_array_equal(vectors(), vectors(hub.folder))


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_model_without_a_description_works_offline_once_it_was_loaded(hub, encoder, is_mirror):
    hub.is_mirror = is_mirror
    np.testing.assert_array_equal(vectors(), vectors(encoder))
    go_offline()
    np.testing.assert_array_equal(vectors(), vectors(encoder))


@pytest.mark.skipif(
    not hasattr(huggingface_hub, "get_cached_repo_tree"), reason="it keeps no list of files"
)
def test_a_whole_download_works_offline(hub, encoder):
    huggingface_hub.snapshot_download("maker/model")
    go_offline()
    np.testing.assert_array_equal(vectors(), vectors(encoder))


def test_a_folder_that_lacks_its_pooling_is_refused(encoder, tmp_path):
    folder = save_sentence_transformer(encoder, tmp_path, pooling="cls")
    shutil.rmtree(folder / "1_Pooling")
    with pytest.raises(ValueError, match=r"1_Pooling/config\.json is missing"):
        vectors(folder)
