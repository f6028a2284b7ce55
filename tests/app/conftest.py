import pytest
from teaching_data import APP_SETTINGS, write_figures

from helpers import sets
from running_app import RunningApp


@pytest.fixture(scope="module")
def app(hub_folder, tmp_path_factory):
    """One app for a module's tests, on crops/ in a folder of its own. Each test describes attributes of its own."""
    folder = tmp_path_factory.mktemp("project")
    write_figures(folder / "crops")
    with RunningApp(hub_folder, "--dataset", "crops", *sets(APP_SETTINGS), folder=folder) as running:
        running.wait()
        yield running
