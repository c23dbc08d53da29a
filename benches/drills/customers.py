"""What do a list of many clients, and many assigned plans, cost?"""

import json
import statistics
import subprocess
import time

from harness.command_line import heading, row
from harness.load import Traffic, Wrk
from harness.process import Command, output_of, require, wait_until
from harness.rig import Redis, Rig, redis_cluster
from harness.tidegate import API_KEY, Tidegate, guarding

#: Copies one real state to made-up clients under the same hash tag, which their first digit names.
COPY_STATE = """
local state, start = redis.call('GET', KEYS[1]), KEYS[1]:sub(1, -32)
for n = tonumber(ARGV[1]), tonumber(ARGV[2]) - 1 do
  redis.call('SET', start .. redis.sha1hex(n):sub(1, 31), state, 'EX', 3600)
end
"""
TAGS = 16


def _client(rig: Rig, proxy: Tidegate, *words: object) -> Command:
    return [rig.binary, "client", *map(str, words), "--admin", f"127.0.0.1:{proxy.admin}"]


def listing(rig: Rig, count: int) -> None:
    heading("Store", "Clients", "Seconds", "Longest call, ms", "Proxy's peak MB")
    for store, shards in (("Redis", [Redis(rig)]), ("Cluster", redis_cluster(rig, 3))):
        scheme = "redis-cluster" if len(shards) > 1 else "redis"
        limit = {"key": API_KEY, "rate": "100/day"}
        settings = guarding(rig.upstream(), {"limit": limit})
        proxy = Tidegate(rig, settings | {"redis": f"{scheme}://127.0.0.1:{shards[0].port}"})
        _fill(rig, proxy, shards, count)
        for shard in shards:
            shard.call("config", "set", "slowlog-log-slower-than", 500, "slowlog-max-len", 100_000)
            shard.call("slowlog", "reset")

        file, start = rig.path("csv"), time.perf_counter()
        with file.open("w") as output:
            command = _client(rig, proxy, "list", "limit", "--csv")
            subprocess.run([*map(str, command)], stdout=output, check=True)
        seconds = time.perf_counter() - start
        listed = file.read_bytes().count(b"\n") - 1
        require(listed >= count, f"only {listed} clients were listed")
        longest = max(map(_longest_call, shards)) / 1000
        peak = proxy.process.megabytes("VmHWM")
        row(store, f"{listed:,}", f"{seconds:.1f}", f"{longest:.1f}", f"{peak:.0f}")
        for process in (proxy.process, *(shard.process for shard in shards)):
            process.kill()


def _fill(rig: Rig, proxy: Tidegate, shards: list[Redis], count: int) -> None:
    load = Wrk(rig, proxy.url, Traffic(keys=500))
    wait_until(lambda: proxy.metric("tidegate_requests_total") >= 2000, "the first clients")
    load.stop()
    each, step = -(-count // TAGS), 10_000
    for shard in shards:
        keys = shard.call("keys", "*:limit:*").split()
        for key in {key[-32]: key for key in keys}.values():
            for first in range(0, each, step):
                shard.call("eval", COPY_STATE, 1, key, first, min(first + step, each))


def _longest_call(shard: Redis) -> int:
    """In microseconds, or 500 if none was slow enough to be logged."""
    entries = shard.call("--json", "slowlog", "get", -1)
    return max((int(entry[2]) for entry in json.loads(entries)), default=500)


def assigned_plans(rig: Rig, count: int) -> None:
    """One busy key on a limit that has a plan: alone, and among `count` keys that are assigned."""
    rate = "1000000000/hour"
    limit = {"key": API_KEY, "rate": rate, "overrides": [{"name": "pro", "rate": rate}]}
    settings = guarding(rig.upstream(), {"limit": limit})
    proxies = [Tidegate(rig, settings | {"redis": Redis(rig).url}) for _ in range(2)]
    keys = rig.write("txt", "".join(f"key-{n}\n" for n in range(count)))
    start = time.perf_counter()
    output_of(_client(rig, proxies[1], "plan", "limit", "--keys-file", keys, "--to", "pro"))
    print(f"assigning: {time.perf_counter() - start:.1f} s")
    proxies[1].stop()
    start = time.perf_counter()
    proxies[1].start()
    print(f"starting with them: {time.perf_counter() - start:.1f} s\n")

    rounds = [[_cpu_for_a_request(rig, proxy) for proxy in proxies] for _ in range(5)]
    heading("Assigned plans", "CPU µs a request", "Resident MB")
    for assigned, proxy, costs in zip((0, count), proxies, zip(*rounds, strict=True), strict=True):
        row(f"{assigned:,}", f"{statistics.median(costs):.1f}", f"{proxy.process.megabytes():.0f}")


def _cpu_for_a_request(rig: Rig, proxy: Tidegate) -> float:
    before, load = proxy.process.cpu_seconds(), Wrk(rig, proxy.url, Traffic(keys=1))
    time.sleep(2)
    result = load.stop()
    require(result.requests and not result.refused, "requests were refused")
    return (proxy.process.cpu_seconds() - before) * 1e6 / result.requests
