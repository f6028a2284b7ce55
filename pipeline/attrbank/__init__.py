"""Label-balanced attribute recognition from cached feature banks.

The names in `__all__` are the whole public API. They load on first use, so that importing attrbank costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from attrbank.core.version import VERSION

if TYPE_CHECKING:  # what editors and type checkers see
    from attrbank.api.banks import add_to_bank as add_to_bank
    from attrbank.api.banks import bank_info as bank_info
    from attrbank.api.banks import bank_labels as bank_labels
    from attrbank.api.banks import import_bank as import_bank
    from attrbank.api.banks import verify_bank as verify_bank
    from attrbank.api.cache import cache_status as cache_status
    from attrbank.api.cache import clean_cache as clean_cache
    from attrbank.api.cache import name_result as name_result
    from attrbank.api.cache import show_result as show_result
    from attrbank.api.data import check_data as check_data
    from attrbank.api.decorrelate import run_decorrelate as run_decorrelate
    from attrbank.api.evaluate import evaluate as evaluate
    from attrbank.api.export import export_model as export_model
    from attrbank.api.labels import audit_labels as audit_labels
    from attrbank.api.labels import relabel_bank as relabel_bank
    from attrbank.api.labels import run_extend as run_extend
    from attrbank.api.labels import suggest_labels as suggest_labels
    from attrbank.api.predict import predict_files as predict_files
    from attrbank.api.predict import search_predictions as search_predictions
    from attrbank.api.refit import run_refit as run_refit
    from attrbank.api.refit import run_sweep as run_sweep
    from attrbank.api.report import write_report as write_report
    from attrbank.api.stages import run_all as run_all
    from attrbank.api.stages import run_stage1 as run_stage1
    from attrbank.api.stages import run_stage2 as run_stage2
    from attrbank.api.study import run_study as run_study
    from attrbank.bank.sampler import open_bank as open_bank
    from attrbank.core.errors import AttrbankError as AttrbankError
    from attrbank.heads.refit.losses import Loss as Loss
    from attrbank.inference.model import load_model as load_model

__version__ = VERSION

_HOMES = {
    "AttrbankError": "core.errors",
    "Loss": "heads.refit.losses",
    "open_bank": "bank.sampler",
    "load_model": "inference.model",
    "run_stage1": "api.stages",
    "run_stage2": "api.stages",
    "run_refit": "api.refit",
    "run_all": "api.stages",
    "cache_status": "api.cache",
    "clean_cache": "api.cache",
    "bank_info": "api.banks",
    "bank_labels": "api.banks",
    "verify_bank": "api.banks",
    "check_data": "api.data",
    "import_bank": "api.banks",
    "run_sweep": "api.refit",
    "run_decorrelate": "api.decorrelate",
    "run_study": "api.study",
    "run_extend": "api.labels",
    "audit_labels": "api.labels",
    "relabel_bank": "api.labels",
    "add_to_bank": "api.banks",
    "suggest_labels": "api.labels",
    "show_result": "api.cache",
    "name_result": "api.cache",
    "evaluate": "api.evaluate",
    "export_model": "api.export",
    "predict_files": "api.predict",
    "search_predictions": "api.predict",
    "write_report": "api.report",
}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:  # or a misspelt name would pass as Any

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'attrbank' has no attribute {name!r}")
        return getattr(import_module(f"attrbank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
