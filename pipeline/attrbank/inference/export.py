"""One folder that predicts anywhere, with its model card."""

import shutil
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace as with_fields
from safetensors.numpy import save

from attrbank.core.labels import has_label, label_counts
from attrbank.core.messages import needs_extra
from attrbank.core.text import markdown_table, markdown_text
from attrbank.core.version import VERSION
from attrbank.evaluation.comparison import Slices, slice_tables
from attrbank.evaluation.metrics import HEAD_NAMES, METRICS
from attrbank.evaluation.scores import Scores, score, score_baselines
from attrbank.evaluation.verdicts import no_better_than_chance
from attrbank.footage.detector_files import DetectorChoice
from attrbank.inference.bundle import CARD, HEADS, META, ONNX, Bundle, ExportMeta
from attrbank.inference.scoring import Int8Report, OwnImages
from attrbank.settings.values import Flat
from attrbank.store.files import replace_folder, staging_folder, write_json
from attrbank.store.known_images import KnownImages
from attrbank.store.records import SPEC, NetworkSpec
from attrbank.store.result import Manifest, write_manifest

LIMITS = """\
- It guesses from appearance. Attributes such as gender and age are guesses at how a labeller would describe a
  picture, not facts about a person. Do not base decisions about people on them.
- It errs unevenly across attributes, people, cameras and places. The metrics hold for images like the evaluated
  ones, and are optimistic where test images show people who are also in train.
- A label-balanced head says yes too often for a rare attribute: see each attribute's precision.
- It expects one cropped subject an image, and answers for any image whatever.
- The data's terms carry over to this model. PETA and RAP are for research only.
"""


def _model_card(bundle: Bundle, scores: Scores, int8: Int8Report | None, slices: list[Slices]) -> str:
    meta, point, settings = bundle.meta, bundle.meta.operating_point, bundle.model.manifest.settings
    spec, splits = bundle.spec, scores.splits()
    decisions = point.decisions(scores.logits, scores.exclusive)
    exported = score(scores, scores.logits, decisions)
    heads = score_baselines(scores) | {"this model": exported}
    summary = (
        [split, HEAD_NAMES.get(name, name), *scored.summary[split].values()]
        for split in splits
        for name, scored in heads.items()
    )
    is_scored = (scores.checked().labels >= 0).any()
    synthetic = " (synthetic)" if settings["data.format"] == "demo" else ""
    evaluated = ", ".join(f"{has_label(scores.labels[rows]).sum():,} {split}" for split, rows in splits.items()) or "no"
    phrases = settings.get("data.phrases", {})
    basis = "on the answers so far, where there are any" if phrases else "to real label rates"
    sections = [
        f"# Attribute recogniser for {markdown_text(settings['data.name'])}{synthetic}",
        f"Made by attrbank {VERSION}: {_how_made(spec, meta, settings)} on partition {settings['data.partition']} "
        f"and scored on {evaluated} labelled images. Operating point: {markdown_text(point.asked)}. Probabilities are "
        + (f"calibrated {basis}." if point.calibrated else "not calibrated to real label rates."),
        "```sh\nattrbank predict THIS_FOLDER photos/ --out predictions.csv\n```",
        "## Metrics in float32" if int8 else "## Metrics",
        markdown_table(["split", "head", *METRICS], summary) if is_scored else "There are too few held-out labels.",
    ]
    sections += ["## Phrases", markdown_table(["attribute", "phrase"], phrases.items())] if phrases else []
    sections += _int8_section(int8) if int8 else []
    if is_scored and (shown := scores.headline_split()):
        metrics, labels = exported.per_attribute[shown], scores.labels[splits[shown]]
        columns = [
            100 * scores.rates_in(splits[shown]),
            point.probability_thresholds,
            *metrics.values(),
        ]
        cells = [[None if np.isnan(value) else float(value) for value in row] for row in np.transpose(columns)]
        positives = label_counts(labels)[:, 1].tolist()
        rows = ([name, count, *row] for name, count, row in zip(meta.attributes, positives, cells, strict=True))
        sections += [
            f"## Attributes on {shown}",
            markdown_table(["attribute", "positives", "rate %", "threshold", *metrics], rows),
        ]
    for found in slices:
        tables = slice_tables(msgspec.to_builtins(found))
        sections += [f"## By {markdown_text(found.by)}", *(markdown_table(*table) for table in tables)]
    at_chance = no_better_than_chance(scores, decisions, meta.attributes)
    notes = {
        "On held-out labels, these are no better than chance": at_chance,
        "These keep the default threshold": point.too_few if point.asked not in ("default", "count") else [],
        "These are calibrated by their training rate alone": point.too_few if point.calibrated else [],
        "These miss the target on validation": point.unreachable,
        "The most probable member is the answer in": meta.exclusive,
    }
    sections += [f"{note}: {markdown_text(', '.join(names))}." for note, names in notes.items() if names]
    remarks = dict.fromkeys(f"- {markdown_text(remark)}\n" for part in meta.parts for remark in part.remarks)
    return "\n\n".join([*sections, "## Limits", "".join(remarks) + LIMITS + _licences(spec)])


