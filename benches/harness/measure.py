"""One timed run of one contender, and the checks that it did the work it is timed on."""

import asyncio
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .contenders import CONTENDERS, Contender
from .load import H2load, Result, Wrk, summarise, websocket_echoes
from .process import require
from .rig import Rig
from .scenarios import Scenario
from .tokens import issuer_of

WARM_UP_SECONDS = 0.3
STREAMS_PER_CONNECTION = 8


class Figures(NamedTuple):
    cpu_us: float
    redis_us: float
    per_second: float
    p50_ms: float
    p99_ms: float


def measure(binary: Path, scenario: Scenario, name: str, seconds: float) -> Figures:
    with Rig(binary) as rig:
        upstream = rig.stand_in("echo") if scenario.protocol == "websocket" else rig.upstream()
        contender = CONTENDERS[name](rig, scenario, upstream)
        _drive(rig, scenario, contender, "warm", WARM_UP_SECONDS)

        before = _Meters.read(contender)
        results = _drive(rig, scenario, contender, "key", seconds)
        used = _Meters(*(b - a for a, b in zip(before, _Meters.read(contender), strict=True)))

    _check(scenario, contender, results, used)
    requests = sum(result.requests for result in results)
    return Figures(
        cpu_us=(used.proxy_seconds + used.redis_seconds) / requests * 1e6,
        redis_us=used.redis_seconds / requests * 1e6,
        per_second=sum(result.requests / result.seconds for result in results),
        p50_ms=max(result.p50_ms for result in results),
        p99_ms=max(result.p99_ms for result in results),
    )


class _Meters(NamedTuple):
    proxy_seconds: float
    redis_seconds: float
    redis_keys: float
    fallbacks: float

    @staticmethod
    def read(contender: Contender) -> "_Meters":
        return _Meters(
            sum(proxy.cpu_seconds() for proxy in contender.proxies),
            sum(store.process.cpu_seconds() for store in contender.stores),
            sum(store.keys_written() for store in contender.stores),
            sum(one.metric("tidegate_store_fallbacks_total") for one in contender.tidegates),
        )


def _drive(
    rig: Rig, scenario: Scenario, contender: Contender, key: str, seconds: float
) -> list[Result]:
    """One result for each replica."""
    connections = scenario.traffic.connections // len(contender.ports)
    scheme = "https" if scenario.tls else "http"
    origins = [f"{scheme}://127.0.0.1:{port}" for port in contender.ports]
    if scenario.protocol == "websocket":
        return [asyncio.run(websocket_echoes(contender.ports[0], key, connections, seconds))]
    if scenario.protocol == "http2":
        shape = (f"-c{connections // STREAMS_PER_CONNECTION}", f"-m{STREAMS_PER_CONNECTION}")
        return [summarise(H2load(rig, origins[0], key, seconds, *shape).wait(), seconds)]

    traffic = replace(scenario.traffic, connections=connections)
    users = range(traffic.keys if scenario.sends_tokens else 0)
    tokens = [issuer_of(rig).token(f"{key}-{n}") for n in users]
    loads = [Wrk(rig, origin, traffic, key, tokens) for origin in origins]
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if scenario.dashboard_open:
            require(contender.tidegates[0].get("/api/overview"), "the dashboard is not served")
        time.sleep(min(left, 1))
    return [load.stop() for load in loads]


def _check(scenario: Scenario, contender: Contender, results: list[Result], used: _Meters) -> None:
    requests = sum(result.requests for result in results)
    admitted = requests - sum(result.refused for result in results)
    require(requests and not any(result.failed for result in results), f"lost requests: {results}")
    require(not used.fallbacks, f"{used.fallbacks:.0f} requests were decided without Redis")

    if scenario.refuses:
        budget = scenario.traffic.keys * scenario.permits
        windows = int(results[0].seconds / scenario.window)
        least, most = min(requests, budget * max(1, windows - 1)), budget * (windows + 1)
        require(0.9 * least <= admitted <= most, f"admitted {admitted}, not {least} to {most}")
    else:
        require(admitted == requests, f"refused {requests - admitted} of {requests}")

    # These leave no key behind for each client, so there is nothing to count.
    refunded = {"concurrency", "count_status"} & scenario.limit.keys()
    if contender.stores and not (scenario.one_global_key or scenario.traffic.skewed or refunded):
        clients = min(scenario.traffic.keys, requests // scenario.replicas)
        require(used.redis_keys >= 0.9 * clients, f"Redis saw {used.redis_keys} of {clients} keys")
