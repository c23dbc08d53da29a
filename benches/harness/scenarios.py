"""The table of what is measured. Each row changes one thing from `hot` or `spread`."""

from dataclasses import dataclass, field, replace
from typing import Literal

from .load import Traffic
from .tidegate import API_KEY, Settings

EVERYONE = ("tidegate", "tidegate-memory", "nginx-lua", "nginx", "haproxy")
BOTH_STORES = ("tidegate", "tidegate-memory")
WITH_REDIS = ("tidegate", "nginx-lua")
WITH_NGINX = ("tidegate", "nginx-lua", "nginx")
ALONE = ("tidegate",)


@dataclass(frozen=True)
class Scenario:
    contenders: tuple[str, ...] = ALONE
    traffic: Traffic = field(default_factory=Traffic)
    protocol: Literal["http1", "http2", "websocket"] = "http1"
    tls: bool = False
    #: Each key may send `permits` in `window` seconds.
    permits: int = 60_000_000
    window: int = 60
    #: Whether the traffic is more than that.
    refuses: bool = False
    stacked_limits: int = 1
    one_global_key: bool = False
    routes: int = 1
    workers: int = 1
    replicas: int = 1
    redis_shards: int = 1
    redis_delay_ms: int = 0
    dashboard_open: bool = False
    #: Each client also sends an RS256 token.
    sends_tokens: bool = False
    other_limits: Settings = field(default_factory=dict)
    #: Additions to Tidegate's limit, route and top level. `None` removes an option.
    limit: Settings = field(default_factory=dict)
    route: Settings = field(default_factory=dict)
    top: Settings = field(default_factory=dict)


HOT = Scenario()
SPREAD = Scenario(traffic=Traffic(keys=100_000), permits=100)
FLOOD = Scenario(permits=1, refuses=True)

MAIN = {
    "hot": replace(HOT, contenders=EVERYONE),
    "spread": replace(SPREAD, contenders=EVERYONE),
    "flood": replace(FLOOD, contenders=EVERYONE),
    "large": Scenario(EVERYONE, Traffic(path="/large")),
}

_ALGORITHMS: dict[str, Settings] = {
    "sliding_window": {},
    "sliding_log": {},
    "fixed_window": {},
    "token_bucket": {},
    "leaky_bucket": {"burst": 1000},
    "calendar": {"rate": "60000000/day"},
}
ALGORITHMS = {
    name: Scenario(BOTH_STORES, limit={"algorithm": name} | options)
    for name, options in _ALGORITHMS.items()
}

_PLAN = {"name": "paid", "keys": [f"key-{n}" for n in range(50)], "rate": "90000000/min"}
_DEGRADED = {"respond": {"status": 503, "body": "busy"}}
_TEMPLATES = {
    "x-client": "{ip}",
    "x-request-id": "{request_id}",
    "x-original-uri": "{target}",
    "x-origin": "{scheme}://{host}",
    "x-caller": "{header:x-api-key}",
}
_SHARED_OUT: Settings = {
    "key": "global",
    "rate": None,
    "max_wait": "1s",
    "fair_by": API_KEY,
    "priority": {"path": "/checkout"},
}
FEATURES = {
    "max_wait": Scenario(limit={"algorithm": "token_bucket", "max_wait": "100ms"}),
    "warmup": Scenario(limit={"algorithm": "leaky_bucket", "warmup": "1s"}),
    "concurrency": Scenario(BOTH_STORES, limit={"rate": None, "concurrency": 1000}),
    "cost": Scenario(route={"cost": 5}),
    "overrides": Scenario(limit={"overrides": [_PLAN]}),
    "exempt": Scenario(limit={"exempt": {"keys": ["key-0"], "ips": ["10.0.0.0/8"]}}),
    "shadow": Scenario(limit={"shadow": True}),
    "count_status": Scenario(limit={"count_status": [401]}),
    "header_cost": Scenario(BOTH_STORES, limit={"measure": "header:content-length"}),
    "byte_quota": Scenario(
        BOTH_STORES, Traffic(path="/large"), limit={"measure": "bytes", "rate": "1TB/hour"}
    ),
    "ban": replace(FLOOD, limit={"ban": "1min"}),
    "on_limit": replace(FLOOD, limit={"on_limit": _DEGRADED}),
    "cors_origins": replace(FLOOD, top={"cors_origins": ["https://app.example"]}),
    "ietf_headers": Scenario(top={"rate_limit_headers": ["x-ratelimit", "ietf"]}),
    "max_connections": Scenario(top={"max_connections": 9000, "max_connections_per_ip": 9000}),
    "access_log": Scenario(top={"access_log": "access.log"}),
    "templates": Scenario(route={"request_headers": {"set": _TEMPLATES}}),
    "rewrite": Scenario(
        traffic=Traffic(path="/users/42"),
        route={"path": None, "path_regex": r"^/users/(\d+)$", "rewrite": "/v2/people/$1"},
    ),
    "fair_by": Scenario(limit=_SHARED_OUT | {"concurrency": 1000}),
    "adaptive": Scenario(
        limit=_SHARED_OUT | {"concurrency": {"adaptive": {"min": 64, "max": 500}}}
    ),
    "dashboard": Scenario(dashboard_open=True),
}

