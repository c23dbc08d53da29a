"""Does serving go on through reloads, restarts and Redis faults?"""

import signal
import time
from collections import Counter
from itertools import cycle

from harness.command_line import heading, row
from harness.load import H2load, Traffic, Wrk
from harness.process import LOAD_CPU, free_port, require
from harness.rig import Redis, Rig
from harness.tidegate import API_KEY, Settings, Tidegate, guarding


def _generous(upstream: int, redis: Redis, revision: int) -> Settings:
    """A limit that refuses nobody, and differs in each revision."""
    limit = {"key": API_KEY, "rate": f"{60_000_000 + revision}/min"}
    return guarding(upstream, {"limit": limit}) | {"redis": redis.url, "max_local_keys": 50_000}


def _expect_no_failure(load: Wrk) -> None:
    result = load.stop()
    failed = result.failed + result.refused
    print(f"{result.requests:,} requests, {failed} failed, p99 {result.p99_ms:.2f} ms")
    require(result.requests and not failed, "requests failed")


def reloads(rig: Rig, count: int) -> None:
    upstream, redis = rig.upstream(), Redis(rig)
    proxy = Tidegate(rig, _generous(upstream, redis, 0))
    load = Wrk(rig, proxy.url, Traffic())
    for revision in range(count):
        time.sleep(0.05)
        proxy.reload(_generous(upstream, redis, revision + 1))
    _expect_no_failure(load)


def rolling_restart(rig: Rig, replicas: int) -> None:
    """Behind a load balancer that follows /readyz and retries nothing."""
    seconds, clients, each_per_second = 2 + 2 * replicas, 20, 100
    allowed = seconds * clients * each_per_second * 9 // 10
    settings = guarding(rig.upstream(), {"limit": {"key": API_KEY, "rate": f"{allowed}/hour"}})
    settings |= {"redis": Redis(rig).url, "shutdown": {"delay": "500ms"}}
    fleet = [Tidegate(rig, settings) for _ in range(replicas)]

    port = free_port()
    balancer = f"listen fleet\nbind 127.0.0.1:{port}\nretries 0\noption httpchk GET /readyz"
    for one in fleet:
        check = f"check port {one.admin} inter 100ms fall 1 rise 1"
        balancer += f"\nserver {one.port} 127.0.0.1:{one.port} {check}"
    rig.haproxy(balancer + "\ntimeout check 5s", LOAD_CPU, port)

    pace = ("--h1", f"--clients={clients}", f"--rps={each_per_second}")
    load = H2load(rig, f"http://127.0.0.1:{port}/", "client", seconds, *pace)
    for one in fleet:
        time.sleep(1)
        one.stop()
        one.start()
    statuses = Counter(exchange.status for exchange in load.wait())
    failed = statuses.total() - statuses[200] - statuses[429] + load.unanswered()
    print(
        f"{statuses.total():,} requests, {failed} failed, {statuses[200]:,} of {allowed:,} let in"
    )
    require(not failed and statuses[200] <= allowed, "requests failed, or the limit did not hold")


def _featured(upstream: int, redis: Redis, revision: int) -> Settings:
    """The same with conditions, measures, fair and adaptive slots, templates and an access log."""
    plan = {"when": {"header:x-api-key": {"matches": "7$"}}, "rate": "90000000/min"}
    slots: Settings = {"key": "global", "max_wait": "1s", "fair_by": API_KEY}
    settings: Settings = _generous(upstream, redis, revision) | {"access_log": "/dev/null"}
    settings["limits"]["limit"]["overrides"] = [plan]
    settings["limits"] |= {
        "transfer": {"key": API_KEY, "rate": "1GB/month", "measure": "bytes"},
        "points": {"key": API_KEY, "rate": "1000/min", "measure": "header:content-length"},
        "fair": slots | {"concurrency": 100, "priority": [{"method": "GET"}]},
        "adaptive": slots | {"concurrency": {"adaptive": {"min": 4, "max": 100}}},
    }
    templates = {"set": {"x-request-id": "{request_id}", "x-client": "{ip}"}}
    settings["routes"][0] |= {"limits": [*settings["limits"]], "request_headers": templates}
    return settings


def soak(rig: Rig, minutes: int) -> None:
    """Every request has a new key. Every 10 s there is a reload and a Redis fault."""
    upstream, redis = rig.upstream(), Redis(rig)
    proxy = Tidegate(rig, _featured(upstream, redis, 0))

    def freeze() -> None:
        redis.process.child.send_signal(signal.SIGSTOP)
        time.sleep(2)
        redis.process.child.send_signal(signal.SIGCONT)

    def crash() -> None:
        redis.process.kill()
        time.sleep(2)
        redis.start()

    def forget_scripts() -> None:
        redis.call("script", "flush")

    faults = cycle([freeze, crash, forget_scripts])
    load = Wrk(rig, proxy.url, Traffic(keys=10**12, connections=20, pause_ms=10))
    heading("Minute", "Resident MB", "Descriptors", "Reloads", "Redis up")
    for step in range(1, minutes * 6 + 1):
        end = time.monotonic() + 10
        proxy.reload(_featured(upstream, redis, step))
        next(faults)()
        time.sleep(max(0, end - time.monotonic()))
        if step % 6 == 0:
            held = (f"{proxy.process.megabytes():.1f}", proxy.process.descriptors())
            row(step // 6, *held, int(proxy.reloads()), bool(proxy.metric("tidegate_store_up")))
    _expect_no_failure(load)
    require("panicked" not in proxy.process.log.read_text(), "Tidegate panicked")
