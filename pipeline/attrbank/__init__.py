"""Label-balanced attribute recognition from cached feature banks.

The names in `__all__` are the whole public API. They load on first use, so that importing attrbank costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "AttrbankError": "errors",
    "run_stage1": "training.stage1",
    "run_stage2": "training.stage2",
    "run_refit": "refit.run",
    "run_all": "stages",
    "cache_status": "store.status",
    "clean_cache": "store.clean",
    "open_bank": "bank.reader",
    "bank_info": "bank.info",
    "verify_bank": "bank.verify",
    "check_data": "data.check",
    "import_bank": "importing.run",
    "run_sweep": "refit.sweep",
    "run_decorrelate": "refit.decorrelation.run",
    "run_study": "study.run",
    "run_extend": "refit.extend",
    "evaluate": "inference.evaluate",
    "export_model": "inference.export",
    "load_model": "inference.model",
    "predict_files": "inference.predict",
    "write_report": "evaluation.report.page",
    "Loss": "refit.losses",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'attrbank' has no attribute {name!r}")
    return getattr(import_module(f"attrbank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
