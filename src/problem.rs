//! The one shape of our error bodies (RFC 9457), whichever part of the program answers.

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode};

pub const MEDIA_TYPE: &str = "application/problem+json";

pub fn document(status: StatusCode, detail: &str) -> Bytes {
    let title = status.canonical_reason();
    let problem = serde_json::json!({"title": title, "status": status.as_u16(), "detail": detail});
    format!("{problem}\n").into()
}

/// Marks a response as a problem document, which no cache may keep.
pub fn label(headers: &mut HeaderMap) {
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(MEDIA_TYPE) });
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
}
