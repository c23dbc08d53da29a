"""One hostile address floods each resource in turn. What do the other clients notice?"""

import socket
import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count

from harness.command_line import heading, row
from harness.load import H2load, Traffic, Wrk
from harness.process import BOTH_CPUS, require
from harness.rig import Redis, Rig
from harness.tidegate import API_KEY, Settings, Tidegate

POLITE_CLIENTS = 8
MOST_MEGABYTES = 300
CONNECTIONS, STREAMS = 40, 256

LIMITS: dict[str, Settings] = {
    "per-key": {"key": API_KEY, "rate": "100/min"},
    "per-ip": {"rate": "50/s", "algorithm": "token_bucket", "burst": 200},
    "quota": {"key": API_KEY, "rate": "1/month"},
    "pace": {"key": API_KEY, "rate": "100/s", "algorithm": "leaky_bucket", "max_wait": "5min"},
    "slots": {"key": API_KEY, "concurrency": 2, "max_wait": "5min"},
}
#: Each path's limits. Polite clients use them all.
PATHS = {
    "/": ["per-key", "per-ip"],
    "/keys": ["per-key"],
    "/pace": ["pace"],
    "/slots": ["slots"],
}

Flood = Callable[[Rig, Tidegate, int], None]


def one_hostile_address(rig: Rig, seconds: int) -> None:
    floods: dict[str, Flood] = {
        "Invented keys, nearly all refused": _streams("/", invents_keys=True),
        "Invented keys, none refused": _streams("/keys", invents_keys=True),
        "Invented keys on 2,000 connections": _connections,
        "One refused key": _one_key,
        "A queue for turns": _streams("/pace"),
        "A queue for slots": _streams("/slots/silent"),
        "A silent upstream": _streams("/silent"),
    }
    heading(
        *("Flood", "Redis away", "Hostile requests ended", "Polite requests", "Failed"),
        *("Slowest", "Spent clients admitted", "Peak memory"),
    )
    outcomes = [
        _drill(rig, name, flood, delay_ms, seconds)
        for name, flood in floods.items()
        for delay_ms in (0, 50)
    ]
    require(all(outcomes), "a flood reached the other clients, or took too much memory")


def _drill(outer: Rig, name: str, flood: Flood, delay_ms: int, seconds: int) -> bool:
    with Rig(outer.binary) as rig:
        proxy, other = _fleet(rig, delay_ms)
        spent = [f"spent-{number}" for number in range(POLITE_CLIENTS * seconds * 5)]
        require(all(_get(other, "/quota", key, 1) == 200 for key in spent), "a quota was refused")
        end = time.monotonic() + seconds
        with ThreadPoolExecutor(POLITE_CLIENTS) as pool:
            clients = [
                pool.submit(_be_polite, proxy, number, spent[number::POLITE_CLIENTS], end)
                for number in range(POLITE_CLIENTS)
            ]
            flood(rig, proxy, seconds)
        seen = sum((client.result()[0] for client in clients), Counter[str]())
        slowest = max(client.result()[1] for client in clients)
        hostile = proxy.metric("tidegate_requests_total") - seen["sent"]
        peak = proxy.process.megabytes("VmHWM")
        row(
            *(name, f"{delay_ms} ms", f"{hostile:,.0f}", f"{seen['sent']:,}", str(seen["failed"])),
            *(f"{slowest * 1e3:.0f} ms", str(seen["amnesties"]), f"{peak:.0f} MB"),
        )
        fell_back = proxy.metric("tidegate_store_fallbacks_total")
        return not (seen["failed"] or seen["amnesties"] or fell_back) and peak < MOST_MEGABYTES


def _fleet(rig: Rig, delay_ms: int) -> tuple[Tidegate, Tidegate]:
    """The replica under attack, and another on which clients spend their quota."""
    redis, service = Redis(rig), f"http://127.0.0.1:{rig.upstream()}"
    listener = rig.enter_context(socket.create_server(("127.0.0.1", 0), backlog=4096))
    silent = f"http://127.0.0.1:{listener.getsockname()[1]}"
    served = PATHS | {"/quota": ["quota"]}
    routes = [{"path": path, "upstream": service, "limits": own} for path, own in served.items()]
    routes += [
        {"path": "/silent", "upstream": silent},
        {"path": "/slots/silent", "upstream": silent, "limits": ["slots"]},
    ]
    port = rig.stand_in("relay", redis.port, delay_ms) if delay_ms else redis.port
    settings = {"limits": LIMITS, "routes": routes, "workers": 1}
    return (
        Tidegate(rig, settings | {"redis": f"redis://127.0.0.1:{port}"}),
        Tidegate(rig, settings | {"redis": redis.url}, BOTH_CPUS),
    )


