import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from msgspec.structs import replace
from PIL import Image, ImageOps

import attrbank
from attrbank.data.dataset import row_digests
from attrbank.network.factory import load_network
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result, hints_path
from attrbank.training import fit, student
from attrbank.training.objectives import Lessons
from attrbank.workflow import distill
from helpers import (
    SMALL_QUICK,
    SMALL_STUDENT,
    Tiny,
    cli,
    cli_json,
    digest_of,
    head_of,
    interrupt_call,
    reader_of,
    refusal,
    sets,
)
from tiny_hub import SMALL_WORDS


def distilled(teacher, settings=(), **options):
    settings = SMALL_STUDENT | dict(settings)
    return attrbank.run_distill(from_key=teacher.result["key"], cache=teacher.cache, settings=settings, **options)


def draw(folder, count, seed):
    """Pictures of noise, of which no two are alike."""
    Path(folder).mkdir(parents=True)
    for number, cells in enumerate(np.random.default_rng(seed).integers(256, size=(count, 16, 8, 3), dtype=np.uint8)):
        Image.fromarray(cells).resize((32, 64), Image.Resampling.BILINEAR).save(f"{folder}/{number}.png")


@pytest.fixture(scope="module")
def taught(trained, tmp_path_factory):
    cache = shutil.copytree(trained.cache, tmp_path_factory.mktemp("taught") / "cache")
    settings = {"distill.steps": 150, "distill.lr": 0.01, "distill.label_weight": 0, "distill.backbone": "test_resnet"}
    return Tiny(cache, distilled(Tiny(cache, trained.result), settings))


@pytest.mark.slow
def test_a_student_learns_from_scores_alone_and_stands_beside_its_teacher(trained, taught):
    metrics = taught.result["metrics"]
    assert (
        metrics["teacher"] == trained.result["metrics"]["refit"] and taught.result["teacher"] == trained.result["key"]
    )
    own, teachers = head_of(taught.result).scores.logits, head_of(trained.result).scores.logits
    assert np.median([np.corrcoef(*pair)[0, 1] for pair in zip(own.T, teachers.T, strict=True)]) > 0.6
    assert metrics["student"]["test"] != metrics["teacher"]["test"]
    is_val, is_free = head_of(taught.result).scores.split == 1, head_of(taught.result).scores.exclusive < 0
    yes, teachers_yes = ((logits[is_val][:, is_free] > 0).mean(axis=0) for logits in (own, teachers))
    assert yes == pytest.approx(teachers_yes, abs=0.2)


@pytest.mark.slow
def test_a_moved_export_of_a_student_scores_as_it_did_and_needs_no_teacher(trained, taught):
    attrbank.export_model("made", from_key=taught.result["key"], cache=taught.cache, calibrate=False)
    shutil.move("made", "moved")
    data = ["--dataset", trained.dataset.root / "labels.csv", "--set", "data.protocol=published", "--resamples", 0]
    found = cli_json("evaluate", "moved", *data)["metrics"]
    for head in ("student", "stage1", "prior_shift"):
        assert found[head]["test"] == pytest.approx(taught.result["metrics"][head]["test"], abs=0.05)
    assert "distilled from a larger model" in Path("moved/README.md").read_text("utf-8")
    options = ["--from", taught.result["key"], "--cache", taught.cache]
    assert cli_json("evaluate", *options, "--resamples", 0)["metrics"]["student"] == taught.result["metrics"]["student"]
    assert "different backbones" in refusal("export", *options, "--add", trained.result["key"], "--out", "both")
    cli("report", *options)
    assert taught.result["key"] in cli("status", "--cache", taught.cache).stdout


@pytest.mark.slow
def test_the_int8_export_of_a_mobile_student_rounds_its_weights_alone(tiny):
    options = {"from_key": distilled(tiny, {"distill.steps": 40})["key"], "cache": tiny.cache, "onnx": True}
    report = attrbank.export_model("small", int8=True, **options)["int8"]
    graph = onnx.load("small/model.onnx").graph
    assert not any("Quantize" in node.op_type for node in graph.node)
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in graph.initializer) == report["int8_layers"] > 5
    assert report["validation"]["int8"]["mAP"] == pytest.approx(report["validation"]["float32"]["mAP"], abs=2)


