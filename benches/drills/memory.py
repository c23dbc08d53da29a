"""What do large bodies, idle connections and many clients cost in memory?"""

import time
from contextlib import closing
from http.client import HTTPConnection

from harness.command_line import heading, row
from harness.load import Traffic, Wrk
from harness.process import require, wait_until
from harness.rig import Rig
from harness.stand_ins import CHUNK
from harness.tidegate import API_KEY, Tidegate, guarding

GENEROUS = {"limit": {"key": API_KEY, "rate": "1000000/hour"}}


def slow_reader(rig: Rig, mebibytes: int) -> None:
    proxy = Tidegate(rig, guarding(rig.stand_in("bulk", mebibytes), GENEROUS))
    before, size = proxy.process.megabytes(), mebibytes * CHUNK
    client = HTTPConnection("127.0.0.1", proxy.port, timeout=60)
    body = (bytes(CHUNK) for _ in range(mebibytes))
    client.request("POST", "/", body, {"content-length": str(size)})
    received = 0
    with client.getresponse() as response:
        while data := response.read(CHUNK):
            received += len(data)
            time.sleep(0.002)
    require(received == size, f"{received} of {size} bytes came back")
    print(f"peak growth {proxy.process.megabytes('VmHWM') - before:.1f} MB")


def idle_connections(rig: Rig, count: int) -> None:
    """Each has served a request, so it has its buffers."""
    proxy = Tidegate(rig, guarding(rig.upstream(), GENEROUS))
    before = proxy.process.megabytes()
    for _ in range(count):
        client = rig.enter_context(closing(HTTPConnection("127.0.0.1", proxy.port, timeout=10)))
        client.request("GET", "/")
        with client.getresponse() as response:
            require(response.read() and response.status == 200, "a request failed")
    require(proxy.process.descriptors() > count, "connections were closed")
    after = proxy.process.megabytes()
    print(f"{after:.1f} MB resident, {(after - before) * 1000 / count:.1f} kB a connection")


def distinct_keys(rig: Rig, count: int) -> None:
    heading("Algorithm", "max_local_keys", "Resident MB", "Bytes a stored key")
    _fill(rig, "token_bucket", count, room=count)
    _fill(rig, "sliding_window", count, room=count)
    _fill(rig, "token_bucket", count, room=count // 10)


def _fill(rig: Rig, algorithm: str, count: int, room: int) -> None:
    limit = {"key": API_KEY, "rate": "10/day", "algorithm": algorithm}
    route = {"path": "/", "respond": {"status": 204}, "limits": ["limit"]}
    proxy = Tidegate(rig, {"limits": {"limit": limit}, "routes": [route], "max_local_keys": room})
    before = proxy.process.megabytes()
    load = Wrk(rig, proxy.url, Traffic(keys=count))
    wait_until(lambda: proxy.metric("tidegate_requests_total") >= count, "every key", 1000)
    load.stop()
    after = proxy.process.megabytes()
    row(algorithm, f"{room:,}", f"{after:.1f}", f"{(after - before) * 1e6 / room:.0f}")
    proxy.process.kill()
