"""Three replicas, offered twice what each algorithm allows: how much gets through?"""

from bisect import bisect_right
from collections.abc import Sequence

from harness.command_line import heading, row
from harness.load import Exchange, H2load
from harness.process import BOTH_CPUS, require
from harness.rig import Redis, Rig
from harness.tidegate import API_KEY, Settings, Tidegate, guarding

REPLICAS = 3
ALLOWED_PER_SECOND = 1200
WINDOWS = 6


def twice_the_limit(rig: Rig, seconds: int) -> None:
    window_ms = seconds * 1000 // WINDOWS
    per_window, in_all = ALLOWED_PER_SECOND * window_ms // 1000, ALLOWED_PER_SECOND * seconds
    rate, burst = f"{per_window}/{window_ms}ms", ALLOWED_PER_SECOND // 2
    # Each algorithm's options, and the most that it may admit in the whole run.
    algorithms: dict[str, tuple[Settings, int]] = {
        "sliding_window": ({"rate": rate}, in_all),
        "sliding_log": ({"rate": rate}, in_all),
        "fixed_window": ({"rate": rate}, in_all),
        "token_bucket": ({"rate": rate, "burst": burst}, in_all + burst),
        "leaky_bucket": ({"rate": rate, "max_wait": "100ms"}, in_all + 1),
        "calendar": ({"rate": f"{in_all}/month"}, in_all),
    }
    limits = {
        name: {"key": API_KEY, "algorithm": name} | options
        for name, (options, _) in algorithms.items()
    }
    settings = guarding(rig.upstream(), limits) | {"redis": Redis(rig).url, "workers": 1}
    settings["routes"] = [
        {"path": f"/{name}", "upstream": "service", "limits": [name]} for name in limits
    ]
    fleet = [Tidegate(rig, settings, BOTH_CPUS) for _ in range(REPLICAS)]

    pace = (f"--rps={2 * ALLOWED_PER_SECOND // REPLICAS}", "--max-concurrent-streams=200")
    loads = {
        name: [H2load(rig, f"{one.url}/{name}", "client", seconds, *pace) for one in fleet]
        for name in limits
    }
    records = {name: [one for load in loads[name] for one in load.wait()] for name in limits}

    heading("Algorithm", "Offered", "Allowed", "Admitted", "Share", "Busiest window")
    broken = []
    for name, (_, allowed) in algorithms.items():
        end = min(one.sent for one in records[name]) + seconds
        offered = [one for one in records[name] if one.answered < end]
        admitted = [one for one in offered if one.status == 200]
        busiest = _busiest_span(admitted, window_ms / 1000) if "sliding" in name else 0
        row(
            name,
            *(f"{count:,}" for count in (len(offered), allowed, len(admitted))),
            f"{len(admitted) / allowed:.2%}",
            f"{busiest:,} of {per_window:,}" if busiest else "",
        )
        if not 0.99 * allowed <= len(admitted) <= allowed or busiest > per_window:
            broken.append(name)
    require(not broken, f"over the limit, or under 99% of it: {', '.join(broken)}")


def _busiest_span(admitted: Sequence[Exchange], span: float) -> int:
    """The most requests both sent and answered within one span, and so decided within it."""
    answers = sorted(one.answered for one in admitted)
    sends = sorted(one.sent for one in admitted)
    return max(bisect_right(answers, sent + span) - earlier for earlier, sent in enumerate(sends))
