use serde_json::json;
use tidegate::fingerprint::Fingerprint;

use super::browser::{Browser, ENTER};
use super::{TOKEN, admin_with_token, limited, sharing, show, statuses};
use crate::support::redis::Redis;
use crate::support::{Proxy, closed_port};

#[tokio::test]
async fn an_operator_signs_in_sees_who_is_refused_and_frees_them() {
    let key = "<img src=x onerror=alert(1)>";
    let proxy = limited("rate: 3/hour, reveal_keys: true", &admin_with_token("127.0.0.1")).await;
    let browser = page_of(&proxy).await;
    // No header can carry this one, and it must not take the form away.
    browser.enter("#token", "“pasted”").await;
    browser.click("#sign-in button").await;
    browser.enter("#token", &format!("wrong{ENTER}")).await;
    browser.sees("#sign-in", "Wrong token").await;
    browser.enter("#token", TOKEN).await;
    browser.click("#sign-in button").await;

    assert_eq!(statuses(&proxy, key, 4).await, [200, 200, 200, 429]);
    browser.sees("#totals [data-field=share]", "25%").await;
    let red_on_chart = "document.querySelector('#traffic canvas').getContext('2d')
        .getImageData(0, 0, 2000, 500).data.some((v, at, all) => at % 4 == 0 && v > all[at + 1] + 99)";
    browser.waits_for(red_on_chart).await;
    browser.sees("#clients", key).await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length").await, 0);

    browser.click("#limits button").await;
    browser.sees("#scope", "Limit l").await;

    browser.click("#clients button").await;
    browser.sees("#standing", "0 of 3 left").await;
    browser.click("#reset").await;
    browser.sees("#standing", "3 of 3 left").await;
    assert_eq!(statuses(&proxy, key, 1).await, [200]);

    browser.click("#ban button").await;
    browser.sees("#standing", "Banned until").await;
    assert_eq!(statuses(&proxy, key, 1).await, [429]);
    browser.click("#unban").await;
    browser.sees("#outcome", "lifted").await;
    assert_eq!(statuses(&proxy, key, 1).await, [200]);

    browser.click("#sign-out").await;
    browser.sees("#sign-in", "Admin token").await;
    assert_eq!(
        browser.evaluate("[sessionStorage.length, document.querySelector('main').hidden]").await,
        json!([0, true])
    );
}

#[tokio::test]
async fn an_evicting_redis_and_lost_state_show() {
    let redis = Redis::with("maxmemory 100mb\nmaxmemory-policy volatile-lru");
    let proxy = limited("rate: 3/hour", &sharing(&redis)).await;
    let browser = page_of(&proxy).await;
    browser.sees("#health", "Redis evicts when full").await;
    statuses(&proxy, "a", 1).await;
    redis.cli(&["flushall"]);
    statuses(&proxy, "a", 1).await;
    browser.sees("#health", "Redis lost state").await;
}

#[tokio::test]
async fn an_adaptive_number_shows_and_so_does_why_requests_were_shed() {
    let proxy = Proxy::start(
        "limits: {a: {key: global, concurrency: {adaptive: {min: 2, max: 40}}}, b: {concurrency: 0}}\n\
         routes: [{respond: {}, limits: [a, b]}]",
    )
    .await;
    proxy.statuses(3, "/").await;
    let browser = page_of(&proxy).await;
    browser.sees("#health", "a: adapted to 40 slots").await;
    browser.sees("#health", "b since the start: 3 found no slot").await;
}

async fn page_of(proxy: &Proxy) -> Browser {
    Browser::open(&format!("http://{}/", proxy.admin)).await
}

/// The key limit `l` is neither the first by name nor the only one that a key fits.
const SEVERAL: &str = "
    limits:
      a-by-address: {key: ip, rate: 99/hour, exempt: {ips: [10.9.9.9]}}
      a-trial: {key: 'header:x-api-key', rate: 9/hour, shadow: true}
      l: {key: 'header:x-api-key', rate: 3/month, overrides: [{name: pro, rate: 50/month}]}
      pair: {key: ['header:x-api-key', method], rate: 1/hour}
    routes:
      - {name: rare, path: /rare, respond: {}, limits: [pair, a-by-address, a-trial]}
      - {name: api, path: /, respond: {}, limits: l}
";

#[tokio::test]
async fn a_look_up_finds_what_was_typed_and_the_buttons_act_on_what_is_shown() {
    let proxy = Proxy::start(SEVERAL).await;
    let hexadecimal = "0123456789abcdef0123456789abcdef";
    statuses(&proxy, "first", 1).await;
    statuses(&proxy, hexadecimal, 3).await;
    proxy.statuses(2, "/").await;
    let browser = page_of(&proxy).await;

    browser.look_up("first").await;
    browser.sees("#standing", "2 of 3 left").await;
    statuses(&proxy, "first", 1).await;
    browser.sees("#standing", "1 of 3 left").await;
    browser.enter("#who input", "another").await;
    assert_eq!(browser.evaluate("document.querySelector('#standing').hidden").await, true);

    browser.look_up(hexadecimal).await;
    browser.sees("#standing", "0 of 3 left").await;
    browser.click("#reset").await;
    browser.sees("#standing", "3 of 3 left").await;
    assert_eq!(show(&proxy, "first").await["used"], 2);

    browser.look_up(&format!("#{:.12}", Fingerprint::of("first").to_string())).await;
    browser.sees("#standing", "1 of 3 left").await;
    browser.enter("#plan-for", &format!("30d{ENTER}")).await;
    browser.sees("#standing", "assigned plan pro · until").await;
    browser.sees("#standing", "48 of 50 left").await;
    browser.click("#clear-plan").await;
    browser.sees("#standing", "1 of 3 left").await;

    browser.look_up("127.0.0.1").await;
    browser.sees("#standing", "ip:127.0.0.1").await;
    browser.click("#reset").await;
    browser.sees("#standing", "3 of 3 left").await;
    browser.click("#ban button").await;
    browser.sees("#standing", "Banned until").await;
    assert_eq!(proxy.statuses(1, "/").await, [429]);
    browser.reload().await;
    browser.sees("#bans", "ip:127.0.0.1").await;
    browser.sees("#bans [data-field=ends]", ":").await;
}

