"""`attrbank app` as a process of its own, with the tiny dual encoder and the detector of colours.

usage: python running_app.py HUB_FOLDER OPTION...
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import mkdtemp

import httpx

TESTS = Path(__file__).parent


class RunningApp:
    def __init__(self, hub_folder, *options, port=0, folder=None):
        self.command = [sys.executable, TESTS / "running_app.py", hub_folder, *map(str, options), "--no-browser"]
        self.port, self.folder = port, Path(folder or Path.cwd())
        self.start()

    def start(self):
        """Start it, and after a kill on the same port."""
        with (self.folder / "app.log").open("a") as log:
            command = [*self.command, "--port", str(self.port)]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=log, text=True)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.log()
        self.port = httpx.URL(self.address).port
        self.client = httpx.Client(base_url=self.address, trust_env=False, timeout=120)

    def log(self):
        return (self.folder / "app.log").read_text()

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def get(self, path, **query):
        return self._checked(self.client.get(path, params=query))

    def post(self, path, **body):
        return self._checked(self.client.post(path, json=body))

    def _checked(self, response):
        assert response.status_code == 200, response.text + self.log()
        return response.json()

    def wait(self, is_done=lambda state: state["can_search"] and not state["loading"]["is_running"]):
        deadline = time.monotonic() + 300
        while not is_done(state := self.get("state")):
            assert not state["loading"]["error"] and time.monotonic() < deadline, self.log()
            time.sleep(0.1)
        return state

    def run_job(self, kind):
        self.post(f"jobs/{kind}")
        job = self.wait(lambda state: not state["jobs"][kind]["is_running"])["jobs"][kind]
        assert job["error"] is None, self.log()
        return job


if __name__ == "__main__":
    import pytest

    from attrbank_cli.main import main
    from scripted_footage import use_colour_detector
    from tiny_hub import use_hub

    patches = pytest.MonkeyPatch()
    use_hub(patches, Path(sys.argv[1]))
    use_colour_detector(patches, mkdtemp(dir="."))
    main(["app", *sys.argv[2:]])
