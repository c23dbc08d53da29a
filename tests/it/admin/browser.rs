//! Headless Chromium, driven as a person would drive it.

use std::process::Command;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};

use crate::support::redis::spare_port;
use crate::support::{PATIENCE, Tool, eventually};

pub struct Browser {
    page: Client,
    _driver: Tool,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        // With port 0 it picks one that is free on IPv6, and may find it taken on IPv4.
        let port = spare_port();
        let driver = Tool::start(Command::new("chromedriver").arg(format!("--port={port}")));
        driver.said_after("started successfully").await;
        let profile = format!("--user-data-dir={}/profile", driver.folder.path().display());
        let mut flags = vec![
            "--headless",
            "--window-size=1280,1200",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            // The page must work with nothing else in reach.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &profile,
        ];
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let options = ("goog:chromeOptions".to_owned(), json!({"args": flags}));
        let page = ClientBuilder::new(HttpConnector::new())
            .capabilities([options].into_iter().collect())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .unwrap();
        page.goto(url).await.unwrap();
        Self { page, _driver: driver }
    }

    async fn find(&self, selector: &str) -> fantoccini::elements::Element {
        let found = self.page.wait().at_most(PATIENCE).for_element(Locator::Css(selector));
        let element = found.await.expect(selector);
        eventually(selector, async || element.is_displayed().await.unwrap()).await;
        element
    }

    pub async fn click(&self, selector: &str) {
        self.find(selector).await.click().await.unwrap();
    }

    pub async fn enter(&self, selector: &str, text: &str) {
        let field = self.find(selector).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    /// Waits until the element shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let element = self.find(selector).await;
        let what = format!("{selector} shows {text}");
        eventually(&what, async || element.text().await.unwrap().contains(text)).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.page.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }
}
