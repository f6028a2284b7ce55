"""A student's speed beside its teacher's, and beside a bare PP-LCNet at 256 × 192, which is PULC's network and size.

usage: python benchmarks/student_speed.py OUT IMAGE_FOLDER, where OUT is that of student.py

Rates are from files to predictions. One crop is `model.predict` on decoded pixels, with its resizing.
"""

import sys
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image

import attrbank
from attrbank.data.paths import images_under
from attrbank.execution.workers import usable_cores
from attrbank.network.tracing import traced
from measure import timed

ROUNDS, IMAGES = 3, {"teacher": 64, "student": 1984}
out, paths = Path(sys.argv[1]), list(islice(images_under(Path(sys.argv[2])), max(IMAGES.values())))
models = {name: attrbank.load_model(out / name, "cpu") for name in IMAGES}


def rate(name):
    return IMAGES[name] / timed(lambda: models[name].predict(paths[: IMAGES[name]]))[0]


rounds = [{name: rate(name) for name in IMAGES} for _ in range(ROUNDS)]
teacher, student = (median(rates[name] for rates in rounds) for name in IMAGES)
print(f"Images a second: the student {student:.0f}, its teacher {teacher:.1f}, which is {student / teacher:.0f} times.")

peer = timm.create_model("lcnet_100", num_classes=len(models["student"].attributes)).eval()
options, pixels = onnxruntime.SessionOptions(), torch.rand(2, 3, 256, 192)
options.intra_op_num_threads = usable_cores()
session = onnxruntime.InferenceSession(
    traced(peer, pixels, ["logits"], "PP-LCNet").model_proto.SerializeToString(), options
)
crop, inputs = np.asarray(Image.open(paths[0]).convert("RGB")), {"images": pixels[:1].numpy()}
calls = {"the student": lambda: models["student"].predict(crop), "PP-LCNet": lambda: session.run(None, inputs)}
rounds = [{name: timed(call, repeats=300)[0] for name, call in calls.items()} for _ in range(ROUNDS)]
own, peers = (1000 * median(seconds[name] for seconds in rounds) for name in calls)
print(f"One crop: the student {own:.2f} ms, PP-LCNet {peers:.2f} ms, which is {own / peers:.2f} times.")
