"""transformers' detectors, tiny and with random weights, held to their own processing."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers as hf

import attrbank
from attrbank import AttrbankError
from attrbank.footage.detections import Detections, detector_size
from attrbank.footage.detector_files import DetectorChoice
from attrbank.footage.graph_detector import GraphDetector
from attrbank.footage.torch_detector import TorchDetector
from attrbank.network import precision
from attrbank.network.int8_resnet import Int8ResNet, probe_picture
from attrbank.settings.schema import RunSettings
from attrbank.store.result import Result
from helpers import read_csv, without_torch
from scripted_footage import passing, scene

LABELS = {"id2label": {0: "car", 1: "dog", 2: "Person"}, "num_queries": 8, "d_model": 32}
LAYERS = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
STAGES = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "layer_type": "basic"}
PYRAMID = {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
PICTURE = scene(passing(12))


def saved(kind):
    torch.manual_seed(0)
    if kind == "detr":
        backbone = hf.ResNetConfig(**STAGES, out_features=["stage4"])
        config = hf.DetrConfig(backbone_config=backbone, init_std=0.5, **LABELS, **LAYERS)
        processor = hf.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 160})
    else:
        backbone = hf.RTDetrResNetConfig(**STAGES, out_indices=[2, 3, 4])
        config = getattr(hf, kind)(backbone_config=backbone, initializer_range=0.05, **LABELS, **LAYERS, **PYRAMID)
        processor = hf.RTDetrImageProcessor(size={"height": 96, "width": 96})
    model = hf.AutoModelForObjectDetection.from_config(config).eval()
    for name, buffer in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            buffer.uniform_(0.5, 1.5)
    for name, bias in model.named_parameters():
        if "class" in name and bias.shape[0] in (3, 4) and name.endswith("bias"):
            bias.data[2] += 9
    for name, weight in model.named_parameters():
        if "class_embed" in name and name.endswith("weight"):
            weight.data *= 0.01
    model.save_pretrained(kind)
    processor.save_pretrained(kind)
    return model, processor


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["detr", "RTDetrConfig", "DFineConfig"])
def test_a_detector_gives_the_boxes_of_its_own_post_processing(kind):
    model, processor = saved(kind)
    with torch.no_grad():
        outputs = model(**processor(images=PICTURE, return_tensors="pt"))
    (own,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[PICTURE.size[::-1]])
    expected = Detections(*(own[name][own["labels"] == 2].numpy() for name in ("boxes", "scores"))).tidied(PICTURE.size)
    choice = DetectorChoice(kind, "person", 0)
    found = TorchDetector(choice, RunSettings(precision="float32"))(PICTURE)
    assert len(found.boxes) and np.allclose(found.boxes, expected.boxes, atol=0.2)
    assert len(TorchDetector(choice, RunSettings())(PICTURE).boxes)


@pytest.mark.parametrize(("error", "expected"), [(0, torch.bfloat16), (50, None)])
def test_a_cpu_with_bfloat16_detects_in_it_unless_that_goes_wrong(monkeypatch, error, expected):
    def spoil(_layer, _inputs, logits):
        return logits + error * (logits.dtype == torch.bfloat16)

    saved("detr")
    monkeypatch.setattr(precision, "cpu_flags", lambda: {"avx512_bf16"})
    detector = TorchDetector(DetectorChoice("detr", "person", 0), RunSettings(device="cpu"))
    detector.model.class_labels_classifier.register_forward_hook(spoil)
    assert len(detector(PICTURE).boxes) and detector.half_type == expected


def test_a_resnet_in_int8_stays_near_its_float32_map_on_a_frame_of_another_size():
    def as_input(picture):
        return torch.tensor(np.array(picture)).permute(2, 0, 1)[None] / 64 - 2

    torch.manual_seed(0)
    resnet = timm.models.ResNet(timm.models.resnet.Bottleneck, [1, 2, 1, 1], channels=[8] * 4, zero_init_last=False)
    resnet.layer4[0].conv3.weight.data[0] = 0  # a dead channel, which has its bias alone
    resnet.layer4[0].bn3.bias.data[0] = 9
    exact = resnet.eval().forward_features(as_input(PICTURE)).detach()
    (found,) = Int8ResNet(resnet, as_input(probe_picture()))(as_input(PICTURE))
    assert 0 < (found - exact).norm() < 0.05 * exact.norm()


def test_a_cpu_runs_the_backbone_of_a_detector_in_int8_if_that_is_known_to_be_sound(monkeypatch):
    torch.manual_seed(0)
    backbone = hf.TimmBackboneConfig(backbone="resnet26", out_indices=[4])
    hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone, **LABELS, **LAYERS)).save_pretrained("detr")
    hf.DetrImageProcessor(size={"shortest_edge": 96, "longest_edge": 160}).save_pretrained("detr")
    monkeypatch.setattr(DetectorChoice, "is_sound_in_int8", True)
    rounded, exact = (
        TorchDetector(DetectorChoice("detr", "person", 0), RunSettings(device="cpu", precision=name))
        for name in ("auto", "float32")
    )
    frame = probe_picture().rotate(90).crop((0, 0, 128, 96))  # with random weights, a flat scene would use few levels
    found, expected = (each.model(**each.inputs(frame)).encoder_last_hidden_state for each in (rounded, exact))
    assert 0 < (found - expected).norm() < 0.1 * expected.norm()


@pytest.mark.slow
def test_an_exports_graph_finds_what_its_detector_does_in_any_frame_and_without_torch(tiny, monkeypatch):
    saved("detr")
    choice = DetectorChoice("detr", "person", 0)
    monkeypatch.setattr(DetectorChoice, "of", lambda _settings: choice)
    attrbank.export_model("model", onnx=True, with_detector=True, **tiny.options)
    PICTURE.save("scene.png")
    without_torch("predict", "model", "scene.png", "--detect", "person", "--out", "people.csv")
    graph = GraphDetector.of_export(Result.open("model"), None)
    model = TorchDetector(choice, RunSettings(precision="float32"))
    assert len(read_csv("people.csv")) == len(graph(PICTURE).boxes)
    for picture in (PICTURE.resize((128, 96)), PICTURE.resize((96, 150))):
        assert len(model(picture).boxes) and np.allclose(graph(picture).boxes, model(picture).boxes, atol=0.2)


def test_a_folder_that_is_no_whole_detector_is_refused():
    saved("detr")
    Path("detr/model.safetensors").write_text("no weights")
    with pytest.raises(AttrbankError, match="cannot load detr"):
        TorchDetector(DetectorChoice("detr", "person", None), RunSettings())
    Path("detr/preprocessor_config.json").unlink()
    with pytest.raises(AttrbankError, match="has no preprocessor_config"):
        _ = DetectorChoice("detr", "person", None).digest
    with pytest.raises(AttrbankError, match="is no folder"):
        _ = DetectorChoice("absent", "person", None).digest


def test_only_a_very_small_frame_is_enlarged():
    frames = [(320, 240), (768, 576), (1920, 1080)]
    assert [detector_size(frame, 800, 1333) for frame in frames] == [(640, 480), (768, 576), (1333, 750)]
