//! The recipes that use `measure`, as they stand on the page.

use super::chat;
use super::scripted::Scripted;
use crate::proxy::Site;
use crate::proxy::recipes::recipe;

#[tokio::test]
async fn an_llm_gateway() {
    let model = Scripted::start().await;
    let site = Site::start(&model.behind(recipe("An LLM gateway"))).await;
    let ask = |key: &str| chat(&site, 1000).header("authorization", &format!("Bearer {key}"));
    for key in ["a", "b"] {
        model.next(200, &[]).write(r#"{"usage": {"total_tokens": 99500}}"#);
        assert_eq!(ask(key).await.status, 200);
    }
    assert_eq!(ask("a").await.json()["violated-policies"], serde_json::json!(["tokens"]));
    assert_eq!(chat(&site, 1).await.status, 401);
}

#[tokio::test]
async fn graphql_points() {
    let site = Site::start(recipe("GraphQL points")).await;
    assert_eq!(site.admits(5, || site.request("POST", "/graphql?header=x-query-cost:2000")).await, 3);
}

#[tokio::test]
async fn a_download_quota() {
    let site = Site::start(recipe("A download quota")).await;
    let first = site.get("/files/a").await;
    let left = 10_000_000_000 - first.body.len() - 1;
    assert_eq!(site.get("/files/a").await.header("x-ratelimit-remaining"), Some(&*left.to_string()));
}
