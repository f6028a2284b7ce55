"""Label-balanced attribute recognition from cached feature banks.

The names in `__all__` are the whole public API. They load on first use, so that importing attrbank costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from attrbank.core.telemetry import switch_off_telemetry
from attrbank.core.version import VERSION

if TYPE_CHECKING:  # what editors and type checkers see
    from attrbank.api.audit import audit_labels as audit_labels
    from attrbank.api.bank_labels import bank_labels as bank_labels
    from attrbank.api.banks import add_to_bank as add_to_bank
    from attrbank.api.banks import bank_info as bank_info
    from attrbank.api.banks import import_bank as import_bank
    from attrbank.api.banks import verify_bank as verify_bank
    from attrbank.api.cache import cache_status as cache_status
    from attrbank.api.cache import clean_cache as clean_cache
    from attrbank.api.cache import name_result as name_result
    from attrbank.api.cache import show_result as show_result
    from attrbank.api.data import check_data as check_data
    from attrbank.api.decorrelate import run_decorrelate as run_decorrelate
    from attrbank.api.describe import describe_dataset as describe_dataset
    from attrbank.api.distill import run_distill as run_distill
    from attrbank.api.evaluate import evaluate as evaluate
    from attrbank.api.export import export_model as export_model
    from attrbank.api.extend import run_extend as run_extend
    from attrbank.api.predict import predict_files as predict_files
    from attrbank.api.refit import run_refit as run_refit
    from attrbank.api.refit import run_sweep as run_sweep
    from attrbank.api.relabel import relabel_bank as relabel_bank
    from attrbank.api.report import write_report as write_report
    from attrbank.api.search import search_predictions as search_predictions
    from attrbank.api.stages import run_all as run_all
    from attrbank.api.stages import run_stage1 as run_stage1
    from attrbank.api.stages import run_stage2 as run_stage2
    from attrbank.api.study import run_study as run_study
    from attrbank.api.suggest import suggest_labels as suggest_labels
    from attrbank.api.track import track_video as track_video
    from attrbank.app.serving import serve_model as serve_model
    from attrbank.app.teaching import run_app as run_app
    from attrbank.bank.sampler import open_bank as open_bank
    from attrbank.core.messages import AttrbankError as AttrbankError
    from attrbank.heads.classifiers import Classifier as Classifier
    from attrbank.heads.classifiers import Linear as Linear
    from attrbank.heads.refit.losses import Loss as Loss
    from attrbank.inference.predict import load_model as load_model

__version__ = VERSION

switch_off_telemetry()  # here, since every module of ours is imported after this one

_PUBLIC = {
    "api.banks": ["add_to_bank", "bank_info", "import_bank", "verify_bank"],
    "api.cache": ["cache_status", "clean_cache", "name_result", "show_result"],
    "api.data": ["check_data"],
    "api.decorrelate": ["run_decorrelate"],
    "api.distill": ["run_distill"],
    "api.evaluate": ["evaluate"],
    "api.export": ["export_model"],
    "api.audit": ["audit_labels"],
    "api.bank_labels": ["bank_labels"],
    "api.describe": ["describe_dataset"],
    "api.extend": ["run_extend"],
    "api.relabel": ["relabel_bank"],
    "api.suggest": ["suggest_labels"],
    "api.predict": ["predict_files"],
    "api.search": ["search_predictions"],
    "api.refit": ["run_refit", "run_sweep"],
    "api.report": ["write_report"],
    "api.stages": ["run_all", "run_stage1", "run_stage2"],
    "api.track": ["track_video"],
    "api.study": ["run_study"],
    "app.serving": ["serve_model"],
    "app.teaching": ["run_app"],
    "bank.sampler": ["open_bank"],
    "core.messages": ["AttrbankError"],
    "heads.classifiers": ["Classifier", "Linear"],
    "heads.refit.losses": ["Loss"],
    "inference.predict": ["load_model"],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)

if not TYPE_CHECKING:  # or a misspelt name would pass as Any

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'attrbank' has no attribute {name!r}")
        return getattr(import_module(f"attrbank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
