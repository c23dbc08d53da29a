"""One address floods forged tokens. How much CPU does it get, and does another address notice?"""

import time
from contextlib import closing
from http.client import HTTPConnection

from harness.command_line import heading, row
from harness.load import Traffic, Wrk
from harness.process import require
from harness.rig import Rig
from harness.tidegate import Tidegate, guarding
from harness.tokens import issuer_of

#: More than a worker remembers.
FORGERIES = 20_000
USERS_A_SECOND = 20


def forged_flood(rig: Rig, seconds: int) -> None:
    issuer = issuer_of(rig)
    limit = {"key": "claim:sub", "rate": "100/min", "on_missing_key": "reject"}
    settings = guarding(rig.upstream(), {"per-user": limit}) | {"jwt": issuer.jwt, "workers": 1}
    proxy = Tidegate(rig, settings)
    forgeries = [issuer.forged(f"forger-{n}") for n in range(FORGERIES)]

    heading("Connections", "Forged requests/s", "CPU used", "Slowest new user")
    for connections in (64, 1000):
        users = [issuer.token(f"user-{connections}-{n}") for n in range(seconds * USERS_A_SECOND)]
        before = proxy.process.cpu_seconds()
        flood = Wrk(rig, proxy.url, Traffic(connections=connections), tokens=forgeries)
        slowest = max(_sign_in(proxy, token) for token in users)
        result = flood.stop()
        require(result.refused == result.requests, "a forged token was admitted")
        row(
            f"{connections:,}",
            f"{result.requests / result.seconds:,.0f}",
            f"{(proxy.process.cpu_seconds() - before) / result.seconds:.0%}",
            f"{slowest * 1e3:.1f} ms",
        )


def _sign_in(proxy: Tidegate, token: str) -> float:
    """How long a request with a new token takes, from another address."""
    time.sleep(1 / USERS_A_SECOND)
    started = time.monotonic()
    with closing(HTTPConnection("127.0.0.1", proxy.port, 10, ("127.0.0.2", 0))) as connection:
        connection.request("GET", "/", headers={"authorization": f"Bearer {token}"})
        require(connection.getresponse().status == 200, "a real user was turned away")
    return time.monotonic() - started
