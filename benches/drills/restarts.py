"""Can the only replica's binary be replaced without anybody noticing?"""

import os
import re
import shutil
import signal
import socket
import time
from contextlib import suppress

from harness.load import Traffic, Wrk
from harness.process import require, wait_until
from harness.rig import Rig
from harness.tidegate import API_KEY, Tidegate, guarding

UPGRADE = b"GET /ws HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"


def _open_websocket(port: int) -> socket.socket:
    tunnel = socket.create_connection(("127.0.0.1", port), timeout=10)
    tunnel.sendall(UPGRADE)
    require(tunnel.recv(4096).startswith(b"HTTP/1.1 101"), "a WebSocket was refused")
    return tunnel


def _echoes(tunnel: socket.socket) -> bool:
    with suppress(OSError):
        tunnel.sendall(b"!")
        return tunnel.recv(1) == b"!"
    return False


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def replace_binary(rig: Rig, count: int) -> None:
    """Each process gets five WebSockets, which stay open to the end."""
    original, rig.binary = rig.binary, rig.path("tidegate")
    shutil.copy(original, rig.binary)
    settings = guarding(rig.upstream(), {"limit": {"key": API_KEY, "rate": "60000000/min"}})
    echo = f"http://127.0.0.1:{rig.stand_in('echo')}"
    settings["routes"].append({"path": "/ws", "upstream": echo})
    proxy = Tidegate(rig, settings | {"shutdown": {"timeout": "10min"}})
    # Its successors stay in the first process's group.
    rig.callback(_kill_group, proxy.process.child.pid)

    def processes() -> list[int]:
        successors = re.findall(r"successor=(\d+)", proxy.process.log.read_text())
        return [proxy.process.child.pid, *map(int, successors)]

    def restart() -> None:
        before = processes()
        os.replace(shutil.copy(original, rig.path("new")), rig.binary)
        os.kill(before[-1], signal.SIGUSR2)
        wait_until(lambda: processes() != before, "a new process")

    traffic = [Traffic(connections=32), Traffic(connections=8, keep_alive=False)]
    loads = [Wrk(rig, proxy.url, each) for each in traffic]
    tunnels: list[socket.socket] = []
    for _ in range(count):
        tunnels += [rig.enter_context(_open_websocket(proxy.port)) for _ in range(5)]
        restart()
        require(proxy.get("/readyz"), "the admin port was not ready")
        require(all(map(_echoes, tunnels)), "a WebSocket was cut")
        time.sleep(0.3)

    results = [load.stop() for load in loads]
    requests = sum(result.requests for result in results)
    failed = sum(result.failed + result.refused for result in results)
    print(f"{requests:,} requests, {failed} failed; all {len(tunnels)} WebSockets stayed open")
    require(requests and not failed, "requests failed")
