"""Local workers, a real Dask scheduler with two workers, and a real S3 server, all on the loopback address."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr

import attrbank
from attrbank.execution import workers as cluster
from attrbank.heads.refit.losses import Bce
from helpers import COMMAND, SMALL_QUICK, TINY, cli, reader_of, refusal, sets, weight_of

IMPORT_PATH = os.pathsep.join([str(Path(__file__).parent), *sys.path])  # so that workers can import this file
# Python imports sitecustomize at start-up, so this reaches every process started after it is on the path.
DIE_WITH_A_PART_WRITTEN = """
import os, signal, sys

def die_once(event, arguments):
    if event == "os.rename" and os.path.basename(arguments[1]).startswith(("trajectory-", "shard-")):
        try:
            os.mkdir({marker!r})
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die_once)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def dying_worker(tmp_path, monkeypatch):
    """Make the first new process that finishes a trajectory or some features die before their file is in place."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(DIE_WITH_A_PART_WRITTEN.format(marker=str(tmp_path / "died")))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


@contextmanager
def running(*commands):
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), IMPORT_PATH]))
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path}
    processes = [psutil.Popen([sys.executable, "-m", *c], env=environment, stderr=subprocess.DEVNULL) for c in commands]
    try:
        yield processes
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


@contextmanager
def s3_server(port):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()  # returns once it is listening
    try:
        yield
    finally:
        server.stop()


@contextmanager
def dask_cluster():
    from distributed import Client

    port = free_port()
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    worker = ["dask", "worker", address, "--nthreads", "1", "--no-nanny", *local]
    with running(["dask", "scheduler", "--port", str(port), *local], worker, worker) as processes:
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes[1:]


class DiesOnce(Bce):
    """Kills the first worker process that uses it."""

    def __init__(self):
        self.marker, self.parent = Path("died").absolute(), os.getpid()

    def gradient(self, logits, labels, centroid):
        if os.getpid() != self.parent:
            with suppress(FileExistsError):
                self.marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().gradient(logits, labels, centroid)


def stage2_losing_a_worker(tiny, *options):
    """Hold the bank equal to the undisturbed one, and return the log."""
    done = cli("stage2", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY), "--force", "--json", *options)
    assert Path("died").exists()
    found, expected = reader_of(json.loads(done.stdout)["path"]), reader_of(tiny.result["stage2"]["path"])
    for name in ("attributes/3/positive_image", "attributes/3/negative_step"):
        assert np.array_equal(found.read(name), expected.read(name))
    assert np.abs(found.side(3, 0).read().astype(int) - expected.side(3, 0).read()).mean() < 0.05
    metrics = attrbank.run_refit(bank=found.result.location, settings=TINY, workers=1)["metrics"]
    assert metrics["refit"]["test"]["mA"] == pytest.approx(tiny.result["metrics"]["refit"]["test"]["mA"], abs=0.1)
    return done.stderr


@pytest.mark.slow
def test_local_stage2_survives_a_killed_worker(tiny, dying_worker):
    assert "worker process died" in stage2_losing_a_worker(tiny, "--workers", 2)


def test_one_worker_and_two_give_the_same_head(trained):
    forked = subprocess.run(
        [*COMMAND, "refit", "--bank", trained.bank, "--workers", "2", "--json"], capture_output=True, check=True
    )
    weight = weight_of(json.loads(forked.stdout))
    for workers in (1, 2):
        assert np.array_equal(weight_of(attrbank.run_refit(bank=trained.bank, workers=workers, force=True)), weight)


@pytest.mark.skipif(sys.platform != "linux", reason="refit forks its workers on Linux only")
def test_a_local_sweep_survives_a_killed_worker(trained):
    program = f"""
