//! The one shape of our error bodies (RFC 9457), whichever part of the program answers.

use bytes::Bytes;
use http::StatusCode;

pub const MEDIA_TYPE: &str = "application/problem+json";

pub fn document(status: StatusCode, detail: &str) -> Bytes {
    let title = status.canonical_reason();
    let problem = serde_json::json!({"title": title, "status": status.as_u16(), "detail": detail});
    format!("{problem}\n").into()
}
