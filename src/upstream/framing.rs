//! A response is framed afresh for the client, perhaps in another version of HTTP. Its head must
//! then say nothing of the old framing that is untrue or that the client would reject.

use http::header::{CONTENT_LENGTH, Entry, TRANSFER_ENCODING};
use http::{HeaderValue, Response, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;

use super::error::Error;

pub fn repair(response: &mut Response<Incoming>) -> Result<(), Error> {
    // An HTTP/1.0 server must not cost the client its keep-alive.
    *response.version_mut() = Version::HTTP_11;
    let has_length = response.body().size_hint().exact().is_some();
    let is_no_content = response.status() == StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    // hyper undoes only the chunks, so any other coding would reach the client unlabelled.
    if !has_length && !headers.get_all(TRANSFER_ENCODING).iter().all(is_undone) {
        return Err(Error::UnaskedCoding);
    }
    if !has_length || is_no_content {
        headers.remove(CONTENT_LENGTH);
    } else if let Entry::Occupied(mut lengths) = headers.entry(CONTENT_LENGTH)
        && (lengths.iter().nth(1).is_some() || lengths.get().as_bytes().contains(&b','))
    {
        // A repeated length may be passed on only as one number (RFC 9110, section 8.6).
        let first = lengths.get().as_bytes().split(|&byte| byte == b',').next().unwrap_or_default();
        if let Ok(length) = HeaderValue::from_bytes(first.trim_ascii()) {
            lengths.insert(length);
        }
    }
    Ok(())
}

fn is_undone(coding: &HeaderValue) -> bool {
    ["chunked", "identity"].iter().any(|name| coding.as_bytes().eq_ignore_ascii_case(name.as_bytes()))
}
