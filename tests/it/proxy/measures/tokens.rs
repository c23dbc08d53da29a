//! `measure: llm_tokens`.

use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::scripted::Scripted;
use super::{await_remaining, chat};
use crate::proxy::{Site, config, on_both_stores, one_limit};
use crate::support::{Reply, eventually};

const EVENTS: [(&str, &str); 1] = [("content-type", "text/event-stream")];
const TEXT: &str = "data: {\"choices\": [{\"delta\": {\"content\": \"12345678\"}}]}\n\n";
const USAGE: &str =
    "data: {\"usage\": {\"prompt_tokens\": 12, \"completion_tokens\": 30}}\n\ndata: [DONE]\n\n";

fn tokens(options: &str) -> String {
    one_limit(&format!("measure: llm_tokens, {options}"))
}

#[tokio::test]
async fn a_stream_holds_its_reservation_while_it_passes_and_settles_at_its_usage() {
    let model = Scripted::start().await;
    for budget in ["rate: 1000/day", "rate: 1000/month", "rate: 1000/100d, algorithm: token_bucket"] {
        on_both_stores(&model.behind(&tokens(&format!("{budget}, ban: 1h"))), async |site| {
            let writer = model.next(200, &EVENTS);
            writer.write(TEXT);
            let mut stream = chat(site, 900).stream().await;
            assert_eq!(stream.headers()["x-ratelimit-remaining"], "90");
            assert_eq!(stream.headers()["x-ratelimit-unit"], "tokens");
            assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), TEXT);

            let refusal = chat(site, 900).await;
            assert_eq!((refusal.status, refusal.header("retry-after")), (429, Some("1")));
            assert_eq!(
                (refusal.header("retry-after-ms"), refusal.header("x-should-retry")),
                (Some("1000"), None)
            );

            writer.write(USAGE);
            drop(writer);
            assert_eq!(Reply::read(stream).await.text(), USAGE);
            await_remaining(site, 1000 - 42).await;
        })
        .await;
    }
}

#[tokio::test]
async fn each_ending_without_usage_has_its_price() {
    let model = Scripted::start().await;
    let site = Site::start(&model.behind(&tokens("rate: 10000/day"))).await;
    let compressed = [("content-encoding", "gzip")];
    let mut left = 10_000;
    for (status, headers, price) in
        [(200, &EVENTS, 10 + 2), (500, &EVENTS, 0), (200, &compressed, 510), (400, &compressed, 0)]
    {
        model.next(status, headers).write(TEXT);
        assert_eq!(chat(&site, 500).await.status, status);
        left -= price;
        await_remaining(&site, left).await;
    }
    let writer = model.next(200, &EVENTS);
    writer.write(TEXT);
    chat(&site, 500).stream().await.frame().await.unwrap().unwrap();
    await_remaining(&site, left - 12).await;
}

#[tokio::test]
async fn a_client_that_leaves_before_the_head_pays_its_reservation() {
    let site = Site::start(&tokens("rate: 1000/day, reserve: 300")).await;
    tokio::select! {
        _ = site.request("POST", "/?hold").body("{}").into_future() => panic!("it was answered"),
        () = site.echo.await_requests(1) => {}
    }
    eventually("it is counted", async || site.metric("tidegate_limit_used_total", &[]).await == 300.0).await;
    await_remaining(&site, 700).await;
}

#[tokio::test]
async fn the_request_is_forwarded_as_it_came_but_asks_for_no_compression() {
    let site = Site::start(&tokens("rate: 1000/day")).await;
    // Its reservation is the whole budget, and its body is past the usual bound for inspection.
    let body = json!({"prompt": "x ".repeat(1 << 20)}).to_string();
    let seen = site
        .request("POST", "/?status=500")
        .header("accept-encoding", "gzip")
        .body(body.clone())
        .await
        .json();
    assert_eq!(
        (&seen["length"], &seen["headers"]["accept-encoding"]),
        (&json!(body.len()), &json!(["identity"]))
    );

    let malformed =
        site.request("POST", "/").header("content-type", "application/json").body("{\"a\":").await;
    assert_eq!(
        (malformed.status, &malformed.json()["error"]["type"]),
        (400, &json!("invalid_request_error"))
    );
    assert_eq!(chat(&site, 1).header("content-encoding", "gzip").await.status, 415);
    await_remaining(&site, 1000).await;
}

#[tokio::test]
async fn it_goes_with_plans_shadows_and_a_limit_on_requests_and_is_logged() {
    let model = Scripted::start().await;
    let limits = "l: {rate: 10/day, measure: llm_tokens, overrides: {ips: 127.0.0.1, rate: 1000/day}},
        trial: {rate: 50/day, measure: llm_tokens, shadow: true}, calls: {rate: 2/day}";
    let yaml = config(limits, "{upstream: app, limits: [l, trial, calls]}") + "access_log: access.log\n";
    let site = Site::start(&model.behind(&yaml)).await;
    assert_eq!(site.admits(2, || (model.next(200, &EVENTS).write(USAGE), chat(&site, 100)).1).await, 2);

    let refusal = chat(&site, 100).await;
    assert_eq!((refusal.status, refusal.header("x-should-retry")), (429, Some("false")));
    assert!(
        refusal.json()["error"]["message"].as_str().unwrap().starts_with("Rate limit reached: calls. Try")
    );
    await_remaining(&site, 1000 - 84).await;
    assert_eq!(site.metric("tidegate_limit_used_total", &[("limit", "l"), ("unit", "tokens")]).await, 84.0);
    assert_eq!(site.decisions("shadow_refused").await, 1.0);

    let log = || std::fs::read_to_string(site.path("access.log")).unwrap();
    eventually("all are logged", async || log().lines().count() == 3).await;
    let used = Vec::from_iter(
        log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["used"].clone()),
    );
    let settled = json!({"amount": 42, "unit": "tokens"});
    for expected in [json!({"l": settled, "trial": settled}), json!({"l": settled}), Value::Null] {
        assert!(used.contains(&expected), "{used:?}");
    }
}

#[tokio::test]
async fn a_reservation_is_capped_by_the_plan_that_the_client_was_put_on() {
    let plans = "rate: 500/day, overrides: [{name: small, rate: 100/day}, {name: large, rate: 5000/day}]";
    for (plan, remaining) in [("small", "0"), ("large", "4090")] {
        let site = Site::start(&tokens(plans)).await;
        let words = ["client", "plan", "l", "127.0.0.1", "--to", plan, "--admin", &site.admin.to_string()];
        assert_eq!(crate::config::outcome(&mut crate::config::tidegate(&site.path(""), &words)).0, 0);
        let reply = chat(&site, 900).await;
        assert_eq!((reply.status, reply.header("x-ratelimit-remaining")), (200, Some(remaining)));
    }
}
