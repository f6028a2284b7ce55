import csv
import json
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner
from PIL import Image

import attrbank
from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws, Sampler
from attrbank.data.load import load_dataset
from attrbank.heads.head import Head
from attrbank.resolve.request import Request
from attrbank.settings.schema import RefitSettings
from attrbank.store.result import Result
from attrbank_cli.main import main

ROOT = Path(__file__).parents[1]
SPECIMENS = ROOT / "tests/specimens"
SPECIMEN_PIXELS = (np.arange(4 * 32 * 16 * 3).reshape(4, 32, 16, 3) ** 2 // 4099 % 256).astype(np.uint8)
COMMAND = [sys.executable, "-m", "attrbank_cli"]
SMALL_NETWORK = {
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "model.height": 32,
    "model.width": 16,
    "model.feature_dim": 16,
    "stage1.batch_size": 32,
    "stage1.pad": 1,
    "stage1.epochs": 1,
    "stage2.batch_size": 32,
    "stage2.steps": 4,
    "stage2.passes": 1,
    "refit.steps": 20,
}
TINY = SMALL_NETWORK | {
    "data.demo_images": 600,
    "stage1.epochs": 4,
    "stage2.passes": 2,
    "refit.steps": 60,
    "refit.lr": 0.02,
}
SMALL_QUICK = {
    "data.demo_images": 600,
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "model.height": 64,
    "model.width": 32,
    "model.feature_dim": 32,
    "run.precision": "float32",
}
SMALL_STUDENT = {
    "distill.backbone": "test_efficientnet",
    "distill.pretrained": False,
    "distill.height": 32,
    "distill.width": 16,
    "distill.steps": 4,
}
SMALL_SIGLIP = {
    "model.backbone": "test_vit",
    "model.pretrained": False,
    "model.height": 96,
    "model.width": 48,
    "stage1.lr": 0.01,
    "stage1.weight_decay": 0.1,
    "refit.steps": 40,
    "run.precision": "float32",
}


@dataclass
class Tiny:
    cache: Path
    result: dict

    @property
    def options(self):
        return self.with_settings({})

    def with_settings(self, settings):
        return {"dataset": "demo", "cache": self.cache, "settings": TINY | settings}

    @property
    def bank(self):
        return self.cache / "stage2" / self.result["stage2"]["key"]

    @property
    def model(self):
        return self.cache / "stage1" / self.result["stage1"]["key"]

    @property
    def reader(self):
        return reader_of(self.bank)

    @property
    def dataset(self):
        return dataset_of(**self.options)


def siglip_options(cache, **settings):
    """The `siglip` recipe on the demo, with a small random backbone."""
    return {
        "dataset": "demo",
        "config": "siglip",
        "cache": cache,
        "settings": SMALL_SIGLIP | {"data.demo_images": 600} | settings,
    }


def reader_of(path):
    return BankReader(Result.open(path))


def head_of(result):
    return Head.read(Result.open(result["path"]))


def weight_of(result):
    return head_of(result).classifier.tensors["weight"]


def write_recipe(path, settings):
    Path(path).write_text("".join(f'"{name}" = {json.dumps(value)}\n' for name, value in settings.items()))
    return path


def digest_of(result):
    return Result.open(result["path"]).manifest.digest


def dataset_of(dataset, data=None, **options):
    request = Request.parse({"dataset": dataset, "data": data, **options})
    settings = request.settings()
    return load_dataset(settings.data, request.root(settings))


def sets(settings):
    return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]


def cli(*arguments, status=0):
    """Run a command in this process. A traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def refusal(*arguments):
    return cli(*arguments, status=1).stderr


def without_torch(*arguments):
    """Run a command in a process that cannot import torch or timm."""
    program = "import sys; sys.modules.update(torch=None, timm=None); from attrbank_cli.main import main; main()"
    return subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)


def as_installed_for_predict(*arguments, lacking=()):
    """The command line of a process that cannot import what `make install-predict` leaves out."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    left_out = set(declared["project"]["dependencies"]) - set(declared["dependency-groups"]["predict"])
    modules = [*(each.partition(">")[0] for each in left_out), "torch", "timm", "onnx", *lacking]
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    return [sys.executable, "-c", f"{hide}; from attrbank_cli.main import main; main()", *map(str, arguments)]


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def labels_by_image(dataset):
    """The table that `bank labels` writes, by the name of each image's file."""
    attrbank.bank_labels("now.csv", dataset=dataset, overwrite=True)
    return {Path(row.pop("image")).name: row for row in read_csv("now.csv")}