def _how_made(spec: NetworkSpec, meta: ExportMeta, settings: Flat) -> str:
    towers = " and ".join(f"{markdown_text(tower.backbone)} at {tower.height} × {tower.width}" for tower in spec.towers)
    if any(part.is_student for part in meta.parts):
        return f"{towers}, distilled from a larger model"
    trained = f"trained for {settings['stage1.epochs']} epochs"
    if settings.get("data.train_on") == "train+val":
        trained += f", then for {settings['stage1.final_epochs']} with validation too,"
    ways = {
        "shared": "frozen, with heads fitted",
        "queries": "frozen, with queries fitted",
        "joined": "joined, and fitted",
    }
    return f"{towers}, {ways.get(spec.projection, trained)}"


def _licences(spec: NetworkSpec) -> str:
    return "".join(
        f"- The pretrained weights of {markdown_text(tower.backbone)} have the licence "
        f"{markdown_text(tower.licence)}.\n"
        for tower in spec.towers
        if tower.licence
    )


def _int8_section(report: Int8Report) -> list[str]:
    kept = markdown_text(", ".join(report.float_layers)) or "none"
    how = f"calibrated on {report.calibration_images} training images. Left in float32 as sensitive: {kept}"
    sections = [
        "## The int8 graph",
        f"In model.onnx, {report.int8_layers} layers are in int8, "
        f"{how if report.calibration_images else 'but only their weights'}. This folder has no weights for torch.",
    ]
    if report.validation:
        rows = (["val", precision, *metrics.values()] for precision, metrics in report.validation.items())
        sections.append(markdown_table(["split", "backbone", *METRICS], rows))
    return sections + ([caution] if (caution := report.caution()) else [])


def write_export(
    target: Path,
    bundle: Bundle,
    scores: Scores,
    known: KnownImages | None,
    draft: Manifest,
    onnx: bool,
    int8_images: OwnImages | None,
    slices: list[Slices],
    detector: DetectorChoice | None = None,
) -> Int8Report | None:
    """Write an export, and replace `target` once it is whole. With `int8_images` the graph is quantised."""
    int8 = None
    with staging_folder(target) as staging:
        folder = staging / "export"
        folder.mkdir()
        # An int8 export holds only what it runs.
        for name in chain([SPEC], *([] if int8_images else bundle.spec.weight_files())):
            shutil.copyfile(bundle.model.checked_path(name), folder / name)
        if not int8_images:
            (folder / HEADS).write_bytes(save(bundle.tensors))
        if onnx:
            with needs_extra("--onnx", "onnx"):
                from attrbank.inference.graph import write_float32
                from attrbank.inference.int8 import write_int8
            if int8_images:
                int8 = write_int8(bundle, folder / ONNX, int8_images)
            else:
                write_float32(bundle, folder / ONNX)
        if detector:
            with needs_extra("--with-detector", "train,detect,onnx"):
                from attrbank.footage.graph_export import write_detector
            write_detector(detector, folder)
        write_json(folder / META, with_fields(bundle.meta, int8=int8 is not None))
        (folder / CARD).write_text(_model_card(bundle, scores, int8, slices), encoding="utf-8")
        if known:
            known.write(folder)
        write_manifest(folder, draft)
        replace_folder(folder, target)
    return int8
