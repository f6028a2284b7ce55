import os
import shutil
import tarfile
from pathlib import Path

import pytest

import attrbank
from helpers import SMALL_QUICK, TINY, Tiny, siglip_options, write_recipe

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 664}}


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """All three stages on a few hundred synthetic images. Tests must not change this cache: they take `tiny`."""
    cache = tmp_path_factory.mktemp("trained")
    recipe = write_recipe(tmp_path_factory.mktemp("recipe") / "tiny.toml", TINY)
    return Tiny(cache, attrbank.run_all(dataset="demo", config=recipe, cache=cache))


@pytest.fixture
def tiny(trained, tmp_path):
    """A copy of that cache."""
    shutil.copytree(trained.cache, tmp_path / "cache")
    return Tiny(tmp_path / "cache", trained.result)


@pytest.fixture(scope="session")
def frozen(tmp_path_factory):
    """The `quick` recipe with a small random backbone. Tests must not change this cache: they take `quick`."""
    cache = tmp_path_factory.mktemp("frozen")
    return Tiny(cache, attrbank.run_all(dataset="demo", config="quick", settings=SMALL_QUICK, cache=cache))


@pytest.fixture
def quick(frozen, tmp_path):
    shutil.copytree(frozen.cache, tmp_path / "cache")
    return Tiny(tmp_path / "cache", frozen.result)


@pytest.fixture(scope="session")
def queried(tmp_path_factory):
    """The `siglip` recipe with a small random backbone. Tests must not change this cache: they take `siglip`."""
    cache = tmp_path_factory.mktemp("queried")
    return Tiny(cache, attrbank.run_all(**siglip_options(cache), workers=1))


@pytest.fixture
def siglip(queried, tmp_path):
    shutil.copytree(queried.cache, tmp_path / "cache")
    return Tiny(tmp_path / "cache", queried.result)


@pytest.fixture(scope="session")
def hub_folder(tmp_path_factory):
    from tiny_hub import write_hub

    return write_hub(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def hub(hub_folder, monkeypatch):
    """Gives `test_vit` pretrained weights and a text tower."""
    from tiny_hub import use_hub

    use_hub(monkeypatch, hub_folder)


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    return Path(attrbank.export_model(tmp_path_factory.mktemp("export") / "model", **trained.options)["path"])


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """The label files of the real data sets, without their images."""
    archives = list(Path(os.environ.get("ATTRBANK_TEST_DATA", "absent")).glob("*.tar.gz"))
    if not archives:
        pytest.skip("ATTRBANK_TEST_DATA does not name a folder with the archives of real data")
    folder = tmp_path_factory.mktemp("real")
    for archive in archives:
        with tarfile.open(archive) as tar:
            tar.extractall(
                folder, (member for member in tar if not member.name.endswith((".png", ".jpg"))), filter="data"
            )
    return folder


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, request):
    """A tab with storage of its own, on a desktop unless a test names one of SCREENS."""
    screen = getattr(request, "param", "desktop")
    context = browser.new_context(viewport=SCREENS[screen], has_touch=screen == "phone")
    yield context.new_page()
    context.close()
