"""What takes the commands' own path through a bank: exports, the table of labels, and the audit."""

import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from attrbank.api.audit import audit_labels
from attrbank.api.bank_labels import label_columns
from attrbank.api.distill import run_distill
from attrbank.api.export import export_model
from attrbank.api.stages import run_all
from attrbank.app.activity import Activity
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import ids_by_name
from attrbank.resolve.resolver import parse_request
from attrbank.store.files import write_csv
from attrbank.workflow.banks import choose_bank

Kind = Literal["model", "small-model", "labels", "audit"]
MOST_SUSPECTS = 1000


@dataclass
class Job:
    """One run of a kind. Its files lie in a `folder` of its own, which goes when the app ends."""

    kind: Kind
    options: dict[str, Any]
    folder: Path
    file: Path | None = None
    remarks: list[str] = field(default_factory=list)
    suspects: list[tuple[str, str]] = field(default_factory=list)  # the id of each picture, and the attribute

    def __call__(self, activity: Activity) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        activity.step = "Fitting the model on all answers"
        head = run_all(**self.options)["key"]
        work: dict[Kind, Callable[[Activity, str], None]] = {
            "model": self._export,
            "small-model": self._distil,
            "labels": self._write_labels,
            "audit": self._audit,
        }
        work[self.kind](activity, head)

    def _export(self, activity: Activity, head: str, is_small: bool = False) -> None:
        activity.step = "Exporting"
        export = self.folder / self.kind
        result = export_model(export, from_key=head, onnx=is_small, int8=is_small, **self.options)
        if result["unchecked"]:
            self.remarks.append(f"Unchecked, for lack of blind answers: {', '.join(result['unchecked'])}.")
        if result["no_better_than_chance"]:
            self.remarks.append(f"No better than chance: {', '.join(result['no_better_than_chance'])}.")
        with zipfile.ZipFile(export.with_suffix(".zip"), "w") as archive:  # weights hardly compress
            for file in sorted(export.iterdir()):
                archive.write(file, f"{export.name}/{file.name}")
        shutil.rmtree(export)
        self.file = export.with_suffix(".zip")

    def _distil(self, activity: Activity, head: str) -> None:
        activity.step = "Teaching a small model"
        self._export(activity, run_distill(from_key=head, **self.options)["key"], is_small=True)

    def _write_labels(self, activity: Activity, _head: str) -> None:
        choice = choose_bank(parse_request(self.options))
        columns = label_columns(BankReader(choice.result), choice.data, Path.cwd())
        write_csv(self.folder / "labels.csv", list(columns), zip(*columns.values(), strict=True))
        self.file = self.folder / "labels.csv"

    def _audit(self, activity: Activity, _head: str) -> None:
        activity.step = "Looking for labels that may be wrong"
        suspects = audit_labels(top=MOST_SUSPECTS, **self.options)["suspects"]
        bank = BankReader(choose_bank(parse_request(self.options)).result)
        rows = {name: row for row, name in enumerate(distinct_names(bank))}
        doubted = [each for each in suspects if abs(each["label"] - each["probability"]) > 0.5]
        ids = ids_by_name(bank, [rows[each["image"]] for each in doubted]) or {}
        self.suspects = [(ids[each["image"]], each["attribute"]) for each in doubted]
