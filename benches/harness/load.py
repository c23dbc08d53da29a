"""Load generators: wrk for HTTP/1.1, h2load for HTTP/2 and steady rates, our own for WebSocket."""

import asyncio
import json
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import quantiles
from typing import NamedTuple

from .process import LOAD_CPU, Command, require
from .rig import BENCHES, Rig


@dataclass(frozen=True)
class Traffic:
    keys: int = 100
    skewed: bool = False
    connections: int = 64
    path: str = "/"
    keep_alive: bool = True
    pause_ms: int = 0
    #: Each request posts a chat in JSON, with about this much text.
    prompt_bytes: int = 0
    #: Each request is a `forward_auth` question.
    asks: bool = False


@dataclass(frozen=True)
class Result:
    requests: int
    #: Answered with a status of 400 or more.
    refused: int
    #: Not answered.
    failed: int
    seconds: float
    p50_ms: float
    p99_ms: float


class Exchange(NamedTuple):
    """One request, with times in seconds."""

    sent: float
    answered: float
    status: int


def summarise(exchanges: Sequence[Exchange], seconds: float) -> Result:
    centiles = quantiles(((one.answered - one.sent) * 1e3 for one in exchanges), n=100)
    refused = sum(one.status >= 400 for one in exchanges)
    failed = sum(one.status < 0 for one in exchanges)
    return Result(len(exchanges), refused, failed, seconds, centiles[49], centiles[98])


class Wrk:
    """Sends as fast as it is answered, until it is stopped."""

    def __init__(
        self,
        rig: Rig,
        origin: str,
        traffic: Traffic,
        key_prefix: str = "key",
        tokens: Sequence[str] = (),
    ) -> None:
        command: Command = [
            *("wrk", "--threads", 1, "--connections", traffic.connections),
            *("--duration", "24h", "--timeout", "10s", "--script", BENCHES / "lua" / "load.lua"),
            *(() if traffic.keep_alive else ("--header", "connection: close")),
            *(("--header", f"x-forwarded-uri: {traffic.path}") if traffic.asks else ()),
            *(origin + traffic.path, "--", key_prefix, traffic.keys),
            *("skewed" if traffic.skewed else "in-turn", traffic.pause_ms),
            traffic.prompt_bytes,
            *([rig.write("tokens", "\n".join(tokens))] if tokens else ()),
        ]
        self._process = rig.spawn(command, LOAD_CPU)

    def stop(self) -> Result:
        self._process.child.send_signal(signal.SIGINT)
        status = self._process.child.wait(30)
        report = self._process.log.read_text()
        require(status == 0, f"wrk failed: {report}")
        return Result(**json.loads(report.splitlines()[-1]))


class H2load:
    """Sends as one client for `seconds`, and records every request."""

    def __init__(self, rig: Rig, url: str, key: str, seconds: float, *options: str) -> None:
        self._record = rig.path("tsv")
        command = [
            *("h2load", f"--duration={seconds * 1000:.0f}ms", f"--log-file={self._record}"),
            *(f"--header=x-api-key: {key}", *options, url),
        ]
        self._process = rig.spawn(command, LOAD_CPU)

    def wait(self) -> list[Exchange]:
        require(self._process.child.wait() == 0, f"h2load failed: {self._process.log.read_text()}")
        rows = (map(int, line.split()) for line in self._record.read_text().splitlines())
        return [Exchange(sent / 1e6, (sent + took) / 1e6, status) for sent, status, took in rows]

    def unanswered(self) -> int:
        """Requests lost with their connection, which leave no record."""
        return int(self._process.log.read_text().partition(" errored")[0].split()[-1])


UPGRADE = (
    b"GET / HTTP/1.1\r\nhost: localhost\r\nx-api-key: %s\r\nconnection: upgrade\r\n"
    b"upgrade: websocket\r\nsec-websocket-version: 13\r\n"
    b"sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
#: A masked binary frame of 64 bytes.
FRAME = b"\x82\xc0" + bytes(4 + 64)


async def websocket_echoes(port: int, key: str, connections: int, seconds: float) -> Result:
    exchanges: list[Exchange] = []
    end = time.monotonic() + seconds

    async def converse() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(UPGRADE % key.encode())
        require(b" 101 " in await reader.readuntil(b"\r\n\r\n"), "an upgrade was refused")
        while (sent := time.monotonic()) < end:
            writer.write(FRAME)
            require(await reader.readexactly(len(FRAME)) == FRAME, "a frame came back changed")
            exchanges.append(Exchange(sent, time.monotonic(), 101))
        writer.close()

    await asyncio.gather(*(converse() for _ in range(connections)))
    return summarise(exchanges, seconds)
