"""From image files to a CSV, JSON Lines or a callback, a batch at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.images import UnreadableImage, cropped, open_rgb
from attrbank.execution.progress import Progress
from attrbank.execution.workers import usable_cores
from attrbank.inference.model import Runner, batched
from attrbank.inference.sources import Box, Frame
from attrbank.store.files import replacing
from attrbank.store.spreadsheet import write_csv

LISTED_FAILURES = 100
Record = dict[str, Any]


@dataclass
class Stream:
    runner: Runner
    batch_size: int
    predicted: int = 0
    failed: int = 0
    failures: list[dict[str, str]] = field(default_factory=list)

    def deliver(
        self,
        frames: Iterable[Frame],
        out: Path | None,
        has_boxes: bool = False,
        on_record: Callable[[Record], None] | None = None,
    ) -> dict[str, Any]:
        records, kept = self._records(frames), list[Record]()
        if out is None:
            for record in records:
                (on_record or kept.append)(record)
        elif out.suffix.lower() == ".csv":
            names = self.runner.bundle.meta.attributes
            header = [
                "image",
                *names,
                *(f"p({name})" for name in names),
                *(["left", "top", "right", "bottom"] * has_boxes),
            ]
            write_csv(
                out,
                header,
                ([r["image"], *r["labels"].values(), *r["probabilities"].values(), *r.get("box", ())] for r in records),
            )
        else:
            with replacing(out) as temporary, temporary.open("w", encoding="utf-8") as file:
                file.writelines(json.dumps(record) + "\n" for record in records)
        result = {
            "path": out and str(out),
            "predicted": self.predicted,
            "failed": self.failed,
            "failures": self.failures,
        }
        return result if out or on_record else result | {"predictions": kept}

    def _records(self, frames: Iterable[Frame]) -> Iterator[Record]:
        names = self.runner.bundle.meta.attributes
        with Progress("Predicting", None, "images") as bar:
            for batch in batched(self._readable(frames), self.batch_size):
                found = self.runner.predictions(self.runner.logits([pixels for _, _, pixels in batch])[0])
                rows = zip(
                    batch,
                    found.decisions.astype(int).tolist(),
                    found.probabilities.astype(float).round(6).tolist(),
                    strict=True,
                )
                for (name, box, _), decisions, probabilities in rows:
                    yield {"image": name, **({"box": list(box)} if box else {})} | {
                        "labels": dict(zip(names, decisions, strict=True)),
                        "probabilities": dict(zip(names, probabilities, strict=True)),
                    }
                self.predicted += len(batch)
                bar.update(len(batch))
        if not self.predicted:
            raise AttrbankError(
                "No image could be read, so nothing was written." if self.failed else "The inputs list no image."
            )

    def _readable(self, frames: Iterable[Frame]) -> Iterator[tuple[str, Box | None, np.ndarray]]:
        # On a CPU the network has the cores, and threads that decode beside it would only hold it up.
        threads = 1 if self.runner.engine.on_cpu else usable_cores()
        with ThreadPoolExecutor(threads) as pool:
            decode = map if threads == 1 else pool.map
            started = (decode(self._decode, some) for some in batched(frames, self.batch_size))
            # Pairing starts each batch early, so that the pool decodes it while the device runs the one before.
            decoded = chain.from_iterable(batch for batch, _ in pairwise(chain(started, [iter(())])))
            for name, box, pixels in chain.from_iterable(decoded):
                if isinstance(pixels, np.ndarray):
                    yield name, box, pixels
                    continue
                log.warning(f"Skipping {name}: {pixels}.")
                self.failed += 1
                if self.failed <= LISTED_FAILURES:
                    self.failures.append({"image": name, "reason": pixels})

    def _decode(self, frame: Frame) -> list[tuple[str, Box | None, np.ndarray | str]]:
        """The pixels of each of a frame's boxes, or why there are none."""
        try:
            image = open_rgb(frame.path)
        except UnreadableImage as error:
            return [(frame.name, None, str(error))]
        decoded: list[tuple[str, Box | None, np.ndarray | str]] = []
        for box in frame.boxes:
            try:
                decoded.append(
                    (frame.name, box, self.runner.bundle.pixels(image if box is None else cropped(image, box)))
                )
            except UnreadableImage as error:
                decoded.append((frame.name, box, str(error)))
                continue
            if box and (min(box) < 0 or box[2] > image.width or box[3] > image.height):
                log.warning(f"{frame.name}: the box {box} reaches outside its frame, and was cut to it.")
        return decoded
