"""A video against its frames as PNG, against itself ten times over, and cut off. The boxes are generated.

usage: python benchmarks/video.py EXPORT VIDEO   (such as vtest.avi, from Debian's opencv-doc)
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import pandas as pd

from measure import COMMAND, attrbank, peak_megabytes

TRACKS, TRACK_FRAMES = 4, 100
export, video = sys.argv[1], Path(sys.argv[2])


def write_boxes(path, frames, width, height):
    """MOTChallenge's form: a few boxes in every frame, each of which drifts across it and then gets a new track."""
    with path.open("w") as file:
        for frame in range(frames):
            lap, step = divmod(frame, TRACK_FRAMES)
            for lane in range(TRACKS):
                left, top = (width - 40) * step / TRACK_FRAMES, (height - 90) * lane / TRACKS
                print(frame + 1, lap * TRACKS + lane + 1, f"{left:.2f},{top:.2f},40,90,1,-1,-1,-1", sep=",", file=file)
    return path


def write_repeated(path, times):
    with av.open(path, "w") as target, av.open(video) as template:
        stream, count = target.add_stream_from_template(template.streams.video[0], opaque=True), 0
        for _ in range(times):
            with av.open(video) as source:
                for packet in filter(lambda packet: packet.size, source.demux(video=0)):
                    packet.stream, packet.pts, packet.dts = stream, count, count
                    target.mux(packet)
                    count += 1


with TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "frames").mkdir()
    with av.open(video) as container:
        for count, frame in enumerate(container.decode(video=0), 1):
            frame.to_image().save(folder / "frames" / f"{count:06}.png", compress_level=0)
    boxes = write_boxes(folder / "boxes.txt", count, frame.width, frame.height)
    tables = []
    for source in (video, folder / "frames"):
        attrbank("predict", export, source, "--boxes", boxes, "--out", folder / "out.csv")
        tables.append(pd.read_csv(folder / "out.csv").drop(columns=["image", "seconds"], errors="ignore"))
    print(f"{count} frames and {len(tables[0]):,} boxes. Video and PNG give equal rows: {tables[0].equals(tables[1])}")

    write_repeated(long := folder / f"long{video.suffix}", 10)
    long_boxes = write_boxes(folder / "long.txt", 10 * count, frame.width, frame.height)
    short, ten = (
        peak_megabytes("predict", export, source, "--boxes", file, "--by", "track", "--out", folder / "out.csv")
        for source, file in ((video, boxes), (long, long_boxes))
    )
    print(f"Peak memory with --by track: {short:.0f} MB, and ten times as long {ten:.0f} MB ({ten / short:.2f} ×)")

    (cut := folder / f"cut{video.suffix}").write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    done = subprocess.run([*COMMAND, "predict", export, cut, "--boxes", boxes, "--out", folder / "out.csv"])
    print(f"Cut in half: exit status {done.returncode}, {len(pd.read_csv(folder / 'out.csv')):,} rows")
