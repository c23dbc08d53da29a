"""Each proxy, set up to do a scenario's work as cheaply as its manual allows."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .process import BOTH_CPUS, MEASURED_CPU, Process, free_port
from .rig import BENCHES, Redis, Rig, redis_cluster
from .scenarios import Scenario
from .tidegate import API_KEY, Settings, Tidegate, guarding
from .tokens import issuer_of


@dataclass
class Contender:
    ports: list[int]
    proxies: list[Process]
    stores: list[Redis] = field(default_factory=list)
    tidegates: list[Tidegate] = field(default_factory=list)


def _cpus(scenario: Scenario) -> str:
    return MEASURED_CPU if scenario.workers == 1 else BOTH_CPUS


def _redis(rig: Rig, scenario: Scenario) -> tuple[list[Redis], int]:
    """The servers, and the port on which a proxy finds them."""
    shards = scenario.redis_shards
    stores = redis_cluster(rig, shards) if shards > 1 else [Redis(rig)]
    if scenario.redis_delay_ms:
        return stores, rig.stand_in("relay", stores[0].port, scenario.redis_delay_ms)
    return stores, stores[0].port


def _tidegates(rig: Rig, scenario: Scenario, upstream: int, store: Settings) -> Contender:
    limit = {
        "key": "global" if scenario.one_global_key else API_KEY,
        "rate": f"{scenario.permits}/{scenario.window}s",
    } | scenario.limit
    limit = {option: value for option, value in limit.items() if value is not None}
    limits = {f"limit-{n}": limit for n in range(scenario.stacked_limits)}
    settings = guarding(upstream, limits, **scenario.route) | scenario.top | store
    settings["limits"] |= scenario.other_limits
    if scenario.sends_tokens:
        settings["jwt"] = issuer_of(rig).jwt
    settings["workers"] = scenario.workers
    settings["routes"] += [
        settings["routes"][0] | {"name": f"service-{n}", "path": f"/service-{n}"}
        for n in range(1, scenario.routes)
    ]
    listener: Settings = {}
    if scenario.tls:
        listener["tls"] = dict.fromkeys(("cert", "key"), str(rig.certificate()))
    if scenario.traffic.asks:
        listener["decide"] = "forward_auth"
        del settings["routes"][0]["upstream"], settings["upstreams"]
    fleet = [Tidegate(rig, settings, _cpus(scenario), listener) for _ in range(scenario.replicas)]
    return Contender([one.port for one in fleet], [one.process for one in fleet], [], fleet)


def tidegate(rig: Rig, scenario: Scenario, upstream: int) -> Contender:
    stores, port = _redis(rig, scenario)
    scheme = "redis-cluster" if len(stores) > 1 else "redis"
    contender = _tidegates(rig, scenario, upstream, {"redis": f"{scheme}://127.0.0.1:{port}"})
    contender.stores = stores
    return contender


def tidegate_in_memory(rig: Rig, scenario: Scenario, upstream: int) -> Contender:
    return _tidegates(rig, scenario, upstream, {})


def _nginx(
    rig: Rig, scenario: Scenario, upstream: int, main: str, http: str, location: str
) -> Contender:
    port = free_port()
    listen = f"listen 127.0.0.1:{port} backlog=8192"
    listen += " reuseport" if scenario.workers > 1 else ""
    listen += " http2" if scenario.protocol == "http2" else ""
    if scenario.tls:
        pem = rig.certificate()
        listen += f" ssl; ssl_protocols TLSv1.3; ssl_certificate {pem}; ssl_certificate_key {pem}"
    hop_by_hop = 'Connection ""'
    if scenario.protocol == "websocket":
        hop_by_hop = "Connection upgrade; proxy_set_header Upgrade $http_upgrade"
    http += f"""
        upstream service {{
            server 127.0.0.1:{upstream};
            keepalive 2048;
            keepalive_requests 1000000000;
        }}
        server {{
            {listen};
            location / {{
                {location}
                proxy_pass http://service;
                proxy_http_version 1.1;
                proxy_set_header {hop_by_hop};
                proxy_set_header X-Forwarded-For $remote_addr;
                proxy_buffering off;
                proxy_buffer_size 64k;
                proxy_busy_buffers_size 64k;
                proxy_buffers 8 64k;
            }}
        }}"""
    main += f"worker_processes {scenario.workers};"
    return Contender([port], [rig.nginx(main, http, _cpus(scenario), port)])


def nginx_lua(rig: Rig, scenario: Scenario, upstream: int) -> Contender:
    stores, port = _redis(rig, scenario)
    main = """load_module /usr/lib/nginx/modules/ndk_http_module.so;
        load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;"""
    http = f"""lua_package_path "{BENCHES}/lua/?.lua;/usr/share/lua/5.1/?.lua;;";
        init_by_lua_block {{ enforce = require("redis_limiter") }}"""
    key = '"all"' if scenario.one_global_key else "ngx.var.http_x_api_key"
    if scenario.traffic.prompt_bytes:
        http += " client_body_buffer_size 1m;"
        key += ' .. (ngx.req.read_body() or require("cjson").decode(ngx.req.get_body_data()).user)'
    budget = f"{scenario.stacked_limits}, {scenario.permits}, {scenario.window * 1000}"
    location = f"access_by_lua_block {{ enforce({port}, {key}, {budget}) }}"
    contender = _nginx(rig, scenario, upstream, main, http, location)
    contender.stores = stores
    return contender


def nginx_limit_req(rig: Rig, scenario: Scenario, upstream: int) -> Contender:
    per_minute = scenario.permits * 60 // scenario.window
    http = f"limit_req_zone $http_x_api_key zone=keys:32m rate={per_minute}r/m;"
    burst = f"burst={scenario.permits - 1} nodelay" if scenario.permits > 1 else ""
    location = f"limit_req zone=keys {burst}; limit_req_status 429;"
    return _nginx(rig, scenario, upstream, "", http, location)


def haproxy(rig: Rig, scenario: Scenario, upstream: int) -> Contender:
    port, window = free_port(), f"{scenario.window}s"
    proxies = f"""frontend clients
        bind 127.0.0.1:{port}
        option forwardfor
        stick-table type string size 1m expire {window} store http_req_rate({window})
        http-request track-sc0 hdr(x-api-key)
        http-request deny deny_status 429 if {{ sc0_http_req_rate gt {scenario.permits} }}
        default_backend service
    backend service
        http-reuse always
        server only 127.0.0.1:{upstream}"""
    return Contender([port], [rig.haproxy(proxies, _cpus(scenario), port, scenario.workers)])


CONTENDERS: dict[str, Callable[[Rig, Scenario, int], Contender]] = {
    "tidegate": tidegate,
    "tidegate-memory": tidegate_in_memory,
    "nginx-lua": nginx_lua,
    "nginx": nginx_limit_req,
    "haproxy": haproxy,
}
