#!/usr/bin/env python3
"""Measures Tidegate beside nginx + Lua + Redis, nginx's limit_req and HAProxy.

The proxy and Redis share one CPU, and their time is added up. Contenders take turns within each
round, and every figure is the median of the rounds. "Relative" is a contender's CPU over the
first one's in the same round.

On Debian it needs: nginx libnginx-mod-http-lua lua-nginx-redis lua-cjson haproxy redis-server wrk
nghttp2-client openssl
"""

import sys
from pathlib import Path
from statistics import median

from harness.command_line import heading, parser, row
from harness.contenders import CONTENDERS
from harness.measure import Figures, measure
from harness.process import Failure
from harness.scenarios import GROUPS, SCENARIOS


def compare(binary: Path, name: str, contenders: list[str], seconds: float, rounds: int) -> None:
    runs: dict[str, list[Figures]] = {contender: [] for contender in contenders}
    for contender in contenders * rounds:
        try:
            runs[contender].append(measure(binary, SCENARIOS[name], contender, seconds))
        except Failure as failure:
            raise Failure(f"{name}, {contender}: {failure}") from None

    for contender, own in runs.items():
        typical = Figures(*map(median, zip(*own, strict=True)))
        pairs = zip(own, runs[contenders[0]], strict=True)
        row(
            name,
            contender,
            f"{typical.cpu_us:.1f}",
            f"{typical.redis_us:.2f}",
            f"{median(mine.cpu_us / first.cpu_us for mine, first in pairs):.2f}x",
            f"{typical.per_second:,.0f}",
            f"{typical.p50_ms:.2f}",
            f"{typical.p99_ms:.2f}",
        )


def main() -> int:
    listing = "\n".join(f"{group}: {' '.join(members)}" for group, members in GROUPS.items())
    arguments = parser(__doc__, listing)
    arguments.add_argument("names", nargs="*", default=["main"], help="scenarios, groups or all")
    arguments.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    arguments.add_argument("--seconds", type=float, default=4)
    arguments.add_argument("--rounds", type=int, default=3)
    options = arguments.parse_args()

    groups = GROUPS | {"all": SCENARIOS}
    names = [member for name in options.names for member in groups.get(name, [name])]
    if unknown := [name for name in names if name not in SCENARIOS]:
        arguments.error(f"no scenario is named {unknown[0]}; --help lists them")

    heading(
        *("Scenario", "Contender", "CPU µs", "Redis µs", "Relative"),
        *("Requests/s", "p50 ms", "p99 ms"),
    )
    status = 0
    for name in names:
        contenders = [one for one in SCENARIOS[name].contenders if one in options.only]
        try:
            compare(options.binary, name, contenders, options.seconds, options.rounds)
        except Failure as failure:
            print(failure, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
