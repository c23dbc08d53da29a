//! The access log formats of other servers, as data.
//!
//! Each names the same few fields: `time`, `client`, `status`, either `request` (the request line) or
//! `method` and `target`, and where it has them `host` and `header:NAME`.

/// A line of text. In `layout`, `{FIELD}` runs up to the text that follows it, and `{}` is passed over.
/// A line may end early, or have more than the layout says.
pub struct TextFormat {
    pub layout: &'static str,
    /// What stands before the two hexadecimal digits of an odd byte.
    pub escape: &'static str,
}

/// They are tried in this order.
pub const TEXT: [TextFormat; 5] = [
    // Common and combined, then the field that nginx's sample format adds. `who` is `[host] client ident user`.
    TextFormat {
        layout: r#"{who} [{time}] "{request}" {status} {}"{header:referer}"{}"{header:user-agent}"{}"{header:x-forwarded-for}""#,
        escape: r"\x",
    },
    // HAProxy's `option httplog` and `option httpslog`.
    TextFormat { layout: r#"{client_and_port} [{time}] {} {} {} {status} {}"{request}""#, escape: "#" },
    // Istio's default for Envoy.
    TextFormat {
        layout: r#"[{time}] "{request}" {status} {}"{}" {}"{header:x-forwarded-for}" "{header:user-agent}" "{header:x-request-id}" "{host}" "{}" {} {} {} {client} "#,
        escape: r"\x",
    },
    // Envoy's default, which has no address but those in X-Forwarded-For.
    TextFormat {
        layout: r#"[{time}] "{request}" {status} {}"{client}" "{header:user-agent}" "{header:x-request-id}" "{host}""#,
        escape: r"\x",
    },
    // AWS Application Load Balancer. Its first time is the response's, and its second the request's.
    TextFormat {
        layout: r#"{} {} {} {client_and_port} {} {} {} {} {status} {}"{request}" "{header:user-agent}" {}"{}" "{}" "{}" {} {time} "#,
        escape: r"\x",
    },
];

/// An object on one line.
pub struct JsonFormat {
    /// Each field with the keys that may hold it, of which the first with a value wins. Dots go down into objects.
    pub fields: &'static [(&'static str, &'static str)],
    /// A key that starts so holds the header that the rest of it names.
    pub header_prefix: Option<&'static str>,
    /// The key of an object that holds every header.
    pub every_header: Option<&'static str>,
}

/// They are tried in this order.
pub const JSON: [JsonFormat; 3] = [
    // Caddy. `remote_addr` is from before 2.5, and `client_ip` from 2.7 on.
    JsonFormat {
        fields: &[
            ("time", "ts"),
            ("client", "request.client_ip request.remote_ip request.remote_addr"),
            ("method", "request.method"),
            ("target", "request.uri"),
            ("host", "request.host"),
            ("status", "status"),
        ],
        header_prefix: None,
        every_header: Some("request.headers"),
    },
    // Envoy, with the keys of Istio and of Envoy Gateway.
    JsonFormat {
        fields: &[
            ("time", "start_time"),
            ("client", "downstream_remote_address x_forwarded_for x-forwarded-for"),
            ("method", "method"),
            ("target", "path x-envoy-origin-path"),
            ("host", "authority :authority"),
            ("status", "response_code"),
            ("header:user-agent", "user_agent user-agent"),
            ("header:x-forwarded-for", "x_forwarded_for x-forwarded-for"),
        ],
        header_prefix: None,
        every_header: None,
    },
    // nginx has no JSON format of its own. People name the keys after its variables, or shorten those.
    JsonFormat {
        fields: &[
            ("time", "msec time_iso8601 time_local time timestamp @timestamp"),
            ("client", "remote_addr remote_ip client_ip"),
            ("request", "request"),
            ("method", "request_method method"),
            ("target", "request_uri uri path"),
            ("host", "host http_host vhost server_name"),
            ("status", "status response"),
            ("header:user-agent", "user_agent agent"),
            ("header:referer", "referer referrer http_referrer"),
            ("header:x-forwarded-for", "x_forwarded_for"),
        ],
        header_prefix: Some("http_"),
        every_header: None,
    },
];

/// Patterns for what a collector puts in front of a line. Several may follow one another.
pub const PREFIXES: [&str; 4] = [
    // `docker compose logs`, perhaps in colour.
    r"(\x1b\[[0-9;]*m)?[\w.-]+ +\|( \x1b\[0m|\x1b\[0m | )",
    // `kubectl logs --prefix`.
    r"\[pod/[^\]]+\] ",
    // Syslog and `journalctl`.
    r"(<\d+>)?(\w{3} [ \d]\d |\d{4}-\d\d-\d\dT)\d\d:\S+ (\S+ )?[\w./-]+(\[\d+\])?: ",
    // `--timestamps` of Docker and kubectl.
    r"\d{4}-\d\d-\d\dT\S+ ",
];