#[tokio::test]
async fn a_ban_that_would_do_nothing_says_why() {
    let proxy = Proxy::start(SEVERAL).await;
    let browser = page_of(&proxy).await;
    for (limit, key, why) in [("a-trial", "a", "in shadow"), ("a-by-address", "10.9.9.9", "exempt")] {
        browser.click(&format!("#limit [value={limit}]")).await;
        browser.look_up(key).await;
        browser.click("#ban button").await;
        browser.sees("#outcome", why).await;
    }
    browser.look_up("10.0.0.0/8").await;
    browser.sees("#outcome", "a network of many clients").await;
}

#[tokio::test]
async fn a_narrowed_view_has_its_own_clients_and_its_link_keeps_the_range() {
    let proxy = Proxy::start(SEVERAL).await;
    for key in 0..25 {
        statuses(&proxy, &key.to_string(), 6).await;
    }
    for _ in 0..2 {
        proxy.get("/rare").header("x-api-key", "light").await;
    }
    let browser = page_of(&proxy).await;
    browser.click("#range [value='300']").await;
    for row in ["#routes [data-id=rare]", "#limits [data-id=pair]"] {
        browser.click(row).await;
        browser.sees("#clients", "pair").await;
        browser.click("#everything").await;
        browser.sees("#scope", "All traffic").await;
    }
    browser.click("#routes [data-id=rare]").await;
    browser.reload().await;
    browser.sees("#scope", "Route rare").await;
    assert_eq!(browser.evaluate("document.querySelector('#range').value").await, "300");
}

#[tokio::test]
async fn the_focus_stays_on_its_client_while_the_list_changes() {
    let proxy = limited("rate: 0/s, reveal_keys: true", "").await;
    statuses(&proxy, "early", 2).await;
    statuses(&proxy, "late", 1).await;
    let browser = page_of(&proxy).await;
    browser.sees("#clients", "late").await;
    browser.evaluate("document.querySelectorAll('#clients button')[1].focus()").await;
    statuses(&proxy, "late", 2).await;
    browser.waits_for("document.querySelector('#clients button').textContent == 'late'").await;
    assert_eq!(browser.evaluate("document.activeElement.textContent").await, "late");

    for key in 0..20 {
        statuses(&proxy, &key.to_string(), 4).await;
    }
    browser.waits_for("document.querySelectorAll('#clients tr').length == 21").await;
    assert_eq!(browser.evaluate("document.activeElement.textContent").await, "late");
}

#[tokio::test]
async fn health_is_only_what_is_known_and_goes_stale_with_the_proxy() {
    let (nowhere, _reserved) = closed_port();
    let yaml = format!("routes: [{{path: /, upstream: 'http://{nowhere}'}}]");
    let proxy = Proxy::start(&yaml).await;
    let browser = page_of(&proxy).await;
    browser.sees("#health", "1 upstream not checked").await;
    proxy.statuses(1, "/").await;
    browser.sees("#health", "1 of 1 server failing").await;
    proxy.reload(&format!("{yaml}\nworkers: 1")).await;
    browser.sees("#health", "Restart needed for workers").await;
    browser.sees("#health", "1 upstream not checked").await;

    drop(proxy);
    browser.sees("#problem", "Stale: these figures are from").await;
    browser.sees("#health", "Health unknown").await;
    browser.waits_for("document.querySelector('main').matches('.stale')").await;
}

#[tokio::test]
async fn every_panel_fits_a_phone_and_a_list_can_be_saved() {
    let long = "a-limit-with-a-name-that-is-far-too-long-for-one-line-on-a-phone";
    let proxy = Proxy::start(&format!(
        "limits: {{{long}: {{key: 'header:x-api-key', rate: 1/month, ban: 30d, reveal_keys: true,
           overrides: [{{name: {long}, rate: 9/month}}]}}}}
routes: [{{name: {long}, path: /, respond: {{}}, limits: {long}}}]"
    ))
    .await;
    statuses(&proxy, &"k".repeat(150), 2).await;
    let browser = page_of(&proxy).await;
    browser.become_phone().await;
    browser.click("#list .primary").await;
    browser.sees("#listed", "1 of 1").await;
    browser.click("#bans button").await;
    browser.sees("#standing", "Banned until").await;
    browser.sees("#routes", long).await;
    let too_wide = "[document.documentElement, ...document.querySelectorAll('.card, .scroll')]
        .filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.textContent.slice(0, 60))";
    assert_eq!(browser.evaluate(&format!("[innerWidth, {too_wide}]")).await, json!([360, []]));

    browser.click("#download").await;
    let csv = browser.downloaded(&format!("{long}.csv")).await;
    assert!(csv.starts_with("\u{feff}name,") && csv.lines().count() == 2 && csv.contains(",\"'kkk"), "{csv}");
}
