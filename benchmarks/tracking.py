"""`track` against float32 DETR and ByteTrack on every frame, in time and IDF1; then a still video, and memory.

usage: python benchmarks/tracking.py VIDEO TRUE_TRACKS [PEER_FRAMES]   (such as vtest.avi, from Debian's opencv-doc)

The peer runs on the first PEER_FRAMES frames, at the same size, and its time is scaled to the whole. Our time is the
whole command's, with loading the detector, and the peer's is without.
"""

import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import supervision as sv
import torch
from scipy.optimize import linear_sum_assignment
from trackers import ByteTrackTracker
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from attrbank.data.sources.video import video_frames
from attrbank.footage.detections import detector_size
from attrbank.footage.zones import Crossing, Line
from attrbank.settings.schema import DataSettings
from measure import attrbank, core_seconds, peak_megabytes

video, truth = Path(sys.argv[1]), np.loadtxt(sys.argv[2], delimiter=",")
peer_frames = int(sys.argv[3]) if len(sys.argv) > 3 else 80
SENSOR_NOISE = 2


def corners(rows):
    return np.hstack([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]])


def idf1(found, last=np.inf):
    """Ristani et al.'s measure at an overlap of 0.5, up to a frame. Rows are MOTChallenge's."""
    true, found = truth[truth[:, 0] <= last], found[found[:, 0] <= last]
    people, tracks = (np.unique(rows[:, 1], return_inverse=True)[1] for rows in (true, found))
    shared = np.zeros((people.max() + 1, tracks.max() + 1))
    for frame in np.intersect1d(true[:, 0], found[:, 0]):
        ours, theirs = found[:, 0] == frame, true[:, 0] == frame
        shared[np.ix_(people[theirs], tracks[ours])] += (
            sv.box_iou_batch(corners(true[theirs]), corners(found[ours])) >= 0.5
        )
    return 200 * shared[linear_sum_assignment(-shared)].sum() / (len(true) + len(found))


def crossings(rows, line):
    ways = []
    for track in np.unique(rows[:, 1]):
        crossing = Crossing(line)
        for box in corners(rows[rows[:, 1] == track]):
            crossing.step(box)
        ways.append(crossing.direction)
    return [ways.count(way) for way in line.directions]


def measured(work):
    """The seconds, the processor's seconds, and the result."""
    start, cores = time.perf_counter(), core_seconds()
    result = work()
    return time.perf_counter() - start, core_seconds() - cores, result


@torch.no_grad()
def peer(processor, model, rate):
    tracker, rows = ByteTrackTracker(frame_rate=rate), []
    for frame in islice(video_frames(video), peer_frames):
        width, height = detector_size(frame.size, processor.size["shortest_edge"], processor.size["longest_edge"])
        outputs = model(**processor(images=frame.image(), size={"height": height, "width": width}, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, threshold=0.95, target_sizes=[frame.size[::-1]])
        boxes, scores = (
            found[name][found["labels"] == model.config.label2id["person"]] for name in ("boxes", "scores")
        )
        people = tracker.update(sv.Detections(boxes.numpy(), confidence=scores.numpy()))
        for track, box in zip(people.tracker_id, people.xyxy, strict=True):
            rows += [[frame.index + 1, track, *box[:2], *(box[2:] - box[:2])]] * int(track >= 0)
    return np.array(rows)


def write_half_still(path, frames, rate):
    """Its second half is one frame, with a sensor's noise."""
    random = np.random.default_rng(0)
    with av.open(path, "w") as target:
        stream = target.add_stream("mpeg4", round(rate), {"b": "4M"})
        stream.width, stream.height = next(video_frames(video)).size
        for frame in islice(video_frames(video), frames // 2):
            target.mux(stream.encode(av.VideoFrame.from_image(frame.image())))
        noisy = np.asarray(frame.image()) + random.normal(0, SENSOR_NOISE, (7, *frame.size[::-1], 3))
        noisy = noisy.clip(0, 255).round().astype(np.uint8)
        for number in range(frames - frames // 2):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(noisy[number % len(noisy)], "rgb24")))
        target.mux(stream.encode())


def write_start(path, frames):
    with av.open(path, "w") as target, av.open(video) as source:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in islice(source.demux(video=0), frames):
            packet.stream = stream
            target.mux(packet)


name = DataSettings().detector
loaded = AutoImageProcessor.from_pretrained(name), AutoModelForObjectDetection.from_pretrained(name).eval()
with TemporaryDirectory() as folder:
    out, still = Path(folder, "tracks.txt"), Path(folder, "still.avi")
    seconds, cores, summary = measured(lambda: attrbank("track", video, "--out", out, "--cache", Path(folder, "cache")))
    found, rate = np.loadtxt(out, delimiter=","), (summary["frames"] - 1) / summary["seconds"]
    print(f"track: IDF1 {idf1(found):.1f}, {summary['tracks']} tracks for {len(np.unique(truth[:, 1]))} people")
    print(f"  {seconds:.1f} s ({cores:.1f} core-seconds), {seconds / summary['seconds']:.2f} of the video's length")
    width, height = next(video_frames(video)).size
    lines = [(width * n // 4, 0, width * n // 4, height) for n in (1, 2, 3)] + [(0, height // 2, width, height // 2)]
    for ends in lines:
        line = Line.parse(ends)
        print(f"  line {ends}, {line.directions}: {crossings(found, line)}, and truly {crossings(truth, line)}")

    write_half_still(still, summary["frames"], rate)
    calm, calm_cores, _ = measured(lambda: attrbank("track", still, "--out", out, "--cache", Path(folder, "cache")))
    print(f"second half still: {calm / seconds:.2f} of that time ({calm_cores / cores:.2f} in core-seconds)")

    write_start(start := Path(folder, f"start{video.suffix}"), summary["frames"] // 10)
    options = ["--out", out, "--overwrite", "--cache", Path(folder, "memory")]
    tenth, whole = (peak_megabytes("track", each, *options) for each in (start, video))
    print(f"peak memory: {whole:.0f} MB, which is {whole / tenth:.2f} of that for its first tenth")

peer_seconds, peer_cores, theirs = measured(lambda: peer(*loaded, rate))
scale = summary["frames"] / peer_frames
print(f"peer, scaled from {peer_frames} frames: {scale * peer_seconds:.0f} s ({scale * peer_cores:.0f} core-seconds)")
print(f"  track takes 1/{scale * peer_seconds / seconds:.1f} (1/{scale * peer_cores / cores:.1f} in core-seconds)")
print(f"  IDF1 on those frames: peer {idf1(theirs, peer_frames):.1f}, track {idf1(found, peer_frames):.1f}")
