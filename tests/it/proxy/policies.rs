//! Every way to limit, in memory and across two replicas.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{Site, config, on_both_stores, one_limit};
use crate::support::{Echo, Raw, Reply, eventually};

#[tokio::test]
async fn every_algorithm_admits_its_budget_from_parallel_requests() {
    let algorithms = ["sliding_window", "sliding_log", "fixed_window", "token_bucket"];
    let each = |form: &str| algorithms.map(|name| form.replace('@', name)).join(",");
    let yaml = config(&each("@: {rate: 7/day, algorithm: @}"), &each("{path: /@, upstream: app, limits: @}"));
    on_both_stores(&yaml, async |site| {
        for name in algorithms {
            let replies = join_all((0..20).map(|_| site.get(&format!("/{name}")).into_future())).await;
            assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 7, "{name}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_refusal_charges_no_other_limit() {
    let limits = "site: {key: global, rate: 5/day}, user: {key: 'header:x-api-key', rate: 3/day}";
    on_both_stores(&config(limits, "{upstream: app, limits: [site, user]}"), async |site| {
        assert_eq!(site.admits(8, || site.keyed("a")).await, 3);
        assert_eq!(site.admits(8, || site.keyed("b")).await, 2);
        assert_eq!(site.keyed("a").await.json()["violated-policies"], serde_json::json!(["site", "user"]));
    })
    .await;
}

#[tokio::test]
async fn routes_draw_their_costs_from_one_budget() {
    let routes = "{path: /export, cost: 4, upstream: app, limits: l}, {upstream: app, limits: l}";
    on_both_stores(&config("l: {rate: 10/day}", routes), async |site| {
        assert_eq!(site.admits(3, || site.get("/export")).await, 2);
        assert_eq!(site.admits(3, || site.get("/")).await, 2);
    })
    .await;
}

#[tokio::test]
async fn the_first_matching_plan_wins_and_the_exempt_are_not_counted() {
    let yaml = one_limit(
        "key: 'header:x-api-key', rate: 1/day, exempt: {keys: monitor, ips: 127.0.0.9}, overrides: \
         [{name: pro, keys: [p], rate: 3/day}, {name: office, ips: 127.0.0.4/31, rate: 2/day}]",
    );
    on_both_stores(&yaml, async |site| {
        for (key, from, admitted) in
            [("free", 1, 1), ("p", 5, 3), ("o", 5, 2), ("monitor", 1, 5), ("free", 9, 5), ("x", 6, 1)]
        {
            let call = || site.keyed(key).from(&format!("127.0.0.{from}"));
            assert_eq!(site.admits(5, call).await, admitted, "{key} from {from}");
        }
        assert_eq!(site.keyed("p").await.header("x-ratelimit-limit"), Some("3"));
        assert_eq!(site.keyed("monitor").await.header("x-ratelimit-limit"), None);
    })
    .await;
}

#[tokio::test]
async fn a_shadow_counts_and_never_shows() {
    on_both_stores(&one_limit("key: 'header:x-api-key', rate: 2/day, shadow: true"), async |site| {
        assert_eq!(site.admits(5, || site.keyed("a")).await, 5);
        assert_eq!(site.decisions("shadow_refused").await, 3.0);
        let two_keys = site.keyed("a").header("x-api-key", "b").await;
        assert_eq!((two_keys.status, site.keyed("a").await.header("x-ratelimit-limit")), (200, None));
    })
    .await;
}

#[tokio::test]
async fn only_counted_statuses_are_kept_and_parallel_guesses_cannot_outrun_them() {
    on_both_stores(&one_limit("rate: 3/day, count_status: [401, 5xx]"), async |site| {
        for _ in 0..6 {
            eventually("a success is free", async || site.get("/").await.status == 200).await;
        }
        let guess = async || {
            let reply = site.get("/?status=401&hold").await;
            site.echo.release();
            reply.status
        };
        let guesses = join_all((0..10).map(|_| guess())).await;
        assert!(guesses.iter().filter(|&&status| status == 401).count() <= 3, "{guesses:?}");
        eventually("failures use the budget up", async || {
            site.get("/?status=503").await.header("retry-after").is_some_and(|wait| wait != "1")
        })
        .await;
        assert_eq!(site.echo.seen().iter().filter(|target| target.contains("status")).count(), 3);
    })
    .await;
}

#[tokio::test]
async fn a_ban_outlasts_the_window() {
    on_both_stores(&one_limit("rate: 1/min, ban: 1d"), async |site| {
        assert_eq!(site.admits(2, || site.get("/")).await, 1);
        assert!(retry_after(&site.get("/").await) > 86_000);
    })
    .await;
}

#[tokio::test]
async fn a_queue_spaces_requests_out() {
    on_both_stores(&one_limit("rate: 5/s, algorithm: leaky_bucket, max_wait: 10s"), async |site| {
        let start = Instant::now();
        let replies = join_all((0..4).map(|_| site.get("/").into_future())).await;
        assert!(replies.iter().all(|reply| reply.status == 200));
        assert!(start.elapsed() >= Duration::from_millis(590));
    })
    .await;
}

#[tokio::test]
async fn a_queued_client_that_hangs_up_is_never_forwarded() {
    let site = Site::start(&one_limit("concurrency: 1, max_wait: 1min")).await;
    let first = site.get("/?hold_body").stream().await;
    Raw::connect(site.address).await.send("GET /left HTTP/1.1\r\nhost: a\r\n\r\n").await;
    let left = async || site.metric("tidegate_requests_total", &[("status", "499")]).await == 1.0;
    eventually("the hang-up is noticed", left).await;
    drop(first);
    assert_eq!(site.get("/next").await.status, 200);
    assert_eq!(site.echo.seen(), ["/?hold_body", "/next"]);
}

#[tokio::test]
async fn a_slot_is_held_until_the_body_ends() {
    on_both_stores(&one_limit("concurrency: 1"), async |site| {
        let streaming = site.get("/?hold_body").stream().await;
        let refused = site.get("/").await;
        assert_eq!((refused.status, retry_after(&refused)), (429, 1));
        site.echo.release();
        Reply::read(streaming).await;
        eventually("the slot is free", async || site.get("/").await.status == 200).await;
    })
    .await;
}

#[tokio::test]
async fn a_slot_is_held_until_the_tunnel_ends() {
    on_both_stores(&one_limit("concurrency: 1"), async |site| {
        let mut tunnel = Raw::connect(site.address).await;
        tunnel.send("GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n").await;
        assert_eq!(tunnel.status().await, Some(101));
        assert_eq!(tunnel.send("ping").await.until("ping").await, "ping");
        assert_eq!(site.get("/").await.status, 429);
        drop(tunnel);
        eventually("the slot is free", async || site.get("/").await.status == 200).await;
    })
    .await;
}

#[tokio::test]
async fn a_refused_request_can_go_to_a_cheaper_upstream() {
    let cheap = Echo::start().await;
    on_both_stores(
        &one_limit(&format!("rate: 1/day, on_limit: {{upstream: '{}'}}", cheap.url)),
        async |site| {
            let before = cheap.seen().len();
            assert_eq!(site.admits(3, || site.get("/")).await, 3);
            assert_eq!((site.echo.seen().len(), cheap.seen().len() - before), (1, 2));
        },
    )
    .await;
}

#[tokio::test]
async fn degrading_is_no_way_past_a_limit_that_refuses() {
    let limits = "soft: {key: global, rate: 1/day, on_limit: {respond: {status: 200, body: '[]'}}}, \
                  hard: {rate: 1/day}";
    on_both_stores(&config(limits, "{upstream: app, limits: [soft, hard]}"), async |site| {
        assert_eq!(site.admits(2, || site.get("/")).await, 1);
        let degraded = site.get("/").from("127.0.0.2").await;
        assert_eq!((degraded.status, degraded.text()), (200, "[]"));
        assert_eq!(degraded.header("cache-control"), Some("no-store"));
    })
    .await;
}

fn retry_after(reply: &Reply) -> u64 {
    reply.header("retry-after").unwrap().parse().unwrap()
}
