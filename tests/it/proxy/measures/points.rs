//! `measure: header:NAME`.

use http::{HeaderMap, HeaderValue};
use http_body::Frame;

use super::await_remaining;
use super::scripted::Scripted;
use crate::proxy::{Site, UPSTREAM, on_both_stores, one_limit};
use crate::support::closed_port;

const POINTS: &str = "rate: 1000/day, measure: 'header:x-cost', reserve: 10";

#[tokio::test]
async fn a_response_costs_what_it_says_or_else_the_reservation() {
    on_both_stores(&one_limit(POINTS), async |site| {
        let mut left = 1000;
        let unreadable = ["", "-5", "1.5", "1e2", "many", "99999999999999"].map(|said| (said, 10));
        for (said, cost) in [("3", 3), ("0", 0), ("200", 200)].into_iter().chain(unreadable) {
            let reply = site.get(&format!("/?header=x-cost:{said}")).await;
            left -= cost;
            assert_eq!(reply.header("x-ratelimit-remaining"), Some(&*left.to_string()), "{said}");
            await_remaining(site, left).await;
        }
        // The client's own header says nothing.
        assert_eq!(site.get("/?header=x-cost:5000").header("x-cost", "0").await.status, 200);
        await_remaining(site, 0).await;
        assert_eq!(site.get("/").await.status, 429);
    })
    .await;
}

#[tokio::test]
async fn the_cost_may_come_in_a_trailer_and_a_status_may_not_count() {
    let upstream = Scripted::start().await;
    let site = Site::start(&upstream.behind(&one_limit(&format!("{POINTS}, count_status: 2xx")))).await;
    for status in [503, 200] {
        let trailers = HeaderMap::from_iter([("x-cost".parse().unwrap(), HeaderValue::from(77))]);
        upstream.next(status, &[("trailer", "x-cost")]).0.send(Frame::trailers(trailers)).unwrap();
        assert_eq!(site.get("/").header("te", "trailers").header("connection", "te").await.status, status);
    }
    await_remaining(&site, 1000 - 77).await;
}

#[tokio::test]
async fn a_request_that_reaches_no_upstream_costs_a_calendar_nothing() {
    let (address, _socket) = closed_port();
    let yaml = one_limit("rate: 100/month, measure: 'header:x-cost', reserve: 10");
    let site = Site::start(&yaml.replace(UPSTREAM, &format!("http://{address}"))).await;
    assert_eq!(site.get("/").await.status, 502);
    await_remaining(&site, 100).await;
    assert_eq!(site.metric("tidegate_limit_used_total", &[]).await, 0.0);
}
