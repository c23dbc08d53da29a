#!/usr/bin/env python3
"""Measures Tidegate as a decider: for Envoy, and behind nginx's auth_request.

Everything that is measured shares one CPU with Redis, and their time is added up. Each figure is
the median of the rounds. It needs what side_by_side.py needs.
"""

import asyncio
import re
import sys
import time
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from statistics import median

from harness.command_line import heading, parser, row
from harness.contenders import CONTENDERS, Contender
from harness.load import H2load, summarise
from harness.measure import measure
from harness.process import LOAD_CPU, MEASURED_CPU, Failure, free_port, require
from harness.rig import BENCHES, Redis, Rig
from harness.scenarios import HOT, SPREAD, Scenario
from harness.tidegate import API_KEY, Settings, Tidegate

METHOD = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit"
CONNECTIONS, STREAMS = 4, 16
QUIET_KEYS = 100_000
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, END_HEADERS = 1, 4


def question(user: str) -> bytes:
    """A gRPC message with the domain `d` and one descriptor, whose one entry is `user`."""

    def field(number: int, data: bytes) -> bytes:
        return bytes([number << 3 | 2, len(data)]) + data

    message = field(1, b"d") + field(2, field(1, field(1, b"user") + field(2, user.encode())))
    return len(message).to_bytes(5) + message


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


async def ask_about(port: int, users: Iterable[int], seconds: float) -> None:
    """Keeps STREAMS calls open on one connection. h2load cannot vary a call's body."""
    fields = [(":method", "POST"), (":scheme", "http"), (":authority", "tidegate")]
    fields += [(":path", METHOD), ("content-type", "application/grpc"), ("te", "trailers")]
    # As in Envoy, the first call adds its fields to HPACK's table and later ones refer to them.
    head = b"".join(b"\x40%c%s%c%s" % (len(a), a.encode(), len(b), b.encode()) for a, b in fields)
    known = bytes(0x80 + 61 + at for at in range(len(fields), 0, -1))

    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0, b""))
    writer.write(frame(WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4)))
    calls = zip(count(1, 2), users, strict=False)
    end, room, unread = time.monotonic() + seconds, STREAMS, b""
    while time.monotonic() < end:
        batch = []
        for _, (stream, user) in zip(range(room), calls, strict=False):
            batch.append(frame(HEADERS, END_HEADERS, stream, head if stream == 1 else known))
            batch.append(frame(DATA, END_STREAM, stream, question(str(user % QUIET_KEYS))))
        writer.write(b"".join(batch))
        received = await reader.read(1 << 16)
        require(received, "Tidegate closed the connection")
        room, unread, at = 0, unread + received, 0
        while at + 9 + (length := int.from_bytes(unread[at : at + 3])) <= len(unread):
            kind, flags = unread[at + 3 : at + 5]
            room += kind == HEADERS and flags & END_STREAM
            if kind == SETTINGS and not flags:
                writer.write(frame(SETTINGS, 1, 0, b""))
            at += 9 + length
        unread = unread[at:]
    writer.close()


def decider(rig: Rig, dialect: str, limit: Settings) -> tuple[Tidegate, Redis]:
    redis = Redis(rig)
    settings = {"redis": redis.url, "workers": 1, "limits": {"limit": limit}}
    return Tidegate(rig, settings, listener={"decide": dialect}), redis


class EnvoyService:
    def __init__(self, rig: Rig, permits: int) -> None:
        limit = {"domain": "d", "key": "entry:user", "rate": f"{permits}/min"}
        self.rig = rig
        self.tidegate, self.redis = decider(rig, "envoy", limit)
        body = rig.path("grpc")
        body.write_bytes(question("ann"))
        self.url = self.tidegate.url + METHOD
        self.options = [f"-c{CONNECTIONS}", f"-m{STREAMS}", f"--data={body}"]
        self.options += ["--header=content-type: application/grpc", "--header=te: trailers"]

    def cost(self, load: Callable[[], object]) -> tuple[float, float]:
        """CPU microseconds for one answer, and answers a second."""

        def meters() -> tuple[float, float, float]:
            cpu = self.tidegate.process.cpu_seconds() + self.redis.process.cpu_seconds()
            return cpu, self.tidegate.metric("tidegate_requests_total"), time.monotonic()

        before = meters()
        load()
        cpu, answers, seconds = (b - a for a, b in zip(before, meters(), strict=True))
        series = self.tidegate.get("/metrics") or ""
        require(not re.search(r'status="(4[^9]|5)', series), "some calls were not allowed")
        require(not self.tidegate.metric("tidegate_store_fallbacks_total"), "Redis was not asked")
        require(answers and self.redis.keys_written(), "nothing was counted")
        return cpu / answers * 1e6, answers / seconds


