//! The dashboard's files, compiled into the binary.

use http::StatusCode;

use super::reply::{self, Reply};

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$((concat!("/assets/", $name), include_str!(concat!("dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "app.js",
    "charts.js",
    "client.js",
    "controls.css",
    "health.js",
    "icon.svg",
    "page.css",
    "vendor/uPlot.LICENSE",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
    "view.js",
];

pub fn page(status: StatusCode) -> Reply {
    let page = include_str!("dashboard/index.html");
    reply::new(status, "text/html; charset=utf-8", page)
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
