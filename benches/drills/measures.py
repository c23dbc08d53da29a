"""Do limits on tokens and bytes hold, and what does it cost to measure them?"""

import asyncio
import json
import random
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import closing
from http.client import HTTPConnection

from harness.command_line import heading, row
from harness.process import require
from harness.rig import Redis, Rig
from harness.stand_ins import CHUNK
from harness.tidegate import Settings, Tidegate, guarding

OUTPUT_CAP = 500
AMPLE_TOKENS = {"tokens": {"rate": "1000000000/min", "measure": "llm_tokens"}}


def _fleet(rig: Rig, upstream: int, limit: Settings) -> list[Tidegate]:
    settings = guarding(upstream, {"limit": limit}) | {"redis": Redis(rig).url, "workers": 1}
    return [Tidegate(rig, settings) for _ in range(3)]


async def _pieces(port: int, body: Settings) -> AsyncIterator[bytes]:
    """A POST's response as it arrives, with its head."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    text = json.dumps(body).encode()
    head = b"POST / HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
    with closing(writer):
        writer.write(head % len(text) + text)
        while piece := await reader.read(CHUNK):
            yield piece


def tokens(rig: Rig, seconds: int) -> None:
    """200 clients stream for a second at a time, and use from 60% to all of their cap."""
    per_second, window = 200 * 400 // 10, 5
    seconds -= seconds % window
    upstream = rig.stand_in("model")
    heading("Algorithm", "Limit", "Offered", "Used", "Of the limit")
    for algorithm in ("sliding_window", "token_bucket"):
        rate = f"{per_second * window}/{window}s"
        fleet = _fleet(
            rig, upstream, {"rate": rate, "algorithm": algorithm, "measure": "llm_tokens"}
        )
        offered, used = asyncio.run(_chat_for(fleet, seconds))
        # A bucket starts full.
        limit = per_second * (seconds + window * (algorithm == "token_bucket"))
        row(algorithm, f"{limit:,}", f"{offered:,}", f"{used:,}", f"{used / limit:.1%}")
        settled = sum(replica.metric("tidegate_limit_used_total") for replica in fleet)
        require(settled == used, f"the replicas settled {settled:,.0f} tokens")


async def _chat_for(fleet: list[Tidegate], seconds: int) -> tuple[int, int]:
    start, choose, offered, used = time.monotonic(), random.Random(1), 0, 0

    async def chat(at: float, port: int, output: int) -> None:
        nonlocal offered, used
        await asyncio.sleep(start + at - time.monotonic())
        body = {"max_tokens": OUTPUT_CAP, "output": output, "events": 4, "pause": 0.25}
        response = b"".join([piece async for piece in _pieces(port, body)])
        require(response[9:12] in (b"200", b"429"), f"a chat got {response[:40]!r}")
        offered += output
        used += output if response[9:12] == b"200" else 0

    async with asyncio.TaskGroup() as chats:
        for n in range(200 * seconds):
            chats.create_task(chat(n / 200, fleet[n % 3].port, choose.randint(300, OUTPUT_CAP)))
    return offered, used


def first_byte(rig: Rig, requests: int) -> None:
    """The median time to a stream's first event, for a prompt of 4 kB, with Redis."""
    upstream, redis = rig.stand_in("model"), Redis(rig).url
    body = json.dumps({"messages": [{"content": "word " * 800}], "events": 1})
    heading("measure", "First byte, ms")
    for measure in ("requests", "llm_tokens"):
        limits = {"limit": {"rate": "1000000000/min", "measure": measure}}
        proxy, times = Tidegate(rig, guarding(upstream, limits) | {"redis": redis}), []
        with closing(HTTPConnection("127.0.0.1", proxy.port, timeout=10)) as client:
            for _ in range(requests):
                start = time.perf_counter()
                client.request("POST", "/", body.encode())
                with client.getresponse() as response:
                    require(response.read(1) == b"d", "a chat failed")
                    times.append(time.perf_counter() - start)
                    response.read()
        row(measure, f"{statistics.median(times) * 1e3:.3f}")


def open_streams(rig: Rig, count: int) -> None:
    """Each has sent its prompt and had its first event."""
    heading("Prompt", "MB resident")
    for kilobytes in (4, 64):
        with Rig(rig.binary) as own:
            row(f"{kilobytes} kB", f"{_megabytes_for_streams(own, count, kilobytes):.1f}")


def _megabytes_for_streams(rig: Rig, count: int, kilobytes: int) -> float:
    proxy = Tidegate(rig, guarding(rig.stand_in("model"), AMPLE_TOKENS))
    messages = [{"content": "word " * 200 * kilobytes}]
    body = json.dumps({"messages": messages, "events": 2, "pause": 600})
    streams = []
    for n in range(count):
        # One address may hold only a part of the proxy's files.
        source = (f"127.0.1.{1 + n % 100}", 0)
        client = HTTPConnection("127.0.0.1", proxy.port, timeout=10, source_address=source)
        rig.callback(client.close)
        client.request("POST", "/", body.encode())
        streams.append(client.getresponse())
        require(streams[-1].read(1) == b"d", "a chat failed")
    require(proxy.process.descriptors() > 2 * count, "streams were closed")
    return proxy.process.megabytes()


def byte_rate(rig: Rig, seconds: int) -> None:
    """One client downloads on six connections to three replicas. The burst is not counted."""
    upstream = rig.stand_in("endless")
    heading("Limit, bytes a second", "Delivered", "Of the limit")
    for rate in (100_000, 1_000_000, 10_000_000, 100_000_000):
        limit = {"rate": f"{rate}/s", "algorithm": "token_bucket", "measure": "bytes"}
        delivered = asyncio.run(_download_for(_fleet(rig, upstream, limit), seconds))
        row(f"{rate:,}", f"{delivered:,.0f}", f"{delivered / rate:.1%}")


async def _download_for(fleet: list[Tidegate], seconds: int) -> float:
    received = 0

    async def download(port: int) -> None:
        nonlocal received
        async for piece in _pieces(port, {}):
            received += len(piece)

    downloads = [asyncio.create_task(download(replica.port)) for replica in fleet * 2]
    await asyncio.sleep(2)
    before, start = received, time.monotonic()
    await asyncio.sleep(seconds)
    require(not any(each.done() for each in downloads), "a download ended")
    return (received - before) / (time.monotonic() - start)
