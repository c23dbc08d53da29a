//! Each configuration in docs/recipes.md and the README, run as it stands on the page.

use futures_util::future::join_all;

use super::{Site, on_both_stores};
use crate::config::{outcome, tidegate};
use crate::support::{Reply, eventually};

pub fn recipe(title: &str) -> &'static str {
    let page = include_str!("../../../docs/recipes.md");
    let (_, section) = page.split_once(&format!("## {title}\n")).unwrap();
    section.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap()
}

#[tokio::test]
async fn the_file_in_the_readme() {
    let (_, rest) = include_str!("../../../README.md").split_once("```yaml\nredis: ").unwrap();
    let (_, without_redis) = rest.split("```").next().unwrap().split_once('\n').unwrap();
    on_both_stores(without_redis, async |site| {
        assert_eq!(site.admits(102, || site.keyed("a")).await, 100);
        assert_eq!(site.keyed("b").await.status, 200);
    })
    .await;
}

#[tokio::test]
async fn free_and_paid_plans() {
    on_both_stores(recipe("Free and paid plans"), async |site| {
        assert_eq!(site.admits(62, || site.keyed("anyone")).await, 60);
        assert_eq!(site.admits(62, || site.keyed("key-of-a-paying-customer")).await, 62);
        assert_eq!(site.get("/").await.status, 401);
    })
    .await;
}

#[tokio::test]
async fn login_protection() {
    let site = Site::start(recipe("Login protection")).await;
    assert_eq!(site.admits(8, || site.request("POST", "/login")).await, 8);
    assert_eq!(site.admits(8, || site.request("POST", "/login?status=401")).await, 5);
    let locked_out = site.request("POST", "/Login/").await;
    assert!(locked_out.header("retry-after").unwrap().parse::<u64>().unwrap() > 3500);
    assert_eq!(site.get("/").await.status, 200);

    for (verb, next_attempt) in [("unban", 429), ("reset", 200)] {
        let words = ["client", verb, "failed-logins", "127.0.0.1", "--admin", &site.admin.to_string()];
        let (code, _, stderr) = outcome(&mut tidegate(&site.path(""), &words));
        assert_eq!(code, 0, "{stderr}");
        assert_eq!(site.request("POST", "/login").await.status, next_attempt, "after {verb}");
    }
}

#[tokio::test]
async fn shielding_a_fragile_backend() {
    let site = Site::start(recipe("Shielding a fragile backend")).await;
    let calls = join_all((0..12).map(|_| site.get("/?hold").into_future()));
    let watch = async {
        site.echo.await_requests(8).await;
        eventually("the rest are turned away", async || site.decisions("refused").await == 4.0).await;
        site.echo.release();
    };
    let (replies, ()) = tokio::join!(calls, watch);
    let busy = replies.iter().filter(|reply| reply.status == 503 && reply.text().contains("busy"));
    assert_eq!((busy.count(), site.echo.seen().len()), (4, 8));
}

#[tokio::test]
async fn a_monthly_quota() {
    on_both_stores(recipe("A monthly quota"), async |site| {
        let reset = |reply: &Reply| reply.header("x-ratelimit-reset").unwrap().parse::<u64>().unwrap();
        // The month may end under the first client, but then not under the second.
        for token in ["Bearer a", "Bearer b"] {
            let call = |target| site.get(target).header("authorization", token);
            let first = call("/").await;
            assert_eq!(first.header("x-ratelimit-remaining"), Some("9999"));
            let exports = site.admits(21, || call("/exports")).await;
            let last = call("/").await;
            let is_same_month = reset(&last) < reset(&first) + 86_400;
            if is_same_month {
                assert_eq!(exports, 19);
                assert!(last.header("ratelimit").unwrap().starts_with(r#""monthly";a=498;"#));
                return;
            }
        }
        panic!("the month ended twice");
    })
    .await;
}

#[tokio::test]
async fn trying_a_limit_in_shadow_first() {
    let site = Site::start(recipe("Trying a limit in shadow first")).await;
    assert_eq!(site.admits(33, || site.keyed("a")).await, 33);
    assert_eq!(site.decisions("shadow_refused").await, 3.0);
}
