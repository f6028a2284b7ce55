"""Pretrained weights, through the real client, from a hub on this machine that records its requests."""

import hashlib
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
import timm
import torch
from huggingface_hub import constants, file_download
from safetensors.torch import save

from attrbank import AttrbankError
from attrbank.network import download, hub
from attrbank.network.download import dual_encoder_of, weights_digest
from attrbank.network.factory import describe_network, pretrained_network
from attrbank.settings.schema import ModelSettings
from attrbank.settings.values import to_settings
from attrbank.store.keys import draft_manifest
from attrbank.store.result import Inputs

PINNED, LATER = "a" * 40, "b" * 40
REPOSITORY = "timm/test_resnet.r160_in1k"
MODEL = ModelSettings("test_resnet", height=32, width=32, feature_dim=2)


def weights(value):
    tensors = timm.create_model("test_resnet").state_dict()
    return save({name: torch.full_like(tensor, value) for name, tensor in tensors.items()})


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def first_weight():
    return next(pretrained_network(describe_network(MODEL, ["a"]), MODEL).backbone.parameters()).flatten()[0].item()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        revision, name = self.path.split("/")[-2:]
        content = self.server.files.get((revision, name))
        self.send_response(self.server.failure or (200 if content else 404))
        self.send_header("Content-Length", str(len(content or b"")))
        if content:
            self.send_header("ETag", f'"{sha256(content)}"')
            self.send_header("X-Repo-Commit", LATER if revision == "main" else revision)
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A hub whose main branch has moved on from the pinned commit."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.failure = [], None
        server.files = {(PINNED, "model.safetensors"): weights(1), ("main", "model.safetensors"): weights(2)}
        address = f"http://127.0.0.1:{server.server_port}"
        for module in (constants, file_download):  # older clients copy these on import
            template = address + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
            monkeypatch.setattr(module, "ENDPOINT", address, raising=False)
            monkeypatch.setattr(module, "HF_HUB_CACHE", str(tmp_path / "hub"), raising=False)
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setitem(hub.PINS, REPOSITORY, hub.Pin(PINNED, sha256(weights(1))))
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_the_pinned_commit_is_read_and_keys_stay_those_of_earlier_releases(server):
    assert weights_digest(MODEL) is None and first_weight() == 1 and weights_digest(MODEL) is None
    assert {path for _, path in server.requests} == {f"/{REPOSITORY}/resolve/{PINNED}/model.safetensors"}


def test_a_mirror_of_main_alone_serves_and_its_other_content_is_in_the_key(server):
    del server.files[PINNED, "model.safetensors"]
    assert weights_digest(MODEL) == sha256(weights(2))
    assert {method for method, _ in server.requests} == {"HEAD"}
    assert first_weight() == 2 and weights_digest(MODEL) == sha256(weights(2))


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_second_read_makes_no_request_and_hashes_nothing(server, monkeypatch, is_pinned):
    if not is_pinned:
        monkeypatch.delitem(hub.PINS, REPOSITORY)
    first = first_weight(), weights_digest(MODEL)
    server.requests.clear()
    monkeypatch.setattr(hub, "file_digest", None)
    assert (first_weight(), weights_digest(MODEL)) == first and not server.requests


def test_weights_that_an_earlier_release_downloaded_need_no_request(server):
    huggingface_hub.hf_hub_download(REPOSITORY, "model.safetensors")
    server.requests.clear()
    assert first_weight() == 2 and weights_digest(MODEL) == sha256(weights(2)) and not server.requests


def test_a_file_that_changes_on_this_machine_changes_the_key(server):
    path = download.weights_file("test_resnet").path()
    assert weights_digest(MODEL) is None
    path.write_bytes(weights(3))
    assert weights_digest(MODEL) == sha256(weights(3))


def test_a_hub_that_is_down_is_no_reason_to_leave_the_pin(server):
    server.failure = 501
    with pytest.raises(AttrbankError, match=r"(?s)Cannot download model.safetensors.*model.weights=FILE"):
        first_weight()
    assert not [path for _, path in server.requests if "/main/" in path]


def test_a_repository_without_safetensors_gives_its_older_file(server):
    tensors = timm.create_model("test_resnet").state_dict()
    torch.save({name: torch.full_like(tensor, 4) for name, tensor in tensors.items()}, "old.bin")
    server.files = {("main", "pytorch_model.bin"): Path("old.bin").read_bytes()}
    assert first_weight() == 4


def test_weights_whose_authors_published_npz_load_from_safetensors(server):
    model = ModelSettings("vit_tiny_patch16_224.augreg_in21k_ft_in1k", height=32, width=32, feature_dim=2)
    tensors = timm.create_model(model.backbone).state_dict()
    server.files = {("main", "model.safetensors"): save(tensors)}
    loaded = pretrained_network(describe_network(model, ["a"]), model).backbone
    assert torch.equal(loaded.cls_token, tensors["cls_token"])


def test_phrases_never_meet_embeddings_of_other_weights(server, monkeypatch):
    monkeypatch.setitem(download.DUAL_ENCODERS, "test_resnet", download.DualEncoder(REPOSITORY, REPOSITORY))
    server.files = {("main", "open_clip_model.safetensors"): weights(2)}
    settings = to_settings({"model.backbone": "test_resnet", "stage1.method": "frozen"})
    assert dual_encoder_of(draft_manifest("stage2", settings, Inputs(weights=sha256(weights(2)))))
    with pytest.raises(AttrbankError, match="was made with other weights"):
        dual_encoder_of(draft_manifest("stage2", settings, Inputs()))


def test_the_digest_of_a_presets_weights_imports_no_torch():
    program = (
        "import sys; from attrbank.network.download import weights_file\n"
        "weights_file('resnet18.a1_in1k').cached(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_recipes_backbones_are_pinned():
    recipes = "".join(file.read_text("utf-8") for file in (Path(__file__).parents[2] / "configs/recipes").iterdir())
    names = set(re.findall(r'^backbone = "(.*)"', recipes, re.MULTILINE))
    assert len(names) >= 4 and all(download.weights_file(name).repository in hub.PINS for name in names)
