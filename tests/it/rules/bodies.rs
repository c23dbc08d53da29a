//! Keys and conditions that read the body, and the two rounds of limits around it.

use super::{FORM, JSON, statuses};
use crate::proxy::{Site, config, on_both_stores, one_limit};
use crate::support::{Call, Raw, eventually};

const MULTIPART: &str = "multipart/form-data; boundary=X";

pub fn post(site: &Site, target: &str, kind: &str, body: &str) -> Call {
    site.request("POST", target).header("content-type", kind).body(body.to_owned())
}

fn login(site: &Site, account: &str) -> Call {
    post(site, "/", FORM, &format!("email={account}"))
}

fn part(headers: &str, value: &str) -> String {
    format!("--X\r\nContent-Disposition: form-data; {headers}\r\n\r\n{value}\r\n--X--\r\n")
}

fn by_address_and_account(per_address: &str) -> String {
    let limits = format!("address: {{rate: {per_address}}}, account: {{key: 'body:email', rate: 1/h}}");
    config(&limits, "{upstream: app, limits: [account, address]}")
}

#[tokio::test]
async fn an_account_has_one_budget_however_it_is_spelled() {
    let site = Site::start(&one_limit("key: 'body:user.email', rate: 1/h")).await;
    let first = r#"{"user": {"email": "sam@a.test"}}"#;
    assert_eq!(post(&site, "/", JSON, first).await.json()["body"], first);
    for (kind, body) in [
        ("Application/JSON ; charset=UTF-8", r#"{"USER": {"Em\u0061il": " SAM@a.test\t"}}"#),
        ("application/vnd.api+json", "\u{feff}{\"user.email\": [\"ſam@a.test\"]}"),
        (JSON, r#"[{"user": {"email": "sam@a.test", "email": "Sam@a.test", "email": null}}]"#),
        ("text/plain", first),
        (FORM, first),
        (FORM, "x=1&user%5Bemail%5D=+Sam%40a.test"),
        (FORM, "user[email][]=sam@a.test"),
        (MULTIPART, &part("name=\"user[email]\"", "SAM@a.test")),
    ] {
        assert_eq!(post(&site, "/", kind, body).await.status, 429, "{body}");
    }
    assert_eq!(post(&site, "/", JSON, &first.replace("sam", "bob")).await.status, 200);
}

#[tokio::test]
async fn a_body_that_cannot_be_read_in_one_way_never_reaches_the_upstream() {
    let site = Site::start(&(one_limit("key: 'body:email', rate: 99/h") + "max_inspected_body: 1kB")).await;
    let nested = format!("{{\"a\": {}{}}}", "[".repeat(200), "]".repeat(200));
    for (kind, body, status) in [
        (JSON, r#"{"email": "a", "Email": "b"}"#, 400),
        (JSON, r#"{"email": ["a", "b"]}"#, 400),
        (FORM, "email=a&email=b", 400),
        (FORM, r#"{"email": "a", "x": "&email=b&"}"#, 400),
        ("text/plain", r#"{"email": "a"} trailing"#, 400),
        ("text/plain", "\0{\0}", 400),
        (JSON, "email=a", 400),
        (JSON, &nested, 400),
        (MULTIPART, "--X\r\nContent-Disposition: form-data; name=email\r\n\r\na", 400),
        (MULTIPART, &part("name=x; name*=UTF-8''email", "a"), 400),
        ("multipart/form-data; boundary=X; boundary=Y", &part("name=email", "a"), 400),
        (MULTIPART, &part("name=email\r\nContent-Transfer-Encoding: quoted-printable", "=61"), 415),
        ("application/json; charset=utf-7", "{}", 415),
        (FORM, &"x".repeat(1001), 413),
    ] {
        assert_eq!(post(&site, "/", kind, body).await.status, status, "{body}");
    }
    assert_eq!(login(&site, "a").header("content-encoding", "gzip").await.status, 415);
    assert_eq!(login(&site, "a").header("content-type", JSON).await.status, 400);
    let endless = format!(
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n3e9\r\n{}",
        "x".repeat(1001)
    );
    assert_eq!(Raw::connect(site.address).await.send(endless).await.status().await, Some(413));
    assert!(site.echo.seen().is_empty());
}

#[tokio::test]
async fn a_body_is_forwarded_whole_in_the_framing_that_it_came_in() {
    let site = Site::start(&one_limit("key: 'body:email', rate: 99/h")).await;
    let large = format!("email=a&rest={}", "x".repeat(700_000));
    let echoed = post(&site, "/", FORM, &large).await.json();
    assert_eq!(echoed["length"], large.len());
    assert_eq!(echoed["headers"]["content-length"][0], large.len().to_string());

    let mut client = Raw::connect(site.address).await;
    client.send("POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n").await;
    assert_eq!(client.status().await, Some(100));
    let answer = client.send("3\r\nema\r\n4\r\nil=a\r\n0\r\n\r\n").await.until_closed().await;
    assert!(answer.contains(r#""body":"email=a""#) && answer.contains("chunked"), "{answer}");
}

#[tokio::test]
async fn a_refusal_in_the_second_round_gives_the_first_back() {
    on_both_stores(&by_address_and_account("3/h"), async |site| {
        let attempts = ["a", "a", "a", "a", "b", "c", "d"].map(|account| login(site, account));
        assert_eq!(statuses(attempts).await, [200, 429, 429, 429, 200, 200, 429]);
        assert_eq!(
            login(site, "d").from("127.0.0.2").await.status,
            200,
            "the first round's refusal cost `d` nothing"
        );
    })
    .await;
}

#[tokio::test]
async fn a_client_that_is_over_a_limit_is_refused_before_its_body_and_bad_bodies_count() {
    let site = Site::start(&by_address_and_account("2/h")).await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 99\r\nexpect: 100-continue\r\n\r\n";
    assert_eq!(post(&site, "/", JSON, "{").await.status, 400);
    let mut leaver = Raw::connect(site.address).await;
    assert_eq!(leaver.send(head).await.status().await, Some(100));
    drop(leaver);
    eventually("it has left", async || site.metric("tidegate_requests_total", &[]).await == 2.0).await;
    assert_eq!(Raw::connect(site.address).await.send(head).await.status().await, Some(429));
}

#[tokio::test]
async fn both_rounds_are_settled_by_the_status() {
    let limits = "address: {rate: 2/h, count_status: 401}, account: {key: 'body:email', rate: 1/h, count_status: 403}, \
                  slots: {concurrency: 1}";
    let site = Site::start(&config(limits, "{upstream: app, limits: [slots, address, account]}")).await;
    let calls = [(200, "a"), (401, "a"), (403, "a"), (200, "a"), (401, "b"), (200, "c")];
    let calls = calls.map(|(status, account)| {
        post(&site, &format!("/?status={status}"), FORM, &format!("email={account}"))
    });
    assert_eq!(statuses(calls).await, [200, 401, 403, 429, 401, 429]);
}

#[tokio::test]
async fn a_body_is_left_alone_where_nothing_enforced_needs_it() {
    let limits = "posts: {key: 'body:email', rate: 1/h, when: {method: POST}}, trial: {key: 'body:email', rate: 1/h, shadow: true}";
    let yaml = config(limits, "{upstream: app, limits: posts}, {path: /trial, upstream: app, limits: trial}");
    let site = Site::start(&(yaml + "max_inspected_body: 4B")).await;
    assert_eq!(site.request("PUT", "/").body("{ not JSON").await.status, 200);
    assert_eq!(post(&site, "/trial", JSON, "{").await.json()["body"], "{");
    let chunked = "POST /trial HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n\
                   3\r\nabc\r\n3\r\ndef\r\n3\r\nghi\r\n0\r\n\r\n";
    let answer = Raw::connect(site.address).await.send(chunked).await.until_closed().await;
    assert!(answer.contains(r#""body":"abcdefghi""#), "{answer}");
}

#[tokio::test]
async fn a_body_can_choose_a_route_deny_a_request_and_fill_a_template() {
    let routes = "{path: /r, respond: {}}, {path: /r, when: {'body:op': Export}, respond: {status: 202, body: '{body:id}'}}, \
                  {deny: {'body:tools': {present: true}}, upstream: app, limits: l}";
    let site = Site::start(&config("l: {rate: 1/h, on_limit: {upstream: app}}", routes)).await;
    let routed = post(&site, "/r", JSON, r#"{"op": "export", "id": 7}"#).await;
    assert_eq!((routed.status, routed.text()), (202, "7"));
    let denied = || post(&site, "/", JSON, r#"{"tools": ["a", {}]}"#);
    assert_eq!(statuses([site.get("/r"), denied(), denied()]).await, [200, 403, 403]);
    assert_eq!(site.decisions("refused").await, 0.0);
    assert_eq!(statuses([site.get("/"), denied()]).await, [200, 403], "also when it is diverted");
}

#[tokio::test]
async fn a_diverted_request_is_still_refused_by_a_limit_on_its_body() {
    let site = Site::start(&by_address_and_account("1/h, on_limit: {upstream: app}")).await;
    assert_eq!(statuses(["a", "a", "b"].map(|account| login(&site, account))).await, [200, 429, 200]);
}

#[tokio::test]
async fn a_route_that_is_chosen_by_the_body_has_its_own_cap() {
    let routes = "{when: {'body:model': large}, max_inspected_body: 2kB, respond: {}}, \
                  {when: {'body:model': small}, respond: {}}";
    let site = Site::start(&(config("l: {rate: 1/h}", routes) + "max_inspected_body: 1kB")).await;
    let calls = [("large", 1500), ("large", 2500), ("small", 500), ("small", 1500)]
        .map(|(model, size)| post(&site, "/", FORM, &format!("model={model}&x={}", "x".repeat(size))));
    assert_eq!(statuses(calls).await, [200, 413, 200, 413]);
}
