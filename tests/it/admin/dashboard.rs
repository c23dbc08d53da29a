use super::browser::Browser;
use super::{TOKEN, admin_with_token, limited, sharing, statuses};
use crate::support::eventually;
use crate::support::redis::Redis;

#[tokio::test]
async fn an_operator_signs_in_sees_who_is_refused_and_frees_them() {
    let key = "<img src=x onerror=alert(1)>";
    let proxy = limited("rate: 3/hour, reveal_keys: true", &admin_with_token("127.0.0.1")).await;
    let browser = Browser::open(&format!("http://{}/", proxy.admin)).await;
    // No header can carry this one, and it must not take the form away.
    browser.enter("#token", "“pasted”").await;
    browser.click("#sign-in button").await;
    browser.enter("#token", TOKEN).await;
    browser.click("#sign-in button").await;

    assert_eq!(statuses(&proxy, key, 4).await, [200, 200, 200, 429]);
    browser.sees("#totals [data-field=share]", "25%").await;
    let red_on_chart = "document.querySelector('#traffic canvas').getContext('2d')
        .getImageData(0, 0, 2000, 500).data.some((v, at, all) => at % 4 == 0 && v > all[at + 1] + 99)";
    eventually("refusals are drawn", async || browser.evaluate(red_on_chart).await == true).await;
    browser.sees("#clients", key).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length").await, 0);

    browser.click("#limits button").await;
    browser.sees("#scope", "Limit l").await;

    browser.click("#clients button").await;
    browser.sees("#standing", "0 of 3 left").await;
    browser.click("#reset").await;
    browser.sees("#standing", "3 of 3 left").await;
    assert_eq!(statuses(&proxy, key, 1).await, [200]);

    browser.click("#ban").await;
    browser.sees("#standing", "Banned for 60 min").await;
    assert_eq!(statuses(&proxy, key, 1).await, [429]);
    browser.click("#unban").await;
    browser.sees("#outcome", "lifted").await;
    assert_eq!(statuses(&proxy, key, 1).await, [200]);
}

#[tokio::test]
async fn an_evicting_redis_and_lost_state_show() {
    let redis = Redis::with("maxmemory 100mb\nmaxmemory-policy volatile-lru");
    let proxy = limited("rate: 3/hour", &sharing(&redis)).await;
    let browser = Browser::open(&format!("http://{}/", proxy.admin)).await;
    browser.sees("#health", "Redis evicts when full").await;
    statuses(&proxy, "a", 1).await;
    redis.cli(&["flushall"]);
    statuses(&proxy, "a", 1).await;
    browser.sees("#health", "Redis lost state").await;
}
