"""A scratch folder and the servers around a proxy, all on loopback and all ended on exit."""

import os
import resource
import sys
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from .process import LOAD_CPU, MEASURED_CPU, Command, Process, free_port, output_of, wait_until

BENCHES = Path(__file__).resolve().parent.parent
LARGE_BODY = 1 << 20


class Rig(ExitStack):
    def __init__(self, binary: Path) -> None:
        super().__init__()
        self.binary = binary.resolve()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        # nginx's workers give up root and must still read their files.
        self.folder.chmod(0o755)
        self._serial = count()
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        os.sched_setaffinity(0, {int(LOAD_CPU)})

    def path(self, suffix: str) -> Path:
        return self.folder / f"{next(self._serial)}.{suffix}"

    def write(self, suffix: str, text: str) -> Path:
        file = self.path(suffix)
        file.write_text(text)
        return file

    def spawn(self, command: Command, cpus: str) -> Process:
        process = Process(command, cpus, self.path("log"))
        self.callback(process.kill)
        return process

    def serve(self, command: Command, cpus: str, port: int) -> Process:
        process = self.spawn(command, cpus)
        process.wait_for_port(port)
        return process

    def nginx(self, main: str, http: str, cpus: str, port: int) -> Process:
        spools = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        file = self.write(
            "conf",
            f"""{main}
            daemon off;
            pid {self.path("pid")};
            error_log stderr crit;
            events {{ worker_connections 16384; }}
            http {{
                {" ".join(f"{spool}_temp_path {self.folder}/spool;" for spool in spools)}
                access_log off;
                keepalive_requests 1000000000;
                {http}
            }}""",
        )
        return self.serve(["nginx", "-e", "stderr", "-c", file], cpus, port)

    def haproxy(self, proxies: str, cpus: str, port: int, threads: int = 1) -> Process:
        file = self.write(
            "cfg",
            f"""global
                nbthread {threads}
                maxconn 8000
            defaults
                mode http
                timeout connect 10s
                timeout client 1m
                timeout server 1m
            {proxies}\n""",
        )
        return self.serve(["haproxy", "-db", "-f", file], cpus, port)

    def upstream(self) -> int:
        """Answers /large with a mebibyte, and anything else with a line."""
        port = free_port()
        (self.folder / "large").write_bytes(os.urandom(LARGE_BODY))
        server = f"""server {{
            listen 127.0.0.1:{port} backlog=8192;
            location = /large {{ root {self.folder}; sendfile on; }}
            location / {{ return 200 "a short reply\\n"; }}
        }}"""
        self.nginx("master_process off;", server, LOAD_CPU, port)
        return port

    def stand_in(self, role: str, *arguments: float) -> int:
        """One of the servers in stand_ins.py."""
        port = free_port()
        script = BENCHES / "harness" / "stand_ins.py"
        self.serve([sys.executable, script, role, port, *map(str, arguments)], LOAD_CPU, port)
        return port

    def certificate(self) -> Path:
        """A self-signed certificate and its key, in one file."""
        key = self.path("key")
        options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
        certificate = output_of(["openssl", "req", *options.split(), "-keyout", key])
        return self.write("pem", certificate + key.read_text())


class Redis:
    def __init__(self, rig: Rig, *options: str | int | Path) -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._rig, self._options = rig, options
        self.start()

    def start(self) -> None:
        place: Command = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self._rig.folder]
        command = ["redis-server", *place, "--save", "", *self._options]
        self.process = self._rig.serve(command, MEASURED_CPU, self.port)

    def call(self, *command: str | int) -> str:
        return output_of(["redis-cli", "-p", self.port, *command])

    def keys_written(self) -> int:
        """With those that have expired, as a full bucket's key does at once."""
        expired = self.call("info", "stats").partition("expired_keys:")[2].split()[0]
        return int(self.call("dbsize")) + int(expired)


def redis_cluster(rig: Rig, size: int) -> list[Redis]:
    buses = [free_port() for _ in range(size)]
    clustered = ("--cluster-enabled", "yes", "--cluster-config-file")
    shards = [Redis(rig, *clustered, rig.path("nodes"), "--cluster-port", bus) for bus in buses]
    for at, shard in enumerate(shards):
        shard.call("cluster", "addslotsrange", 16384 * at // size, 16384 * (at + 1) // size - 1)
        shard.call("cluster", "meet", "127.0.0.1", shards[0].port, buses[0])
    wait_until(
        lambda: all("cluster_state:ok" in shard.call("cluster", "info") for shard in shards),
        "the cluster to form",
    )
    return shards