def _get(proxy: Tidegate, path: str, key: str, client: int) -> int:
    """The status, or 0. Each client has a loopback address of its own, and the flood 127.0.0.1."""
    source = (f"127.0.1.{client + 1}", 0)
    with (
        suppress(OSError, HTTPException),
        closing(HTTPConnection("127.0.0.1", proxy.port, 10, source)) as connection,
    ):
        connection.request("GET", path, headers={"x-api-key": key})
        return connection.getresponse().status
    return 0


def _be_polite(
    proxy: Tidegate, client: int, spent: list[str], end: float
) -> tuple[Counter[str], float]:
    """Also asks as clients whose quota was spent on another replica. Returns the slowest wait."""
    seen, slowest = Counter[str](), 0.0
    for spent_key in spent:
        for path in [*PATHS, "/quota"]:
            started = time.monotonic()
            if started >= end:
                return seen, slowest
            is_spent = path == "/quota"
            status = _get(proxy, path, spent_key if is_spent else f"{spent_key}-polite", client)
            slowest = max(slowest, time.monotonic() - started)
            seen["sent"] += 1
            seen["amnesties"] += is_spent and status == 200
            seen["failed"] += status not in (200, 429) if is_spent else status != 200
            time.sleep(0.04)
    return seen, slowest


def _connections(rig: Rig, proxy: Tidegate, seconds: int) -> None:
    load = Wrk(rig, proxy.url, Traffic(keys=1_000_000, connections=2000, path="/keys"))
    time.sleep(seconds)
    load.stop()


def _one_key(rig: Rig, proxy: Tidegate, seconds: int) -> None:
    shape = (f"--clients={CONNECTIONS}", f"--max-concurrent-streams={STREAMS}")
    H2load(rig, proxy.url, "hostile", seconds, *shape).wait()


def _streams(path: str, *, invents_keys: bool = False) -> Flood:
    """Keeps opening as many HTTP/2 streams as it may on each of many connections."""

    def flood(_: Rig, proxy: Tidegate, seconds: int) -> None:
        end = time.monotonic() + seconds
        keys = (f"hostile-{number if invents_keys else 0}" for number in count())
        with ExitStack() as stack:
            connections = [
                _Http2(stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port))))
                for _ in range(CONNECTIONS)
            ]
            while time.monotonic() < end:
                for connection in connections:
                    with suppress(OSError):
                        connection.top_up(path, keys)
                time.sleep(0.005)

    return flood


class _Http2:
    """Just enough of a client to send GET requests and see their streams end."""

    DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
    END_STREAM, END_HEADERS, ACK = 1, 4, 1

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._open, self._streams, self._unread = connection, 0, count(1, 2), b""
        window = self._frame(self.WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30))
        settings = self._frame(self.SETTINGS, 0, 0) + self._frame(self.SETTINGS, self.ACK, 0)
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + window)

    def top_up(self, path: str, keys: Iterator[str]) -> None:
        with suppress(BlockingIOError):
            self._unread += self._socket.recv(1 << 20, socket.MSG_DONTWAIT)
        unread, at = self._unread, 0
        while at + 9 <= len(unread):
            end = at + 9 + int.from_bytes(unread[at : at + 3])
            if end > len(unread):
                break
            kind, flags = unread[at + 3], unread[at + 4]
            ends = kind in (self.DATA, self.HEADERS) and flags & self.END_STREAM
            self._open -= bool(ends or kind == self.RST_STREAM)
            at = end
        self._unread = unread[at:]
        # The method and the scheme are entries of the static table. The rest is spelled out.
        head = b"\x82\x86\x01\x01t\x04%c%s\x00\x09x-api-key" % (len(path), path.encode())
        requests = (head + bytes([len(key)]) + key.encode() for key in keys)
        flags, wanted = self.END_STREAM | self.END_HEADERS, range(STREAMS - self._open)
        frames = (
            self._frame(self.HEADERS, flags, next(self._streams), next(requests)) for _ in wanted
        )
        self._socket.sendall(b"".join(frames))
        self._open = STREAMS

    @staticmethod
    def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload
