"""Label-balanced attribute recognition from cached feature banks.

The names in `__all__` are the whole public API. They load on first use, so that importing attrbank costs nothing.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "AttrbankError": "core.errors",
    "run_stage1": "commands.stage1",
    "run_stage2": "commands.stage2",
    "run_refit": "commands.refit",
    "run_all": "commands.run",
    "cache_status": "commands.status",
    "clean_cache": "store.clean",
    "open_bank": "bank.reader",
    "bank_info": "commands.bank_info",
    "verify_bank": "bank.verify",
    "check_data": "data.check",
    "import_bank": "extraction.importing.build",
    "run_sweep": "heads.refit.sweep",
    "run_decorrelate": "heads.decorrelation.fit",
    "run_study": "commands.study",
    "run_extend": "heads.extend",
    "evaluate": "inference.evaluate",
    "export_model": "inference.export",
    "load_model": "inference.model",
    "predict_files": "inference.predict",
    "write_report": "report.page",
    "Loss": "heads.refit.losses",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'attrbank' has no attribute {name!r}")
    return getattr(import_module(f"attrbank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