@pytest.mark.parametrize("fixture", ["trained", "frozen", "queried"])
def test_the_bank_gives_the_scores_that_the_teachers_network_does(fixture, request):
    teacher = request.getfixturevalue(fixture)
    bank, options = reader_of(teacher.bank), {"from_key": teacher.result["key"], "cache": teacher.cache}
    images = np.flatnonzero(bank.split == 0)[5:45]
    attrbank.export_model("model", calibrate=False, with_memory=True, **options)
    root = Path(Result.open(teacher.bank).manifest.locations["data"])
    runner = attrbank.load_model("model")._runner
    expected, _ = runner.logits([runner.bundle.pixels(Image.open(root / name)) for name in bank.names[images]])
    found = head_of(teacher.result).logits_in(bank, images)
    assert np.abs(found - expected).mean() < 0.05 * expected.std()


@pytest.mark.slow
def test_the_teacher_runs_only_on_images_that_the_bank_lacks(tiny, monkeypatch):
    asked, run = [], distill.run_on_rows
    monkeypatch.setattr(distill, "run_on_rows", lambda *given: asked.append(len(given[2])) or run(*given))
    first = distilled(tiny)
    assert not asked
    draw("more", 12, seed=0)
    assert distilled(tiny, {"distill.max_images": 7}, images="more")["images"]["further"] == 7 and asked == [7]
    second = distilled(Tiny(tiny.cache, first))
    assert asked[1:] == [first["images"]["training"]] and second["metrics"]["teacher"] == first["metrics"]["student"]


