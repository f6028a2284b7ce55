"""A limit of Windows, played on any system."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

from attrbank.execution import workers


def test_a_pool_on_windows_has_61_processes_at_most(monkeypatch):
    sizes = []

    def pool(count, *_):
        sizes.append(count)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr(workers, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(workers.futures, "ProcessPoolExecutor", pool)
    results = workers.Workers(64).run([partial(abs, -number) for number in range(70)], "Work", "tasks", fresh=True)
    assert results == list(range(70)) and sizes == [61]