SHAPES = {
    "five-limits": Scenario(WITH_REDIS, stacked_limits=5),
    "global-key": Scenario(WITH_REDIS, one_global_key=True),
    "skewed": Scenario(WITH_REDIS, Traffic(keys=100_000, skewed=True)),
    "at-limit": Scenario(WITH_REDIS, Traffic(keys=1), permits=10_000, window=1, refuses=True),
    "1-connection": Scenario(WITH_REDIS, Traffic(connections=1)),
    "spread-1-connection": replace(
        SPREAD, contenders=WITH_REDIS, traffic=Traffic(keys=100_000, connections=1)
    ),
    "spread-8-connections": replace(
        SPREAD, contenders=WITH_REDIS, traffic=Traffic(keys=100_000, connections=8)
    ),
    "2000-connections": Scenario(WITH_REDIS, Traffic(connections=2000)),
    "no-keep-alive": Scenario(WITH_REDIS, Traffic(keep_alive=False)),
    "two-workers": Scenario(WITH_REDIS, workers=2),
    "10-routes": Scenario(traffic=Traffic(path="/service-5/items"), routes=10),
    "10000-routes": Scenario(traffic=Traffic(path="/service-5/items"), routes=10_000),
}

_PRO = {"name": "pro", "when": {"claim:plan": ["pro", "team"]}, "rate": "90000000/min"}
#: A hundred conditions of five kinds, none of which holds.
_UNMET: list[Settings] = [
    condition
    for n in range(20)
    for condition in (
        {"header:x-api-key": f"tenant-{n}", "method": "GET"},
        {f"header:x-feature-{n}": {"present": True}},
        {"header:user-agent": {"matches": f"crawler{n}"}},
        {"path": f"/tenants/{n}"},
        {"ip": f"10.{2 * n}.0.0/16"},
    )
]
_UNMET_LIMITS = {
    f"unmet-{n}": {"rate": "1/s", "all_routes": True, "when": when} for n, when in enumerate(_UNMET)
}
RULES = {
    "token": Scenario(
        WITH_REDIS, sends_tokens=True, limit={"key": "claim:sub", "overrides": [_PRO]}
    ),
    "token-unread": Scenario(sends_tokens=True),
    "100-unmet-limits": Scenario(other_limits=_UNMET_LIMITS),
    "100-unmet-plans": Scenario(
        limit={"overrides": [{"rate": "1/s", "when": when} for when in _UNMET]}
    ),
}

_BODY_LIMITS: dict[str, Settings] = {
    "body-key": {"key": [API_KEY, "body:user"]},
    "llm_tokens": {"measure": "llm_tokens", "rate": "100000000000/min"},
}
BODIES = {
    f"{name}-{size}": Scenario(WITH_REDIS, Traffic(prompt_bytes=prompt_bytes), limit=limit)
    for name, limit in _BODY_LIMITS.items()
    for size, prompt_bytes in (("500B", 500), ("64kB", 64_000))
}

QUESTIONS = {
    f"asked-{name}": replace(
        scenario, contenders=ALONE, traffic=replace(scenario.traffic, asks=True)
    )
    for name, scenario in ({"hot": HOT, "spread": SPREAD, "flood": FLOOD} | RULES).items()
}

PROTOCOLS = {
    "tls": Scenario(WITH_NGINX, tls=True),
    "tls-handshakes": Scenario(WITH_NGINX, Traffic(keep_alive=False), tls=True),
    "http2": Scenario(WITH_NGINX, Traffic(keys=1), "http2", tls=True),
    "websocket": Scenario(("tidegate", "nginx"), Traffic(keys=1), "websocket"),
}

TOPOLOGIES = {
    "cluster": replace(HOT, replicas=3, redis_shards=3),
    "cluster-spread": replace(SPREAD, replicas=3, redis_shards=3),
    "redis-1ms": Scenario(WITH_REDIS, redis_delay_ms=1),
    "redis-5ms": Scenario(WITH_REDIS, redis_delay_ms=5),
    "redis-5ms-spread": replace(SPREAD, contenders=WITH_REDIS, redis_delay_ms=5),
}

GROUPS = {
    "main": MAIN,
    "algorithms": ALGORITHMS,
    "features": FEATURES,
    "shapes": SHAPES,
    "rules": RULES,
    "bodies": BODIES,
    "questions": QUESTIONS,
    "protocols": PROTOCOLS,
    "topologies": TOPOLOGIES,
}
SCENARIOS = {name: scenario for group in GROUPS.values() for name, scenario in group.items()}