@pytest.mark.slow
def test_held_out_people_never_reach_a_student_which_knows_all_that_did(monkeypatch):
    for person in range(20):
        draw(f"crops/person{person}", 3, seed=person)
    names = sorted(path.relative_to("crops").as_posix() for path in Path("crops").rglob("*.png"))
    rows = "".join(f"{name},{name.partition('/')[0]},{number % 2}\n" for number, name in enumerate(names))
    Path("crops/labels.csv").write_text(f"image,identity,hat\n{rows}")
    settings = {name: value for name, value in SMALL_QUICK.items() if name != "data.demo_images"}
    teacher = Tiny(Path("cache"), attrbank.run_all(dataset="crops/labels.csv", config="quick", settings=settings))
    bank = reader_of(teacher.bank)
    held_out, trained_on = bank.names[bank.split != 0].tolist(), bank.names[bank.split == 0].tolist()
    draw("more/strangers", 5, seed=100)
    draw(f"more/{held_out[0].partition('/')[0]}", 2, seed=101)
    shutil.copy(f"crops/{held_out[1]}", "more/same.png")
    shutil.copy(f"crops/{trained_on[0]}", "more/known.png")
    ImageOps.mirror(Image.open(f"crops/{held_out[2]}")).resize((48, 96)).save("more/copy.jpg", quality=95)
    Path("more/broken.png").write_text("no picture")
    shown, train = [], student.train_student
    monkeypatch.setattr(student, "train_student", lambda *given: shown.append(len(given[1])) or train(*given))
    command = ["distill", "--from", teacher.result["key"], *sets(SMALL_STUDENT), "--images", "more"]
    printed = cli(*command)
    assert "Leaving out 4 further images that show held-out people" in printed.stderr
    assert "broken.png" in printed.stderr and "Next: attrbank export --from" in printed.stdout
    answer = cli_json(*command)
    assert answer["reused"] and shown == [len(trained_on) + 5]

    attrbank.export_model("model", from_key=answer["key"])
    strangers = attrbank.data.further.read_further([Path("more/strangers")])
    assert KnownImages.read(Result.open("model")).holds(row_digests(strangers.digests, None), 0).all()
    Path("more/strangers/labels.csv").write_text("image,hat\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(5)))
    assert "No image is left" in refusal("evaluate", "model", "--dataset", "more/strangers/labels.csv")

    shutil.move("more/strangers/4.png", f"more/{held_out[0].partition('/')[0]}")
    assert cli_json(*command)["images"]["further"] == 4


@pytest.mark.slow
def test_a_student_of_words_alone_is_matched_to_its_teacher_and_stays_unchecked(hub):
    draw("crops", 80, seed=0)
    options = {"dataset": "crops", "describe": ["hat", "backpack"]}
    teacher = attrbank.run_all(**options, settings=SMALL_WORDS)
    answer = attrbank.run_distill(**options, settings=SMALL_WORDS | SMALL_STUDENT | {"distill.steps": 40})
    assert answer["unchecked"] == ["hat", "backpack"]
    found = []
    for key in (teacher["key"], answer["key"]):
        assert attrbank.export_model(key, from_key=key)["unchecked"] == ["hat", "backpack"]
        found.append(attrbank.load_model(key).predict(sorted(Path("crops").glob("*.png"))))
    assert found[1].probabilities.mean(axis=0) == pytest.approx(found[0].probabilities.mean(axis=0), abs=0.05)
    assert found[1].decisions.mean(axis=0) == pytest.approx(found[0].decisions.mean(axis=0), abs=0.1)


@pytest.mark.slow
def test_an_interrupted_student_resumes_to_the_same_weights(tiny, monkeypatch):
    monkeypatch.setattr(student, "STEPS_PER_CHECKPOINT", 1)
    whole = digest_of(distilled(tiny, {"distill.steps": 22}))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_call(patch, fit.Trainer, "train_epoch", 2)
        distilled(tiny, {"distill.steps": 22}, force=True)
    epochs, train_epoch = [], fit.Trainer.train_epoch
    monkeypatch.setattr(fit.Trainer, "train_epoch", lambda *given: epochs.append(given[1]) or train_epoch(*given))
    assert digest_of(distilled(tiny, {"distill.steps": 22}, force=True)) == whole and epochs[0] == 1


def test_labels_count_where_they_exist_and_a_missing_score_does_not():
    scores, labels = np.array([[0.0, np.nan, 0.0]]), np.array([[1, -1, -1]])
    lessons = Lessons(scores, labels, np.array([[2.0] * 3, [0.0] * 3]), 0.5, torch.device("cpu"))
    outputs = torch.tensor([[0.0, 3.0, 1.0]], requires_grad=True)
    lessons.loss(outputs, torch.from_numpy(lessons.targets)).backward()
    assert outputs.grad.tolist() == [[-0.5, 0.0, 2.0]]


def test_what_cannot_be_distilled_is_refused_with_the_cause(tiny):
    command = ["distill", "--from", tiny.result["key"], "--cache", tiny.cache, *sets(SMALL_STUDENT)]
    assert "none in absent" in refusal(*command, "--images", "absent")
    assert "distill.backbone: timm has no" in refusal(*command, "--set", "distill.backbone=mobilenet99")
    shutil.rmtree(tiny.bank)
    hints_path(tiny.cache / "refit" / tiny.result["key"]).unlink()
    assert "--bank" in refusal(*command)


@pytest.mark.parametrize(("own", "further", "drawn"), [(2000, 6000, 3000), (2000, 500, 500), (50, 6000, 1500)])
def test_further_images_do_not_crowd_out_the_banks(own, further, drawn):
    chances = student._favouring_own(np.ones(own + further, np.float32), further)
    assert (chances[:own].sum(), chances[own:].sum()) == pytest.approx((own, drawn))


@pytest.mark.slow
def test_a_pretrained_students_first_layers_stay_as_they_were(tiny, monkeypatch):
    first, create = {}, student.pretrained_network

    def pretrained(spec, model):
        network = create(spec, replace(model, pretrained=False))
        first.update({name: tensor.clone() for name, tensor in network.backbone.named_parameters()})
        return network

    monkeypatch.setattr(student, "pretrained_network", pretrained)
    taught = load_network(Result.open(distilled(tiny, {"distill.pretrained": True})["path"])).backbone
    is_same = [torch.equal(tensor, first[name]) for name, tensor in taught.named_parameters()]
    assert all(is_same[:3]) and not any(is_same[-3:])
