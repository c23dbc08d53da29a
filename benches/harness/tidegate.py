"""A running Tidegate, seen through its admin port."""

import json
import signal
from http.client import HTTPConnection
from typing import Any

from .process import MEASURED_CPU, Command, free_port, require, wait_until
from .rig import Rig

Settings = dict[str, Any]
API_KEY = "header:x-api-key"


def guarding(upstream: int, limits: dict[str, Settings], **route: object) -> Settings:
    """One catch-all route to `upstream`, under all of `limits`. `None` removes an option."""
    route = {"name": "all", "path": "/", "upstream": "service", "limits": [*limits]} | route
    return {
        "upstreams": {"service": f"http://127.0.0.1:{upstream}"},
        "limits": limits,
        "routes": [{option: value for option, value in route.items() if value is not None}],
    }


class Tidegate:
    def __init__(
        self,
        rig: Rig,
        settings: Settings,
        cpus: str = MEASURED_CPU,
        listener: Settings | None = None,
    ) -> None:
        self.port, self.admin = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.file = rig.path("yaml")
        self._rig, self._cpus = rig, cpus
        self._listen = {"address": f"127.0.0.1:{self.port}"} | (listener or {})
        self._write(settings)
        self.start()

    def _write(self, settings: Settings) -> None:
        addresses = {"listen": [self._listen], "admin": f"127.0.0.1:{self.admin}"}
        draft = self._rig.write("yaml", json.dumps(addresses | settings, indent=1))
        draft.replace(self.file)

    def start(self) -> None:
        command: Command = [self._rig.binary, "run", "--config", self.file]
        self.process = self._rig.serve(command, self._cpus, self.admin)
        wait_until(lambda: self.get("/readyz"), "Tidegate to be ready")

    def stop(self) -> None:
        self.process.child.terminate()
        require(self.process.child.wait(60) == 0, "Tidegate did not exit with 0")

    def reload(self, settings: Settings) -> None:
        done = self.reloads()
        self._write(settings)
        self.process.child.send_signal(signal.SIGHUP)
        wait_until(lambda: self.reloads() > done, "a reload")

    def reloads(self) -> float:
        return self.metric('tidegate_config_reloads_total{result="ok"}')

    def get(self, path: str) -> str | None:
        """The body of the admin port's answer, if that is a 200."""
        connection = HTTPConnection("127.0.0.1", self.admin, timeout=30)
        connection.request("GET", path, headers={"connection": "close"})
        with connection.getresponse() as response:
            return response.read().decode() if response.status == 200 else None

    def metric(self, prefix: str) -> float:
        """The sum of the series that start with `prefix`."""
        lines = (self.get("/metrics") or "").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))
