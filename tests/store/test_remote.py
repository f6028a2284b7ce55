"""Banks over HTTP, from a server of the test's own that fails."""

import itertools
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

import attrbank
from attrbank.store import remote
from helpers import refusal


@contextmanager
def serving(folder, fault):
    """`fault` gives a status, "short" or None for each request's number. Yields the address and the faults so far."""
    numbers, faults = itertools.count(), []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.path = urlsplit(self.path).path  # a proxy is sent the whole address
            self.fault = fault(next(numbers))
            faults.extend(filter(None, [self.fault]))
            self.send_error(self.fault) if isinstance(self.fault, int) else super().do_GET()

        def copyfile(self, source, output):
            content = source.read()
            output.write(content[: len(content) // 2] if self.fault else content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", faults
        finally:
            server.shutdown()


def test_a_server_that_fails_now_and_then_gives_the_figures_from_disk(tiny):
    with serving(tiny.bank, lambda number: {0: 503, 10: 500, 15: "short"}.get(number % 20)) as (address, faults):
        found = attrbank.run_refit(bank=address, cache="other")
    assert found["metrics"] == attrbank.run_refit(bank=tiny.bank)["metrics"] and set(faults) == {500, 503, "short"}


@pytest.mark.parametrize(("status", "requests"), [(503, remote.ATTEMPTS), (403, 1)])
def test_a_server_that_stays_down_gets_a_clear_error(tmp_path, monkeypatch, status, requests):
    monkeypatch.setattr(remote, "FIRST_WAIT_SECONDS", 0.001)
    with serving(tmp_path, lambda _: status) as (address, faults):
        message = refusal("refit", "--bank", address)
    assert f"Cannot read manifest.json from {address}" in message and str(status) in message and len(faults) == requests


def test_http_proxy_is_used(tiny, monkeypatch):
    with serving(tiny.bank, lambda _: None) as (address, _):
        monkeypatch.setenv("http_proxy", address)
        monkeypatch.setenv("no_proxy", "")
        with serving(tiny.bank, lambda _: 403) as (direct, refused):
            assert attrbank.bank_info(bank=direct)["key"] == tiny.result["stage2"]["key"] and not refused
