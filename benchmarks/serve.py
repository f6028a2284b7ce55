"""`serve`: requests a second, and peak memory under six uploads of very many pixels, beside 0.2.0's example.

usage: python benchmarks/serve.py OLD_CHECKOUT IMAGE_FOLDER EXPORT...   (exports that 0.2.0 can open)

The clients share the machine. The servers take turns, and each is given its median round. Memory is read on Linux.
"""

import asyncio
import io
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from PIL import Image

from attrbank.app.loopback import HOST, listen
from attrbank.data.paths import images_under
from measure import COMMAND, importing_from

ROUNDS, SECONDS, CLIENTS, UPLOADS = 3, 1.5, (1, 32), 6
# The example has a fixed port, so its app is started on a free one.
EXAMPLE = """
import runpy, sys, uvicorn
uvicorn.run(runpy.run_path(sys.argv[1])["service"](sys.argv[2]), host="127.0.0.1", port=int(sys.argv[3]))
"""
old, folder, *exports = map(Path, sys.argv[1:])
crops = [path.read_bytes() for path in islice(images_under(folder), 256)]


@contextmanager
def server(name, export):
    with listen(0) as free:
        port = free.getsockname()[1]
    command = {
        "example": [sys.executable, "-c", EXAMPLE, old / "examples/serve.py", export, port],
        "serve": [*COMMAND, "serve", export, "--port", port],
    }[name]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        map(str, command), env=importing_from(old if name == "example" else None), **quiet
    ) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise SystemExit(f"{name} did not start")
                time.sleep(0.1)
            yield process, port
        finally:
            process.kill()


def is_ready(port):
    try:
        return send(port, crops[:1], 1) == {200: 1}
    except ConnectionError:
        return False


def send(port, bodies, clients):
    """Count the replies by status. Bare sockets leave the most processor time to the server."""
    statuses, bodies = Counter(), iter(bodies)

    async def client():
        reader, writer = await asyncio.open_connection(HOST, port)
        for body in bodies:
            writer.write(b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            statuses[int(head.split()[1])] += 1
        writer.close()

    async def together():
        await asyncio.gather(*(client() for _ in range(clients)))

    asyncio.run(together())
    return statuses


def rate(port, clients):
    start = time.perf_counter()
    bodies = cycle(crops)
    statuses = send(port, iter(lambda: next(bodies) if time.perf_counter() < start + SECONDS else None, None), clients)
    assert set(statuses) == {200}, statuses
    return statuses[200] / (time.perf_counter() - start)


def plain_picture(mode, side, format):
    file = io.BytesIO()
    Image.new(mode, (side, side), "grey").save(file, format)
    return file.getvalue()


for export in exports:
    with server("example", export) as (_, old_port), server("serve", export) as (_, new_port):
        for clients in CLIENTS:
            rounds = [[rate(port, clients) for port in (old_port, new_port)] for _ in range(ROUNDS)]
            before, after = map(median, zip(*rounds, strict=True))
            print(f"{export.name}, {clients} at once: {after:.0f} a second, {after / before:.2f} × {before:.0f}")

# The first is the largest that the example takes, and the others are the largest that `serve` takes.
for mode, side, format in (("RGB", 8944, "JPEG"), ("RGB", 5000, "JPEG"), ("RGBA", 5000, "PNG")):
    picture = plain_picture(mode, side, format)
    for name in ("example", "serve"):
        with server(name, exports[0]) as (process, port):
            statuses = send(port, [picture] * UPLOADS, UPLOADS)
            peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
        shown = f"{format} of {side**2 / 1e6:.0f} million pixels and {len(picture) / 1e6:.1f} MB"
        print(f"{name}, {UPLOADS} × {shown}: {peak / 1e6:,.0f} MB, statuses {dict(statuses)}")
