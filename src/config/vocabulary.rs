//! Every key of `proxy.yaml`. The reader accepts these and no others, and the JSON Schema is made
//! from them, so the two cannot drift apart.

use Kind::{Any, Choice, Flag, List, Map, Named, Number, Off, Text};

/// The keys of one kind of mapping.
pub struct Section {
    pub keys: &'static [Key],
    /// Keys that start with `x-` are free for holding YAML anchors.
    pub holds_anchors: bool,
}

pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
}

pub enum Kind {
    Text,
    Number,
    Flag,
    Off,
    Choice(&'static [&'static str]),
    Map(&'static Section),
    /// A mapping whose keys the user chooses.
    Named(&'static Kind),
    /// A list, or one bare item.
    List(&'static Kind),
    Any(&'static [Kind]),
}

impl Section {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.keys.iter().map(|key| key.name)
    }

    pub fn accepts(&self, key: &str) -> bool {
        self.names().any(|name| name == key) || (self.holds_anchors && key.starts_with("x-"))
    }
}

macro_rules! section {
    ($($name:ident: $kind:expr, $help:literal;)*) => {
        Section {
            keys: &[$(Key { name: stringify!($name), kind: $kind, help: $help }),*],
            holds_anchors: false,
        }
    };
}

pub static TOP: Section = Section {
    holds_anchors: true,
    ..section! {
        routes: List(&Map(&ROUTE)), "Which requests go where, under which limits.";
        limits: Named(&Map(&LIMIT)), "Budgets by name, one for each client key.";
        upstreams: Named(&Any(&[List(&Text), Map(&UPSTREAM)])), "Services by name.";
        listen: List(&Any(&[Text, Map(&LISTENER)])), "Where to serve. Default 127.0.0.1:8080.";
        admin: Any(&[Text, Off, Map(&ADMIN)]), "Health, metrics, dashboard. Default 127.0.0.1:4290.";
        redis: Any(&[Text, Off, Map(&REDIS)]), "Where replicas share counts. Default: in memory.";
        trusted_proxies: List(&Text), "Addresses or networks whose forwarding headers are believed.";
        client_ip_header: Text, "Read in place of X-Forwarded-For. May be forwarded or cloudfront-viewer-address.";
        client_ip_skip: Number, "Entries that a balancer adds after the client's address. Default 0.";
        ipv6_prefix: Number, "The leading bits of an IPv6 address that make one client. Default 64.";
        workers: Number, "Threads. Default: one for each usable CPU.";
        max_local_keys: Number, "Client budgets kept in memory. Default 1000000.";
        rate_limit_headers: Any(&[Off, List(&Choice(&["x-ratelimit", "ietf", "both"]))]), "Which quota headers responses carry.";
        cors_origins: List(&Text), "Browser origins that may read a refusal, or *.";
        max_connections: Any(&[Number, Off]), "Open client connections on each replica.";
        max_connections_per_ip: Any(&[Number, Off]), "Open connections from one client on each replica.";
        idle_timeout: Text, "How long a client's connection may stay open between requests. Default 75s.";
        preserve_header_case: Flag, "Keeps HTTP/1 field names as they were written.";
        shutdown: Map(&SHUTDOWN), "How to stop.";
        access_log: Any(&[Text, Off]), "off, stdout or a file.";
    }
};

pub static LISTENER: Section = section! {
    address: Text, "IP:PORT. Default 127.0.0.1:8080.";
    tls: Any(&[Off, List(&Map(&CERTIFICATE))]), "Certificates, chosen by SNI.";
    proxy_protocol: Flag, "Expect a PROXY protocol header from trusted proxies.";
};

pub static CERTIFICATE: Section = section! {
    cert: Text, "A PEM file with the certificate and its chain.";
    key: Text, "A PEM file with the private key.";
};

pub static ADMIN: Section = section! {
    address: Text, "IP:PORT. Default 127.0.0.1:4290.";
    token: Text, "Guards the dashboard and API. They need one off loopback.";
};

pub static REDIS: Section = section! {
    url: Text, "redis://, redis-cluster:// or redis-sentinel://, with rediss for TLS; or off.";
    prefix: Text, "Starts every key. Default tidegate:.";
    timeout: Text, "The longest that a request waits on Redis. Default 250ms.";
    ca_file: Text, "A PEM file of authorities to trust for TLS.";
    cert: Text, "A PEM file with a client certificate and its chain, for TLS.";
    key: Text, "A PEM file with the private key of cert.";
    password_file: Text, "A file with the password, read again on reconnecting.";
};

pub static SHUTDOWN: Section = section! {
    delay: Text, "How long to go on serving once /readyz fails. Default 0s.";
    timeout: Text, "How long requests in flight may take to end. Default 30s.";
};

pub static UPSTREAM: Section = section! {
    servers: List(&Text), "URLs with no path.";
    protocol: Choice(&["http1", "http2"]), "Default http1. gRPC needs http2.";
    connect_timeout: Text, "Default 5s.";
    timeout: Text, "The longest silence. Default 60s.";
    ca_file: Text, "A PEM file of authorities to trust for https servers.";
    health_check: Any(&[Off, Map(&HEALTH_CHECK)]), "Probes each server.";
    circuit_breaker: Any(&[Off, Map(&CIRCUIT_BREAKER)]), "Stops calling a failing upstream.";
};

pub static HEALTH_CHECK: Section = section! {
    path: Text, "What to GET. Default /.";
    interval: Text, "Default 5s.";
};

pub static CIRCUIT_BREAKER: Section = section! {
    error_ratio: Number, "Opens above this share of errors, up to 1.";
    error_count: Number, "Opens above this many errors.";
    slow_ratio: Number, "Opens above this share of slow responses, up to 1.";
    slow_after: Text, "When a response is slow.";
    min_requests: Number, "Never opens on fewer requests in the window. Default 5.";
    window: Text, "How far back requests count. Default 10s.";
    open_for: Text, "How long until a probe is let through. Default 10s.";
    fallback: Map(&TARGET), "Serves while it is open, in place of 503.";
};

pub static TARGET: Section = section! {
    respond: Map(&RESPOND), "A fixed response.";
    upstream: Text, "An upstream's name, or a URL.";
};

pub static RESPOND: Section = section! {
    status: Number, "Default 200, but 429 in on_limit and 503 in fallback.";
    headers: Named(&List(&Text)), "Header values by name.";
    body: Text, "Default empty.";
};

const ALGORITHMS: &[&str] =
    &["sliding_window", "sliding_log", "fixed_window", "token_bucket", "leaky_bucket", "calendar"];

pub static LIMIT: Section = section! {
    rate: Text, "Such as 100/min, 5/10s or 1000/month.";
    key: List(&Text), "ip (default), header:NAME, bearer, query:NAME, cookie:NAME, host, method, route, path or global.";
    algorithm: Choice(ALGORITHMS), "Default sliding_window.";
    burst: Number, "How many a bucket lets through at once.";
    concurrency: Number, "In place of rate: requests in flight.";
    max_wait: Any(&[Text, Off]), "How long a request may queue for its turn.";
    warmup: Any(&[Text, Off]), "How long a cold leaky_bucket takes to reach its rate.";
    timezone: Text, "An IANA name, for calendar. Default UTC.";
    on_missing_key: Choice(&["ip", "reject", "skip"]), "When a part of the key is absent. Default ip.";
    all_routes: Flag, "Applies to every route.";
    scope: Choice(&["shared", "local"]), "Counted across replicas (default), or by each.";
    on_store_failure: Choice(&["local", "share", "allow", "deny"]), "While Redis is away. Default share.";
    overrides: List(&Map(&OVERRIDE)), "Plans with other budgets. The first match wins.";
    exempt: Map(&EXEMPT), "Clients that are neither counted nor refused.";
    shadow: Flag, "Counts and reports, but never delays or refuses.";
    count_status: List(&Text), "Only these statuses count, such as 401 or 5xx.";
    ban: Any(&[Text, Off]), "After a refusal, how long that client stays refused.";
    on_limit: Map(&TARGET), "Serves in place of the standard 429.";
    reveal_keys: Flag, "Shows keys in clear on the dashboard and in logs.";
};

pub static OVERRIDE: Section = section! {
    name: Text, "The plan's name.";
    keys: List(&Text), "Members, by the first part of their key.";
    keys_file: Text, "A file of such keys, one on each line.";
    ips: List(&Text), "Members, by address or network.";
    rate: Text, "In place of the limit's.";
    burst: Number, "In place of the limit's.";
    concurrency: Number, "In place of the limit's.";
};

pub static EXEMPT: Section = section! {
    ips: List(&Text), "Addresses or networks.";
    keys: List(&Text), "Matched against the first part of the key.";
    keys_file: Text, "A file of such keys, one on each line.";
};

pub static ROUTE: Section = section! {
    path: Text, "A prefix of whole segments, * standing for one. Default /.";
    name: Text, "For metrics and logs.";
    host: Text, "Exact, or *.example.com.";
    exact: Flag, "Matches path itself and nothing under it.";
    path_regex: Text, "In place of path.";
    methods: List(&Text), "Default: all. GET covers HEAD.";
    upstream: Text, "An upstream's name, or a URL.";
    respond: Map(&RESPOND), "In place of upstream: a fixed response.";
    limits: List(&Text), "Names of limits. All are charged, or none.";
    cost: Any(&[Number, Named(&Number)]), "Permits for one request, in all or by limit. Default 1.";
    strip_prefix: Flag, "Drops what path matched before forwarding.";
    request_headers: Map(&HEADER_EDITS), "Edits on the way to the upstream.";
    response_headers: Map(&HEADER_EDITS), "Edits on the way to the client.";
    max_body: Any(&[Text, Off]), "The largest request body, such as 10MB.";
};

pub static HEADER_EDITS: Section = section! {
    set: Named(&List(&Text)), "Values by name, replacing any that are there.";
    remove: List(&Text), "Header names.";
};
