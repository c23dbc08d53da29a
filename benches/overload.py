#!/usr/bin/env python3
"""Overloads a service behind three replicas of Tidegate, nginx and HAProxy, in about 3.5 minutes.

It prints the tables of docs/overload.md, and fails if Tidegate misses a goal.
"""

import random
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.command_line import parser
from harness.process import LOAD_CPU, free_port
from harness.rig import BENCHES, Rig
from overloads import chart
from overloads.fleets import REPLICAS, Proxy, haproxy, nginx, tidegate
from overloads.traffic import Request, arrivals, percent_useful, send, served

WORKERS, WORK_MS = 24, 150
CAPACITY = WORKERS * 1000 / WORK_MS
WORK = f"/busy/{WORK_MS}"
ADAPTIVE = tidegate({"adaptive": {"min": 2, "max": 500}})
#: Each replica's slots where the number is fixed: a quarter over its part of the workers.
SLOTS = 10
#: Seconds that an adaptive limit gets to settle, and that a fixed one gets to fill its queue.
SETTLE, FILL = 10, 2
#: Seconds that are measured.
MEASURE = 8
MANUAL = BENCHES.parent / "docs" / "overload.md"


@dataclass
class Drill:
    binary: Path

    def run(
        self,
        proxy: Proxy,
        requests: list[Request],
        workers: int = WORKERS,
        changes: list[Request] | None = None,
    ) -> list[Request]:
        """Sends `requests` through a new fleet, and `changes` straight to its new upstream."""
        with Rig(self.binary) as rig:
            upstream = free_port()
            service = BENCHES / "overloads" / "service.py"
            rig.serve([sys.executable, service, upstream, workers], LOAD_CPU, upstream)
            ports = [proxy(rig, upstream) for _ in range(REPLICAS)]
            send((ports, requests), ([upstream], changes or []))
        return requests

    def five_times_the_capacity(self, proxy: Proxy, lead: int) -> tuple[float, float]:
        return served(self.run(proxy, overload(lead + MEASURE, anyone)), lead, lead + MEASURE)

    def polite_beside_heavy(self, proxy: Proxy, lead: int) -> float:
        def kind() -> tuple[str, str]:
            return WORK, "heavy" if random.random() < 0.9 else f"polite-{random.randrange(20)}"

        requests = self.run(proxy, overload(lead + MEASURE, kind))
        return percent_useful(each for each in requests if each.key != "heavy" and each.at > lead)

    def higher_class(self) -> float:
        def kind() -> tuple[str, str]:
            return f"/checkout/{WORK_MS}" if random.random() < 0.1 else WORK, anyone()[1]

        requests = self.run(ADAPTIVE, overload(SETTLE + MEASURE, kind))
        return percent_useful(each for each in requests if each.path != WORK and each.at > SETTLE)

    def healthy_refused(self) -> float:
        def kind() -> tuple[str, str]:
            return "/slow/500" if random.random() < 0.2 else "/fast/10", anyone()[1]

        bursts = arrivals(20, lambda at: 800 if at % 2 < 0.4 else 40, kind)
        return 100 - percent_useful(self.run(ADAPTIVE, bursts, workers=1000))

    def halved_and_back(self, most_ms: float) -> list[float]:
        """For each change, the seconds until every later 2 s meet both goals of the first case."""
        phase, sizes = SETTLE + 4, {SETTLE: WORKERS // 2, 2 * SETTLE + 4: WORKERS}
        changes = [Request(at, f"/workers/{workers}", "") for at, workers in sizes.items()]
        requests = self.run(ADAPTIVE, overload(SETTLE + 2 * phase, anyone), changes=changes)

        def is_settled(start: float, workers: int) -> bool:
            rate, p99 = served(requests, start, start + 2)
            return rate >= 0.9 * CAPACITY * workers / WORKERS and p99 < most_ms

        starts = [half / 2 for half in range(2 * phase - 3)]
        return [
            max((start + 0.5 for start in starts if not is_settled(at + start, size)), default=0)
            for at, size in sizes.items()
        ]


def anyone() -> tuple[str, str]:
    return WORK, f"client-{random.randrange(100)}"


def overload(seconds: int, kind: Callable[[], tuple[str, str]]) -> list[Request]:
    return arrivals(seconds, lambda _: 5 * CAPACITY, kind)


def table(*rows: tuple[str, ...]) -> str:
    lines = [rows[0], ("---",) * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def compare(drill: Drill) -> dict[str, tuple[float, float, float]]:
    """Each proxy's useful answers a second, its upstream's p99, and its polite clients' success."""
    proxies = {
        "Tidegate, adaptive": (ADAPTIVE, SETTLE),
        f"Tidegate, concurrency {SLOTS}": (tidegate(SLOTS), FILL),
        f"nginx, limit_conn {SLOTS}": (nginx(SLOTS, SLOTS), 1),
        f"nginx, limit_conn {SLOTS} and 2 for each key": (nginx(SLOTS, 2), 1),
        f"HAProxy, maxconn {SLOTS}": (haproxy(SLOTS), FILL),
    }
    return {
        name: (*drill.five_times_the_capacity(*proxy), drill.polite_beside_heavy(*proxy))
        for name, proxy in proxies.items()
    }


def main() -> int:
    arguments = parser(__doc__, "")
    arguments.add_argument("--write", action="store_true", help="update the manual and its chart")
    options = arguments.parse_args()
    random.seed(0)
    drill = Drill(options.binary)

    _, idle = served(drill.run(ADAPTIVE, arrivals(3, lambda _: CAPACITY / 4, anyone)), 0, 3)
    compared = compare(drill)
    (rate, p99, polite), *fixed = compared.values()
    best = max(each[0] for each in fixed)
    halved, back = drill.halved_and_back(3 * idle)
    refused, higher = drill.healthy_refused(), drill.higher_class()

    goals = {
        ("Five times the capacity: useful answers", "90% of the best fixed number's"): (
            f"{100 * rate / best:.0f}%",
            rate >= 0.9 * best,
        ),
        ("The same: upstream's p99", "Under 3x idle"): (f"{p99 / idle:.1f}x", p99 < 3 * idle),
        ("Capacity halves, then returns", "Settled within 10 s each time"): (
            f"{halved:.1f} s, {back:.1f} s",
            max(halved, back) <= 10,
        ),
        ("Healthy, with 10 ms and 500 ms routes, in bursts", "Under 0.1% refused"): (
            f"{refused:.2f}%",
            refused < 0.1,
        ),
        ("20 polite clients beside one that sends 90%", "99% succeed"): (
            f"{polite:.1f}%",
            polite >= 99,
        ),
        ("The higher of two classes", "99% succeed"): (f"{higher:.1f}%", higher >= 99),
    }
    rows = [(*goal, got + ("" if met else ", missed")) for goal, (got, met) in goals.items()]
    tables = table(("Case", "Goal", "Adaptive limit"), *rows) + "\n"
    tables += table(
        ("Each replica", "Useful answers a second", "Upstream's p99", "Polite requests served"),
        *((name, f"{a:.0f}", f"{b:.0f} ms", f"{c:.1f}%") for name, (a, b, c) in compared.items()),
    )
    print(tables)

    if options.write:
        between_marks = r"(?s)(?<=<!-- results -->\n).*(?=<!-- end of results -->)"
        MANUAL.write_text(re.sub(between_marks, f"\n{tables}\n", MANUAL.read_text()))
        percents = {name: [100 * a / CAPACITY, c] for name, (a, _, c) in compared.items()}
        titles = ["Capacity put to use", "Polite requests served"]
        MANUAL.with_suffix(".svg").write_text(chart.bars(titles, percents))
    return 0 if all(met for _, met in goals.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
