"""Clients that send at their own pace, however slowly they are answered."""

import asyncio
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

#: An answer that takes longer is of no use to its client.
PATIENCE = 2.0


@dataclass
class Request:
    #: Seconds from the start.
    at: float
    path: str
    key: str
    status: int = 0
    answered_at: float = 0
    upstream_ms: float = 0

    @property
    def is_useful(self) -> bool:
        return self.status == 200 and self.answered_at - self.at < PATIENCE


def arrivals(
    seconds: float, rate: Callable[[float], float], kind: Callable[[], tuple[str, str]]
) -> list[Request]:
    """Requests at random moments, `rate` a second. `kind` gives each its path and key."""
    requests: list[Request] = []
    at = 0.0
    while (at := at + random.expovariate(rate(at))) < seconds:
        requests.append(Request(at, *kind()))
    return requests


def send(*schedules: tuple[list[int], list[Request]]) -> None:
    """Sends each request at its time to one of its schedule's ports."""
    plan = [(each, random.choice(ports)) for ports, requests in schedules for each in requests]
    asyncio.run(_Clients().run(sorted(plan, key=lambda pair: pair[0].at)))


class _Clients:
    def __init__(self) -> None:
        self.start = time.monotonic()
        self.idle: dict[int, list[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]
        self.idle = defaultdict(list)

    async def run(self, plan: Iterable[tuple[Request, int]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for request, port in plan:
                if (early := self.start + request.at - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                tasks.create_task(self.exchange(request, port))
        for _, writer in (connection for idle in self.idle.values() for connection in idle):
            writer.close()

    async def exchange(self, request: Request, port: int) -> None:
        idle = self.idle[port]
        reader, writer = idle.pop() if idle else await asyncio.open_connection("127.0.0.1", port)
        fields = f"host: service\r\nx-api-key: {request.key}\r\n"
        writer.write(f"GET {request.path} HTTP/1.1\r\n{fields}\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(re.findall(rb"content-length: *(\d+)", head)[0]))
        request.status, request.answered_at = int(head.split()[1]), time.monotonic() - self.start
        if request.status == 200:
            request.upstream_ms = float(body)
        # HAProxy closes the connection after a refusal, without saying so.
        if b"connection: close" in head or request.status != 200 and b"text/html" in head:
            writer.close()
        else:
            idle.append((reader, writer))


def served(requests: list[Request], start: float, end: float) -> tuple[float, float]:
    """Useful answers a second between two moments, and the upstream's p99 in milliseconds."""
    answered = [each for each in requests if each.status == 200 and start <= each.answered_at < end]
    latencies = sorted(each.upstream_ms for each in answered) or [float("inf")]
    useful = sum(each.is_useful for each in answered)
    return useful / (end - start), latencies[len(latencies) * 99 // 100]


def percent_useful(requests: Iterable[Request]) -> float:
    useful = [each.is_useful for each in requests]
    return 100 * sum(useful) / len(useful)
