//! The dashboard's files and the API's description, compiled into the binary.

use http::StatusCode;

use super::reply::{self, Reply};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/assets/", $name), include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "actions.js",
    "api.js",
    "app.js",
    "charts.js",
    "client.js",
    "controls.css",
    "health.js",
    "icon.svg",
    "lists.js",
    "page.css",
    "search.js",
    "state.js",
    "traffic.js",
    "vendor/uPlot.LICENSE",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
    "view.js",
];

pub fn page(status: StatusCode) -> Reply {
    let page = include_str!("dashboard/index.html");
    reply::new(status, "text/html; charset=utf-8", page)
}

/// It is written as YAML, and served as JSON because every tool reads that.
pub fn openapi() -> Reply {
    let description = serde_yaml::from_str::<serde_yaml::Value>(include_str!("openapi.yaml"));
    reply::json(&description.unwrap_or_default())
}

pub fn find(path: &str) -> Option<Reply> {
    let (_, body) = FILES.iter().find(|(name, _)| *name == path)?;
    let content_type = match path.rsplit('.').next()? {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Some(reply::new(StatusCode::OK, content_type, *body))
}