def write_rows(path, header, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def draw_images(folder, names, size=(24, 40)):
    for name in names:
        rng = np.random.default_rng(list(f"{Path(folder).name}/{name}".encode()))  # so that no two are copies
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(size[1], size[0], 3), dtype=np.uint8)).save(folder / name, "PNG")


def labelled_folder(folder, count=40):
    """Random images with a labels.csv that has no splits."""
    draw_images(folder, [f"images/{number}.png" for number in range(count)])
    rows = "".join(f"images/{number}.png,{number % 2},{int(number % 3 == 0)}\n" for number in range(count))
    (folder / "labels.csv").write_text(f"image,hat,bag\n{rows}")


def separable(count=400, attributes=3, dim=8, seed=0):
    """Features in which dimension k tells attribute k, with labels at falling rates, and a split."""
    rng = np.random.default_rng(seed)
    labels = (rng.random((count, attributes)) < np.geomspace(0.4, 0.1, attributes)).astype(np.int8)
    features = rng.normal(size=(count, dim)).astype(np.float32)
    features[:, :attributes] += 2.5 * labels
    return {"features": features, "labels": labels, "split": np.resize([0, 0, 0, 1, 2], count)}


def sampler(bank, attribute=0, budget=10**9, **settings):
    return Sampler(bank, attribute, Draws.of(RefitSettings(**settings)), budget)


def commands(group=main, prefix=()):
    for name, command in group.commands.items():
        yield from commands(command, (*prefix, name)) if isinstance(command, click.Group) else [(*prefix, name)]


def interrupt_call(monkeypatch, owner, name, number):
    """Press Ctrl-C at a function's call of this number. Gives the list of its calls."""
    original, calls = getattr(owner, name), []

    def interrupted(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == number:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, interrupted)
    return calls


@contextmanager
def holding(kind, folder):
    """Another process that has a result `locked`, or a `Lease` on it, and is killed at the end."""
    take = "with cache.locked(folder): " if kind == "locked" else "lease = cache.Lease(folder); "
    start = "import sys, pathlib; from attrbank.store import cache; folder = pathlib.Path(sys.argv[1])"
    command = [sys.executable, "-c", f"{start}\n{take}print(flush=True); input()", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        try:
            yield
        finally:
            process.kill()


def look_of(person, view=0, noise=0):
    """A picture of random blocks. `noise` in grey levels parts the views of one person."""
    blocks = np.random.default_rng([1, person]).integers(40, 216, size=(8, 4, 3)).repeat(2, axis=0).repeat(2, axis=1)
    pixels = blocks + np.random.default_rng([2, person, view]).normal(0, noise, blocks.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((32, 64), Image.Resampling.NEAREST)


def people_table(folder, count=120, header=("image", "hat", "bag")):
    """One picture of each person, with labels that no picture tells. Gives the table's path."""
    (Path(folder) / "images").mkdir(parents=True, exist_ok=True)
    for person in range(count):
        look_of(person).save(Path(folder) / f"images/{person:03d}.png")
    rows = [[f"images/{person:03d}.png", person % 2, int(person % 3 == 0)] for person in range(count)]
    return write_rows(Path(folder) / "labels.csv", header, rows)


def run_quick(dataset, **options):
    settings = {name: value for name, value in SMALL_QUICK.items() if not name.startswith("data.")}
    settings |= options.pop("settings", {})
    return attrbank.run_all(dataset=dataset, config="quick", settings=settings, workers=1, **options)


def write_street_video(video_path, tracks_path):
    import av

    with av.open(str(video_path), "w") as video, tracks_path.open("w") as tracks:
        stream = video.add_stream("mpeg4", rate=10, width=320, height=128)
        for frame in range(1, 21):
            picture = Image.new("RGB", (320, 128), "grey")
            for track in (1, 2, 3):
                person, left = look_of(track), 90 * (track - 1) + 3 * frame
                picture.paste(person, (left, 16))
                print(frame, track, left, 16, *person.size, 0.9, -1, -1, -1, sep=",", file=tracks)
            video.mux(stream.encode(av.VideoFrame.from_image(picture)))
        video.mux(stream.encode())


def opened(page, file):
    """Open a file in a browser's tab. Gives the list into which its requests and errors go."""
    noise, address = [], Path(file).absolute().as_uri()
    page.on("request", lambda request: request.url.startswith((address, "data:", "blob:")) or noise.append(request.url))
    for event in ("pageerror", "console", "dialog"):
        page.on(event, noise.append)
    page.goto(address)
    return noise


def is_on_screen(page, element):
    box, screen = element.bounding_box(), page.viewport_size
    return all(-1 <= box[edge] <= screen[size] - box[size] + 1 for edge, size in (("x", "width"), ("y", "height")))


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
