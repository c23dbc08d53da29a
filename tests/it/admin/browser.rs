//! Headless Chromium, driven as a person would drive it.

use std::net::SocketAddr;
use std::process::Command;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};

use crate::support::redis::spare_port;
use crate::support::{Call, PATIENCE, Tool, eventually};

/// WebDriver's code for that key.
pub const ENTER: char = '\u{e007}';

pub struct Browser {
    page: Client,
    driver: Tool,
    /// The driver's.
    address: SocketAddr,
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
        let options = (
            "goog:chromeOptions".to_owned(),
            json!({"args": flags, "prefs": {"download.default_directory": driver.folder.path()}}),
        );
        let page = ClientBuilder::new(HttpConnector::new())
            .capabilities([options].into_iter().collect())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .unwrap();
        page.goto(url).await.unwrap();
        Self { page, driver, address: ([127, 0, 0, 1], port).into() }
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
        // Control-A, since WebDriver's own way to clear a field sends the page no input event.
        self.find(selector).await.send_keys(&format!("\u{e009}a\u{e000}{text}")).await.unwrap();
    }

    pub async fn look_up(&self, text: &str) {
        self.enter("#who input", &format!("{text}{ENTER}")).await;
    }

    pub async fn reload(&self) {
        self.page.refresh().await.unwrap();
    }

    /// A window cannot be made this narrow, so this goes through DevTools.
    pub async fn become_phone(&self) {
        let screen = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false});
        let session = self.page.session_id().await.unwrap().unwrap();
        let call = Call::new(self.address, "POST", &format!("/session/{session}/goog/cdp/execute"));
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen});
        assert_eq!(call.body(command.to_string()).await.status, 200);
    }

    pub async fn downloaded(&self, name: &str) -> String {
        let read = || std::fs::read_to_string(self.driver.folder.path().join(name)).unwrap_or_default();
        eventually(name, async || !read().is_empty()).await;
        read()
    }

    /// Waits until a JavaScript expression is true.
    pub async fn waits_for(&self, condition: &str) {
        eventually(condition, async || self.evaluate(condition).await == true).await;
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