import attrbank, test_distributed
losses = {{"dies": test_distributed.DiesOnce()}}
sweep = attrbank.run_sweep({{"refit.loss": ["bce", "dies"]}}, bank={str(trained.bank)!r}, workers=2, losses=losses)
print(sweep["runs"][0]["metrics"] == sweep["runs"][1]["metrics"])
"""
    environment = os.environ | {"PYTHONPATH": IMPORT_PATH}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert done.stdout == "True\n" and "worker process died" in done.stderr


@pytest.mark.slow
def test_a_cluster_gives_the_same_sweep_though_a_worker_is_killed(trained):
    options = {"grid": {"refit.loss": ["dies", "eq4"]}, "bank": trained.bank, "losses": {"dies": DiesOnce()}}
    with dask_cluster() as (address, workers):
        remote = attrbank.run_sweep(**options, scheduler=address)["runs"]
        assert sorted(worker.poll() is None for worker in workers) == [False, True]
    for ours, theirs in zip(attrbank.run_sweep(**options, workers=1, cache="local")["runs"], remote, strict=True):
        assert np.array_equal(weight_of(ours), weight_of(theirs))


@pytest.mark.slow
def test_stage2_on_a_cluster_survives_a_killed_worker(tiny, dying_worker):
    with dask_cluster() as (address, workers):
        assert "Traceback" not in stage2_losing_a_worker(tiny, "--scheduler", address)
        assert sorted(worker.poll() is None for worker in workers) == [False, True]


@pytest.mark.slow
def test_frozen_features_on_a_cluster_are_the_same_and_survive_a_killed_worker(frozen, dying_worker):
    with dask_cluster() as (address, workers):
        attrbank.run_stage1(dataset="demo", config="quick", settings=SMALL_QUICK, scheduler=address)
        assert sorted(worker.poll() is None for worker in workers) == [False, True]
    (found,), (expected,) = (cache.glob("features/[!.]*") for cache in (Path("cache"), frozen.cache))
    assert found.name == expected.name
    np.testing.assert_allclose(*(zarr.open_array(each / "pooled")[:] for each in (found, expected)), 2e-3, 1e-4)


def test_an_unreachable_scheduler_gives_a_message(trained, monkeypatch):
    monkeypatch.setattr(cluster, "CLUSTER_TIMEOUT_SECONDS", 0.3)
    message = refusal("refit", "--bank", trained.bank, "--scheduler", f"tcp://127.0.0.1:{free_port()}")
    assert "Cannot reach the Dask scheduler" in message


@pytest.mark.slow
def test_a_bank_on_s3_refits_to_the_same_metrics_and_leaks_no_credentials(trained, monkeypatch):
    import boto3

    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    url = "s3://SOMEKEY:very/secret@banks/demo"
    with s3_server(port):
        storage = boto3.client("s3", "us-east-1", aws_access_key_id="any", aws_secret_access_key="any")
        storage.create_bucket(Bucket="banks")
        for file in filter(Path.is_file, trained.bank.rglob("*")):
            key = f"demo/{file.relative_to(trained.bank).as_posix()}"
            storage.put_object(Bucket="banks", Key=key, Body=file.read_bytes(), ACL="public-read")
        done = cli("refit", "--bank", url, "--json")
        assert json.loads(done.stdout)["metrics"] == trained.result["metrics"]
        texts = [
            done.output,
            cli("bank", "info", "--bank", url).output,
            refusal("refit", "--bank", url.replace("banks", "absent")),
        ]
        assert "s3://absent/demo is no bank" in texts[-1]
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
            monkeypatch.delenv(name, raising=False)
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
            monkeypatch.setenv(name, "absent")
        assert "read as a public one" in cli("bank", "verify", "--bank", "s3://banks/demo").stderr
    texts.append(refusal("refit", "--bank", url))
    assert "Cannot read manifest.json from s3://banks/demo" in texts[-1]
    texts += [file.read_text() for file in Path("cache").rglob("*.json")]
    assert not [text for text in texts if "secret" in text or "SOMEKEY" in text]
