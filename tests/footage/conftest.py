import pytest

from scripted_footage import use_colour_detector


@pytest.fixture
def detector(monkeypatch, tmp_path_factory):
    return use_colour_detector(monkeypatch, tmp_path_factory.mktemp("detector"))
