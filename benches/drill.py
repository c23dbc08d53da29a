#!/usr/bin/env python3
"""Puts Tidegate through trials of accuracy, continuity, customers, memory and size, and prints the figures.

It needs the same programs as side_by_side.py.
"""

import sys
from collections.abc import Callable

from drills import (
    accuracy,
    continuity,
    customers,
    measures,
    memory,
    pressure,
    restarts,
    threads,
    timings,
    tokens,
)
from harness.command_line import parser
from harness.process import Failure
from harness.rig import Rig

#: Each drill, its default size, and what that size counts.
DRILLS: dict[str, tuple[Callable[[Rig, int], None], int, str]] = {
    "accuracy": (accuracy.twice_the_limit, 60, "seconds"),
    "pressure": (pressure.one_hostile_address, 4, "seconds for each flood"),
    "forged-tokens": (tokens.forged_flood, 5, "seconds for each flood"),
    "threads": (threads.quiet_keys, 4, "seconds"),
    "reloads": (continuity.reloads, 100, "reloads"),
    "rolling-restart": (continuity.rolling_restart, 3, "replicas"),
    "replace-binary": (restarts.replace_binary, 20, "restarts"),
    "soak": (continuity.soak, 20, "minutes"),
    "slow-reader": (memory.slow_reader, 2048, "MiB each way"),
    "idle": (memory.idle_connections, 10_000, "connections"),
    "distinct-keys": (memory.distinct_keys, 1_000_000, "keys"),
    "llm-tokens": (measures.tokens, 20, "seconds for each algorithm"),
    "first-token": (measures.first_byte, 2000, "requests"),
    "open-streams": (measures.open_streams, 5000, "streams"),
    "byte-rate": (measures.byte_rate, 10, "seconds for each rate"),
    "large-config": (timings.large_config, 10_000, "routes"),
    "keys-file": (timings.keys_file, 1_000_000, "keys"),
    "listing": (customers.listing, 1_000_000, "clients"),
    "assigned-plans": (customers.assigned_plans, 100_000, "plans"),
    "replay": (timings.replay, 2_000_000, "lines"),
}


def main() -> int:
    listing = "\n".join(f"{name}={size} ({unit})" for name, (_, size, unit) in DRILLS.items())
    arguments = parser(__doc__, listing)
    arguments.add_argument("drills", nargs="+", metavar="NAME[=SIZE]")
    options = arguments.parse_args()

    status = 0
    for name, _, size in (word.partition("=") for word in options.drills):
        if name not in DRILLS or (size and not size.isdecimal()):
            arguments.error(f"cannot run {name}={size}; --help lists the drills")
        drill, default, unit = DRILLS[name]
        print(f"\n{name}, {int(size or default):,} {unit}\n", flush=True)
        try:
            with Rig(options.binary) as rig:
                drill(rig, int(size or default))
        except Failure as failure:
            print(f"{name}: {failure}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
