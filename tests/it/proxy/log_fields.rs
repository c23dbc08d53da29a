//! Sizes, ids and headers in the access log.

use serde_json::json;

use super::access_log::{lines, logging};
use super::{Site, config};

#[tokio::test]
async fn a_line_has_the_sizes_and_the_ids() {
    let route = r#"{name: r, upstream: app, limits: l, response_headers: {set: {x-id: "{request_id}"}}}"#;
    let site = logging(config("l: {rate: 1/day}", route)).await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let call = |parent| site.request("PUT", "/").header("traceparent", &format!("00-{trace}-{parent}-01"));
    let replies = [call("00f067aa0ba902b7").body(vec![b'a'; 100_000]).await, call("0000000000000000").await];
    let lines = lines(&site, 2).await;
    for ((line, reply), (bytes_in, trace)) in
        lines.iter().zip(replies).zip([(100_000, Some(trace)), (0, None)])
    {
        let fields = ["bytes_in", "bytes_out", "request_id", "trace_id"].map(|name| &line[name]);
        assert_eq!(json!(fields), json!([bytes_in, reply.body.len(), reply.header("x-id"), trace]));
    }
    assert_eq!(site.metric("tidegate_request_duration_seconds_count", &[("route", "r")]).await, 2.0);
}

#[tokio::test]
async fn logged_headers_hold_no_credential_and_no_hidden_key() {
    let yaml = config(
        "l: {key: 'header:x-user', rate: 9/s}",
        "{path: /a, upstream: app, limits: l}, {upstream: app}",
    );
    let headers = [
        ("user-agent", "curl \"8\"; x", "curl \"8\"; x"),
        ("referer", "https://a.test/b?code=SECRET", "https://a.test/b"),
        ("authorization", "Bearer SECRET", "*"),
        ("cookie", "a=SECRET", "*"),
        ("x-csrf-token", "SECRET", "*"),
        ("x-user", "SECRET-user", "*"),
        ("x-note", "from SECRET%2Duser", "*"),
    ];
    let names = headers.map(|(name, ..)| name).join(", ");
    let site =
        Site::start(&format!("{yaml}access_log: {{to: access.log, headers: [x-absent, {names}]}}")).await;
    headers.iter().fold(site.get("/"), |call, (name, sent, _)| call.header(name, sent)).await;
    let expected = serde_json::Value::from_iter(headers.map(|(name, _, logged)| (name, logged)));
    assert_eq!(lines(&site, 1).await[0]["headers"], expected);
}