def busy_key(binary: Path, seconds: float) -> tuple[float, ...]:
    """At full load, and then the latency at half of that."""
    with Rig(binary) as rig:
        service = EnvoyService(rig, HOT.permits)

        def flat_out(span: float) -> None:
            command = ["h2load", f"--duration={span * 1000:.0f}ms", *service.options, service.url]
            require(rig.spawn(command, LOAD_CPU).child.wait() == 0, "h2load failed")

        flat_out(0.5)
        cpu_us, per_second = service.cost(lambda: flat_out(seconds))
        pace = f"--rps={per_second / 2 / CONNECTIONS:.0f}"
        paced = summarise(H2load(rig, service.url, "-", seconds, pace, *service.options).wait(), 0)
        require(not paced.failed and not paced.refused, f"lost calls: {paced}")
        return cpu_us, per_second, paced.p50_ms, paced.p99_ms


def quiet_keys(binary: Path, seconds: float) -> tuple[float, ...]:
    with Rig(binary) as rig:
        service, users = EnvoyService(rig, SPREAD.permits), count()

        async def load() -> None:
            port = service.tidegate.port
            await asyncio.gather(*(ask_about(port, users, seconds) for _ in range(CONNECTIONS)))

        return service.cost(lambda: asyncio.run(load()))


def nginx_asking(rig: Rig, scenario: Scenario, upstream: int) -> Contender:
    """nginx with the shipped snippet."""
    rate = f"{scenario.permits}/{scenario.window}s"
    tidegate, redis = decider(rig, "nginx", {"key": API_KEY, "rate": rate, "all_routes": True})
    port, kept = free_port(), "keepalive 2048; keepalive_requests 1000000000;"
    http = f"""upstream tidegate {{ server 127.0.0.1:{tidegate.port}; {kept} }}
        upstream service {{ server 127.0.0.1:{upstream}; {kept} }}
        server {{
            listen 127.0.0.1:{port} backlog=8192;
            include {BENCHES.parent}/deploy/nginx/tidegate.conf;
            location / {{
                proxy_pass http://service;
                proxy_http_version 1.1;
                proxy_set_header Connection "";
                proxy_set_header X-Forwarded-For $remote_addr;
                proxy_buffering off;
            }}
        }}"""
    nginx = rig.nginx("worker_processes 1;", http, MEASURED_CPU, port)
    return Contender([port], [nginx, tidegate.process], [redis], [tidegate])


def envoy(binary: Path, seconds: float, rounds: int) -> None:
    heading("Envoy asks about", "CPU µs", "Answers/s", "p50 ms at half load", "p99 ms at half load")
    for name, run in (("one busy key", busy_key), ("100,000 quiet keys", quiet_keys)):
        runs = [run(binary, seconds) for _ in range(rounds)]
        cpu_us, per_second, *latency = map(median, zip(*runs, strict=True))
        row(name, f"{cpu_us:.1f}", f"{per_second:,.0f}", *([f"{ms:.2f}" for ms in latency] or "--"))


def nginx(binary: Path, seconds: float, rounds: int) -> None:
    CONTENDERS["nginx-asking"] = nginx_asking
    names = ("nginx-asking", "nginx-lua", "tidegate")
    heading("CPU µs for one request", *names)
    for title, scenario in (("100 busy keys", HOT), ("100,000 quiet keys", SPREAD)):
        runs = [[measure(binary, scenario, name, seconds) for name in names] for _ in range(rounds)]
        by_name = zip(*runs, strict=True)
        row(title, *(f"{median(one.cpu_us for one in own):.1f}" for own in by_name))


def main() -> int:
    benchmarks = {"envoy": envoy, "nginx": nginx}
    arguments = parser(__doc__, "")
    arguments.add_argument("asker", choices=benchmarks)
    arguments.add_argument("--seconds", type=float, default=2)
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()
    try:
        benchmarks[options.asker](options.binary, options.seconds, options.rounds)
    except Failure as failure:
        print(failure, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
