"""Child processes, and what they cost as /proc reports it."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

Command = Sequence[str | int | Path]

_CPUS = sorted(os.sched_getaffinity(0))
#: The proxy and Redis share one CPU. The load and the upstream share another.
MEASURED_CPU, LOAD_CPU, BOTH_CPUS = str(_CPUS[0]), str(_CPUS[-1]), f"{_CPUS[0]},{_CPUS[-1]}"


class Failure(Exception):
    """A run whose figures would mean nothing."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def wait_until(condition: Callable[[], object], what: str, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.005)
    raise Failure(f"waited {seconds} s for {what}")


def output_of(command: Command) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{command[0]} failed: {done.stderr}")
    return done.stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    def __init__(self, command: Command, cpus: str, log: Path) -> None:
        self.log = log
        with log.open("w") as output:
            self.child = subprocess.Popen(
                ["taskset", "--cpu-list", cpus, *map(str, command)],
                stdout=output,
                stderr=output,
                process_group=0,
            )
        self._proc = Path(f"/proc/{self.child.pid}")

    def wait_for_port(self, port: int) -> None:
        wait_until(lambda: accepts(port) or self.child.poll() is not None, f"port {port}")
        require(self.child.poll() is None, f"a server would not start:\n{self.log.read_text()}")

    def cpu_seconds(self) -> float:
        return sum(self.thread_seconds())

    def thread_seconds(self) -> list[float]:
        """Each thread's user and system time, with that of nginx's workers."""
        workers = (self._proc / "task" / self._proc.name / "children").read_text().split()
        processes = [self._proc, *(Path("/proc", pid) for pid in workers)]
        threads = (file for process in processes for file in process.glob("task/*/schedstat"))
        return [int(thread.read_text().split()[0]) / 1e9 for thread in threads]

    def megabytes(self, field: str = "VmRSS") -> float:
        kibibytes = re.findall(rf"{field}:\s+(\d+)", (self._proc / "status").read_text())[0]
        return int(kibibytes) * 1024 / 1e6

    def descriptors(self) -> int:
        return len(list((self._proc / "fd").iterdir()))

    def kill(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()
