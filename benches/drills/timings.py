"""How long do the commands take on large input?"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.process import free_port, output_of, require
from harness.rig import Rig
from harness.tidegate import API_KEY, Settings, Tidegate, guarding

#: A route's number goes in place of #.
PATTERNS = [
    r"^/service-#/items/\d+$",
    r"^/(en|de|fr)/v\d+/shop-#/([\w-]+)$",
    r"/assets-#/.*\.(jpe?g|png|webp)$",
    r"^/\w+/(?:order|invoice)s?-#/[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}/[^/]+$",
    r"^/api/v[12]/(?<tenant>[a-z0-9-]+)/report-#(\.json|\.csv)?$",
]


@contextmanager
def _timed(what: str, items: int = 0) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds = time.perf_counter() - start
    print(f"{what}: {seconds * 1000:,.0f} ms" + (f", {items / seconds:,.0f}/s" if items else ""))


def _life_cycle(rig: Rig, settings: Settings) -> None:
    file = rig.write("yaml", json.dumps(settings, indent=1))
    with _timed("check"):
        output_of([rig.binary, "check", "--config", file])
    with _timed("start"):
        proxy = Tidegate(rig, settings)
    print(f"resident: {proxy.process.megabytes():.1f} MB")
    with _timed("/metrics"):
        require(proxy.get("/metrics"), "no metrics")
    with _timed("reload"):
        proxy.reload(settings | {"rate_limit_headers": "off"})
    for idle_seconds in range(61, 65):
        proxy.reload(settings | {"idle_timeout": f"{idle_seconds}s"})
    # What the old configurations took goes back after a second.
    time.sleep(1.5)
    print(f"resident after five reloads: {proxy.process.megabytes():.1f} MB")


def large_config(rig: Rig, routes: int) -> None:
    """With a limit for every ten routes: first as paths, then as patterns."""
    limits = {f"limit-{n // 10}": {"key": API_KEY, "rate": "100/min"} for n in range(routes)}
    settings = guarding(free_port(), limits)
    for key, shapes in ("path", ["/service-#/items"]), ("path_regex", PATTERNS):
        print(f"with {key}")
        settings["routes"] = [
            {
                key: shapes[n % len(shapes)].replace("#", str(n)),
                "upstream": "service",
                "limits": [f"limit-{n // 10}"],
            }
            for n in range(routes)
        ]
        _life_cycle(rig, settings)


def keys_file(rig: Rig, keys: int) -> None:
    file = rig.write("txt", "".join(f"customer-{n:024}\n" for n in range(keys)))
    plan = {"name": "paid", "keys_file": str(file), "rate": "1000/min"}
    limit = {"key": API_KEY, "rate": "100/min", "overrides": [plan]}
    _life_cycle(rig, guarding(free_port(), {"limit": limit}))


def replay(rig: Rig, lines: int) -> None:
    """A combined log of 10,000 clients at 1,000 requests a second."""
    log = rig.path("log")
    with log.open("w") as file:
        for n in range(lines):
            client = n * 7919 % 10_000
            moment = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(1_800_000_000 + n // 1000))
            file.write(
                f"10.0.{client // 256}.{client % 256} - - [{moment} +0000] "
                f'"GET /items/{n % 1000}?page=2 HTTP/1.1" 200 512 "-" "Mozilla/5.0 (X11; Linux)"\n'
            )
    settings = guarding(free_port(), {"limit": {"key": "ip", "rate": "5/min"}})
    config = rig.write("yaml", json.dumps(settings))
    with _timed("replay", lines):
        report = json.loads(output_of([rig.binary, "replay", "--json", "--config", config, log]))
    require(report["requests"] == lines, f"only {report['requests']} lines were read")
