"""Label-balanced attribute recognition from cached feature banks.

The names in `__all__` are the whole public API. They load on first use, so that importing attrbank costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from attrbank.core.version import VERSION

if TYPE_CHECKING:  # what editors and type checkers see
    from attrbank.bank.public import open_bank as open_bank
    from attrbank.commands.audit import audit_labels as audit_labels
    from attrbank.commands.bank_add import add_to_bank as add_to_bank
    from attrbank.commands.bank_import import import_bank as import_bank
    from attrbank.commands.bank_info import bank_info as bank_info
    from attrbank.commands.bank_labels import bank_labels as bank_labels
    from attrbank.commands.bank_verify import verify_bank as verify_bank
    from attrbank.commands.clean import clean_cache as clean_cache
    from attrbank.commands.data_check import check_data as check_data
    from attrbank.commands.decorrelate import run_decorrelate as run_decorrelate
    from attrbank.commands.evaluate import evaluate as evaluate
    from attrbank.commands.export import export_model as export_model
    from attrbank.commands.extend import run_extend as run_extend
    from attrbank.commands.name import name_result as name_result
    from attrbank.commands.predict import predict_files as predict_files
    from attrbank.commands.refit import run_refit as run_refit
    from attrbank.commands.relabel import relabel_bank as relabel_bank
    from attrbank.commands.report import write_report as write_report
    from attrbank.commands.run import run_all as run_all
    from attrbank.commands.search import search_predictions as search_predictions
    from attrbank.commands.show import show_result as show_result
    from attrbank.commands.stage1 import run_stage1 as run_stage1
    from attrbank.commands.stage2 import run_stage2 as run_stage2
    from attrbank.commands.status import cache_status as cache_status
    from attrbank.commands.study import run_study as run_study
    from attrbank.commands.suggest import suggest_labels as suggest_labels
    from attrbank.commands.sweep import run_sweep as run_sweep
    from attrbank.core.errors import AttrbankError as AttrbankError
    from attrbank.heads.refit.losses import Loss as Loss
    from attrbank.inference.model import load_model as load_model

__version__ = VERSION

_HOMES = {
    "AttrbankError": "core.errors",
    "Loss": "heads.refit.losses",
    "open_bank": "bank.public",
    "load_model": "inference.model",
    "run_stage1": "commands.stage1",
    "run_stage2": "commands.stage2",
    "run_refit": "commands.refit",
    "run_all": "commands.run",
    "cache_status": "commands.status",
    "clean_cache": "commands.clean",
    "bank_info": "commands.bank_info",
    "bank_labels": "commands.bank_labels",
    "verify_bank": "commands.bank_verify",
    "check_data": "commands.data_check",
    "import_bank": "commands.bank_import",
    "run_sweep": "commands.sweep",
    "run_decorrelate": "commands.decorrelate",
    "run_study": "commands.study",
    "run_extend": "commands.extend",
    "audit_labels": "commands.audit",
    "relabel_bank": "commands.relabel",
    "add_to_bank": "commands.bank_add",
    "suggest_labels": "commands.suggest",
    "show_result": "commands.show",
    "name_result": "commands.name",
    "evaluate": "commands.evaluate",
    "export_model": "commands.export",
    "predict_files": "commands.predict",
    "search_predictions": "commands.search",
    "write_report": "commands.report",
}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:  # or a misspelt name would pass as Any

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'attrbank' has no attribute {name!r}")
        return getattr(import_module(f"attrbank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
