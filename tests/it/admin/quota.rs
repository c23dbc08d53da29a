//! What customers see of their own quota, and what spends it.

use serde_json::{Value, json};

use super::{answer, sharing, show};
use crate::support::redis::Redis;
use crate::support::{Echo, Proxy, closed_port, eventually};

#[tokio::test]
async fn callers_read_their_own_figures_for_free_even_when_they_are_spent() {
    let redis = Redis::start();
    for store in [String::new(), sharing(&redis)] {
        let proxy = Proxy::start(&format!(
            "
            {store}
            cors_origins: ['https://app.example']
            limits:
              l: {{key: 'header:x-api-key', rate: 2/hour, ban: 1h, all_routes: true, on_missing_key: reject,
                   exempt: {{keys: [free]}}, overrides: [{{name: pro, rate: 9/hour}}]}}
              asking: {{key: 'header:x-api-key', rate: 4/hour}}
            routes: [{{path: /quota, quota: l, limits: asking}}, {{path: /, respond: {{}}}}]
            "
        ))
        .await;
        let get = |path, key| proxy.get(path).header("x-api-key", key);
        let figures = async |key| {
            let own = get("/quota", key).await.json()["limits"]["l"].take();
            json!([own["limit"], own["used"], own["remaining"], own["plan"]])
        };
        assert_eq!((get("/", "a").await.status, get("/", "a").await.status), (200, 200));
        assert_eq!(
            (figures("a").await, figures("a").await),
            (json!([2, 2, 0, null]), json!([2, 2, 0, null]))
        );
        assert_eq!(show(&proxy, "a").await["banned"], false);
        answer(&proxy, "plan l a --to pro").await;
        assert_eq!(
            (figures("a").await, figures("b").await),
            (json!([9, 2, 7, "pro"]), json!([2, 0, 2, null]))
        );
        assert_eq!((get("/quota", "a").await.status, get("/quota", "a").await.status), (200, 429));

        let exempt = get("/quota", "free").await;
        assert_eq!(
            (exempt.json(), exempt.header("cache-control")),
            (json!({"limits": {}}), Some("no-store"))
        );
        assert_eq!(proxy.get("/quota").await.status, 401);
        let preflight = proxy.request("OPTIONS", "/quota").header("origin", "https://app.example");
        assert_eq!(preflight.header("access-control-request-method", "GET").await.status, 204);
    }
}

#[tokio::test]
async fn a_limit_sends_its_own_headers_and_the_ietf_fields_list_every_limit() {
    let proxy = Proxy::start(
        "
        rate_limit_headers: [x-ratelimit, ietf]
        limits:
          plan: {rate: 1000/month, headers: X-Quota}
          burst: {rate: 1/hour}
          trial: {rate: 5/hour, shadow: true}
        routes: [{path: /, respond: {}, limits: [plan, burst, trial]}]
        ",
    )
    .await;
    for status in [200, 429] {
        let reply = proxy.get("/").await;
        let names = ["x-ratelimit-limit", "x-quota-limit", "x-quota-remaining", "ratelimit-policy"];
        let expected = ["1", "1000", "999", r#""burst";q=1;w=3600, "plan";q=1000"#];
        assert_eq!((reply.status, names.map(|name| reply.header(name))), (status, expected.map(Some)));
        assert!(reply.header("ratelimit").unwrap().contains(r#", "plan";a=999;"#), "{reply:?}");
        assert!(reply.header("x-quota-reset").is_some());
    }
}

#[tokio::test]
async fn a_request_that_reached_no_upstream_is_given_back_to_calendars_only() {
    let (redis, echo, (nowhere, _reserved)) = (Redis::start(), Echo::start().await, closed_port());
    // The larger budget is spent from permits that the replica holds in advance.
    for (store, budget) in [(String::new(), 200), (sharing(&redis), 200), (sharing(&redis), 100_000)] {
        let proxy = Proxy::start(&format!(
            "
            {store}
            upstreams:
              broken: {{servers: 'http://{nowhere}', circuit_breaker: {{error_count: 1, min_requests: 1, open_for: 1h}}}}
            limits:
              l: {{key: 'header:x-api-key', rate: {budget}/month, all_routes: true}}
              burst: {{key: 'header:x-api-key', rate: 200/hour, all_routes: true}}
            routes: [{{path: /down, upstream: broken}}, {{path: /, upstream: '{}'}}]
            ",
            echo.url
        ))
        .await;
        let key = budget.to_string();
        let mut seen = Vec::new();
        for path in [["/"; 30], ["/down"; 30]].concat() {
            seen.push(proxy.get(path).header("x-api-key", &key).await.status);
        }
        seen.dedup();
        assert_eq!(seen, [200, 502, 503]);
        eventually("only the answered ones count", async || show(&proxy, &key).await["used"] == 30).await;
        assert_eq!(answer(&proxy, &format!("show burst {key}")).await["used"], Value::from(60));
    }
}
