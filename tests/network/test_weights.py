import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file

from attrbank import AttrbankError
from attrbank.network.factory import describe_network, pretrained_network
from attrbank.settings.schema import ModelSettings


def loaded(backbone, file, size=32):
    settings = ModelSettings(backbone=backbone, weights=file, height=size, width=size, feature_dim=2)
    return pretrained_network(describe_network(settings, ["a"]), settings).backbone.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "module.", "backbone.", "_orig_mod.model.encoder."])
def test_torchvisions_resnet_loads_under_any_prefix(prefix):
    theirs = torchvision.models.resnet18().state_dict()
    torch.save({"epoch": 3, "state_dict": {prefix + name: tensor for name, tensor in theirs.items()}}, "w.pth")
    assert all(torch.equal(tensor, theirs[name]) for name, tensor in loaded("resnet18", "w.pth").items())


def test_a_transformers_position_embedding_is_resized():
    theirs = timm.create_model("test_vit").state_dict()
    save_file(theirs, "w.safetensors")
    ours = loaded("test_vit", "w.safetensors")
    assert ours["pos_embed"].shape[1] == 5 and torch.equal(
        ours["blocks.0.attn.qkv.weight"], theirs["blocks.0.attn.qkv.weight"]
    )


def two_backbones():
    tensors = timm.create_model("test_resnet").state_dict()
    return {f"{owner}.{name}": tensor for owner in ("student", "teacher") for name, tensor in tensors.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "tensors", "words"),
    [
        ("test_resnet", lambda: {"nothing": torch.zeros(1)}, r"(?s) 0 of its \d+ tensors.*conv1.0.weight: missing"),
        ("test_vit", lambda: {"embeddings.cls_token": torch.zeros(1)}, "Hugging Face transformers"),
        ("mobilenetv2_100", lambda: torchvision.models.mobilenet_v2().state_dict(), "those of torchvision"),
        ("resnet18", lambda: timm.create_model("resnet34").state_dict(), "layer1.2.conv1.weight: not in this backbone"),
        ("resnet34", lambda: timm.create_model("resnet18").state_dict(), "layer1.2.conv1.weight: missing"),
        ("test_resnet", two_backbones, r"two backbones, student\.\* and teacher"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(backbone, tensors, words):
    torch.save(tensors(), "w.pth")
    with pytest.raises(AttrbankError, match=words):
        loaded(backbone, "w.pth")


def test_a_few_absent_tensors_are_listed(caplog):
    tensors = timm.create_model("resnet18").state_dict()
    del tensors["bn1.bias"]
    torch.save(tensors, "w.pth")
    assert torch.equal(loaded("resnet18", "w.pth")["conv1.weight"], tensors["conv1.weight"])
    assert "bn1.bias: missing" in caplog.text
