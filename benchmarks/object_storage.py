"""Upload BANK to an S3 server of your own, refit from there, and count the requests and bytes.

usage: AWS_ENDPOINT_URL=http://127.0.0.1:PORT python benchmarks/object_storage.py BANK
with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY set. It creates the bucket attrbank-benchmark.
"""

import os
import sys
from tempfile import TemporaryDirectory

import s3fs
from aiobotocore.endpoint import AioEndpoint

from attrbank import run_refit
from measure import attrbank, timed

URL = "s3://attrbank-benchmark/bank"

storage = s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"])
storage.mkdirs("attrbank-benchmark", exist_ok=True)
storage.put(sys.argv[1].rstrip("/") + "/", URL, recursive=True, batch_size=4)

sizes, send = [], AioEndpoint._send


async def counted(self, request):
    response = await send(self, request)
    sizes.append(int(response.headers.get("content-length", 0)) if request.method == "GET" else 0)
    return response


with TemporaryDirectory() as cache:
    local_seconds, local = timed(
        lambda: attrbank("refit", "--bank", sys.argv[1], "--cache", cache, "--force"), repeats=3
    )
    seconds, remote = timed(lambda: attrbank("refit", "--bank", URL, "--cache", cache, "--force"))
    AioEndpoint._send = counted
    run_refit(bank=URL, cache=cache, force=True)
print(f"same figures: {remote['metrics'] == local['metrics']}")
print(f"{len(sizes)} requests, {sum(sizes) / 1e6:.0f} MB, {seconds:.1f} s ({seconds / local_seconds:.1f} × from disk)")
