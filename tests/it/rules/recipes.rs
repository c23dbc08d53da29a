//! The recipes that use conditions, tokens and bodies, run as they stand on the page.

use serde_json::json;

use super::bodies::post;
use super::issuer::{Jwks, Signer};
use super::tokens::{bearing, until_accepted};
use super::{FORM, statuses};
use crate::proxy::Site;
use crate::proxy::recipes::recipe;

#[tokio::test]
async fn a_saas_api_with_three_plans() {
    let signer = Signer::new("RS256", "one");
    let jwks = Jwks::start(&[&signer]).await;
    let source = "jwks_url: https://id.example.com/.well-known/jwks.json";
    let site = Site::start(
        &recipe("A SaaS API with tokens and three plans")
            .replace(source, &jwks.source().replace(", ", "\n  ")),
    )
    .await;
    until_accepted(&site, &signer.token(json!({"sub": "first"}))).await;
    for (claims, budget) in [
        (json!({"sub": "ann"}), "100"),
        (json!({"sub": "bob", "https://example.com/plan": "pro"}), "1000"),
        (json!({"sub": "cat", "realm_access": {"roles": ["user", "enterprise"]}}), "10000"),
    ] {
        assert_eq!(
            bearing(site.get("/"), &signer.token(claims)).await.header("x-ratelimit-limit"),
            Some(budget)
        );
    }
    assert_eq!(
        statuses([site.get("/"), bearing(site.get("/"), "a.b.c"), site.get("/health")]).await,
        [401, 401, 200]
    );
}

#[tokio::test]
async fn login_protection_by_account_address_and_subnet() {
    let site = Site::start(recipe("Login protection by account, address and subnet")).await;
    let guess = |account: String, from: String| {
        post(&site, "/login?status=401", FORM, &format!("email={account}")).from(&from)
    };
    let failures =
        async |guesses: Vec<_>| statuses(guesses).await.iter().filter(|&&status| status == 401).count();
    assert_eq!(failures((1..9).map(|n| guess("ann".into(), format!("127.1.{n}.1"))).collect()).await, 5);
    assert_eq!(failures((1..25).map(|n| guess(format!("a{n}"), "127.2.0.1".into())).collect()).await, 20);
    assert_eq!(
        failures((1..105).map(|n| guess(format!("b{n}"), format!("127.3.0.{n}"))).collect()).await,
        100
    );
    assert_eq!(site.admits(8, || post(&site, "/login", FORM, "email=bob")).await, 8);
}

#[tokio::test]
async fn bots() {
    let site = Site::start(recipe("Bots")).await;
    let call = |target, agent| site.get(target).header("user-agent", agent);
    assert_eq!(site.admits(32, || call("/", "ExampleBot/2.1")).await, 30);
    let others =
        [call("/robots.txt", "ExampleBot/2.1"), call("/", "Mozilla/5.0"), call("/", "BadBot"), site.get("/")];
    assert_eq!(statuses(others).await, [200, 200, 403, 429]);
}

#[tokio::test]
async fn an_internal_only_path() {
    let site = Site::start(&format!("{}trusted_proxies: 127.0.0.2", recipe("An internal-only path"))).await;
    let claiming = |target| site.get(target).header("x-forwarded-for", "10.1.2.3");
    let calls = [
        claiming("/internal/jobs"),
        claiming("/x/../%49nternal"),
        claiming("/"),
        claiming("/internal").from("127.0.0.2"),
    ];
    assert_eq!(statuses(calls).await, [403, 403, 200, 200]);
}
