"""When every request reaches Redis, does any thread carry more than its share?"""

import time

from harness.command_line import heading, row
from harness.load import Traffic, Wrk
from harness.process import require
from harness.rig import Redis, Rig
from harness.tidegate import API_KEY, Tidegate, guarding

MOST_OVER_SHARE = 1.3


def quiet_keys(rig: Rig, seconds: int) -> None:
    upstream, worst = rig.upstream(), 0.0
    heading("Workers", "Each thread's part of the CPU", "The busiest, over an equal share")
    for workers in (4, 8):
        settings = guarding(upstream, {"limit": {"key": API_KEY, "rate": "100/min"}})
        proxy = Tidegate(rig, settings | {"redis": Redis(rig).url, "workers": workers})
        load = Wrk(rig, proxy.url, Traffic(keys=100_000, connections=32 * workers))
        time.sleep(seconds)
        threads = sorted(proxy.process.thread_seconds(), reverse=True)
        result = load.stop()
        require(not result.failed and not result.refused, f"requests failed: {result}")
        parts = [used / sum(threads) for used in threads[:workers]]
        row(workers, ", ".join(f"{part:.0%}" for part in parts), f"{parts[0] * workers:.2f}x")
        worst = max(worst, parts[0] * workers)
        proxy.process.kill()
    require(worst <= MOST_OVER_SHARE, "one thread carries too much")
