"""Three replicas of each proxy, in front of one upstream."""

from collections.abc import Callable

from harness.process import MEASURED_CPU, free_port
from harness.rig import Rig
from harness.tidegate import API_KEY, Tidegate, guarding

REPLICAS = 3
#: Starts one replica in front of an upstream's port, and returns its own.
Proxy = Callable[[Rig, int], int]


def tidegate(concurrency: object) -> Proxy:
    def start(rig: Rig, upstream: int) -> int:
        limit = {"key": "global", "concurrency": concurrency, "max_wait": "1s", "fair_by": API_KEY}
        limits = {"service": limit | {"priority": [{"path": "/checkout"}]}}
        settings = guarding(upstream, limits)
        settings["routes"].append(settings["routes"][0] | {"name": "slow", "path": "/slow"})
        return Tidegate(rig, settings | {"workers": 1}).port

    return start


def nginx(slots: int, for_each_key: int) -> Proxy:
    def start(rig: Rig, upstream: int) -> int:
        port = free_port()
        http = f"""limit_conn_zone $server_port zone=all:1m;
            limit_conn_zone $http_x_api_key zone=keys:1m;
            upstream service {{ server 127.0.0.1:{upstream}; keepalive 64; }}
            server {{
                listen 127.0.0.1:{port} backlog=4096;
                location / {{
                    limit_conn keys {for_each_key};
                    limit_conn all {slots};
                    proxy_pass http://service;
                    proxy_http_version 1.1;
                    proxy_set_header Connection "";
                }}
            }}"""
        rig.nginx("master_process off;", http, MEASURED_CPU, port)
        return port

    return start


def haproxy(slots: int) -> Proxy:
    def start(rig: Rig, upstream: int) -> int:
        port = free_port()
        proxies = f"""listen service
            bind 127.0.0.1:{port}
            timeout queue 1s
            http-reuse always
            server only 127.0.0.1:{upstream} maxconn {slots}"""
        rig.haproxy(proxies, MEASURED_CPU, port)
        return port

    return start
