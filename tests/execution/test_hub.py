import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from mars_ray.execution.hub import MODEL_LISTS, named_models, needed

TOKEN = "hf_made_up_for_this_test"
COMMIT = "a" * 40
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"again"}
REFUSALS = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound"), "broken": (500, "")}
# huggingface_hub reads its address when it is imported, so each use is a new process.
FETCH = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from mars_ray.execution.hub import MODEL_LISTS, fetch

for call in [ThreadPoolExecutor().submit(fetch, [name], Path(sys.argv[1])) for name in sys.argv[2:]]:
    print(repr(call.exception()))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path).path.strip("/").split("/")
        listing = parts[0] == "api"
        model = parts[3] if listing and len(parts) > 3 else parts[1]
        self.server.seen.append((self.command, parts[-1], self.headers["Authorization"]))
        status, code = (200, "") if listing and model == "gated" else REFUSALS.get(model, (200, ""))
        siblings = [{"rfilename": name, "size": 10**11 if model == "huge" else 7} for name in FILES]
        info = {"id": f"lab/{model}", "sha": COMMIT, "siblings": siblings}
        body = json.dumps(info).encode() if listing else FILES[parts[-1]]
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    home = tmp_path_factory.mktemp("hub")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {
            "HOME": home,
            "HF_TOKEN": TOKEN,
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        }
        names = [f"lab/{name}" for name in ("tiny", "tiny", "gated", "missing", "huge", "broken")]
        command = [sys.executable, "-c", FETCH, home / "cache", *names]
        printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
        server.shutdown()
    return home / "cache", dict(zip(names, printed.splitlines(), strict=True)), server.seen


def test_a_model_is_fetched_once_in_one_format(fetched):
    _, results, seen = fetched
    assert results["lab/tiny"] == "None"
    downloads = [(name, token) for method, name, token in seen if method == "GET" and name in FILES]
    assert downloads == [("config.json", f"Bearer {TOKEN}"), ("model.safetensors", f"Bearer {TOKEN}")]


def test_a_bad_name_is_the_solutions_fault_and_an_outage_is_not(fetched):
    results = fetched[1]
    assert results["lab/gated"].startswith("ValueError('lab/gated is gated")
    assert results["lab/missing"].startswith("ValueError('Hugging Face has no public model named lab/missing")
    assert results["lab/huge"].startswith("ValueError('lab/huge needs 200 GB")
    assert results["lab/broken"].startswith("SandboxError(")


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock"], indirect=True)
def test_a_job_loads_it_by_name_without_the_token_and_cannot_change_it(make, fetched, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    load = """if True:
        import huggingface_hub as hub
        assert hub.get_token() is None
        assert sorted(os.listdir(hub.snapshot_download("lab/tiny"))) == ["config.json", "model.safetensors"]
        assert open(path := hub.hf_hub_download("lab/tiny", "model.safetensors")).read() == "weights"
    """
    box = make(hidden=[fetched[0].parent])
    assert box.allowed(load, "open(path, 'w')", hub_cache=fetched[0]) == [load]


def test_names_are_read_as_people_write_them():
    text = "\ufeff# encoders\r\n timm/resnet18.a1_in1k  # small\r\n\r\ngpt2\r\ngpt2"
    assert named_models({"models.txt": text}, MODEL_LISTS) == ["timm/resnet18.a1_in1k", "gpt2"]
    assert named_models({"main.py": ""}, MODEL_LISTS) == []
    for bad in ("../etc", "a/b/c", "https://example.org/a", "a b", "a--b", "\n".join("abcdefghi")):
        with pytest.raises(ValueError, match=r"models\.txt"):
            named_models({"models.txt": bad}, MODEL_LISTS)


def test_each_folder_keeps_its_best_format():
    kept = ["config.json", "model.safetensors", "2_Dense/pytorch_model.bin", "spiece.model"]
    repeats = ["pytorch_model.bin", "tf_model.h5", "onnx/model.onnx", "openvino/a.xml", "training_args.bin"]
    assert needed(kept + repeats) == kept
    assert needed(["config.json", "onnx/model.onnx"]) == ["config.json", "onnx/model.onnx"]
