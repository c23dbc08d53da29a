//! Finds fields in a body, in each way that an upstream might read it.
//!
//! Many servers parse JSON whatever `Content-Type` says, and one body can be both JSON and a form.
//! So a body that begins like JSON is read as JSON too, and a field must be the same in both.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::HeaderMap;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use mime::Mime;

use super::found::Found;
use super::json;
use crate::admission::{Fields, Rejection};
use crate::canonical::login;
use crate::config::BYTE_ORDER_MARK;

/// Those in which ASCII stands for itself.
const CHARSETS: [&str; 4] = ["utf-8", "utf8", "us-ascii", "iso-8859-1"];
const BAD_TYPE: Rejection = Rejection::BodyMalformed("its Content-Type cannot be read");
const BAD_JSON: Rejection = Rejection::BodyMalformed("it is not JSON, or has more than 128 levels");
const BAD_PARTS: Rejection = Rejection::BodyMalformed("it is not a multipart form");

/// What a body says that it is.
pub enum Format {
    Json,
    Multipart {
        boundary: String,
    },
    /// A urlencoded form, or any other type.
    Other,
}

impl Format {
    pub fn of(headers: &HeaderMap) -> Result<Self, Rejection> {
        let Some(media) = media_type(headers)? else { return Ok(Self::Other) };
        Ok(if media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON) {
            Self::Json
        } else if media.type_() == mime::MULTIPART {
            let mut boundaries = media.params().filter(|(name, _)| name.as_str().starts_with("boundary"));
            match (boundaries.next(), boundaries.next()) {
                (Some((mime::BOUNDARY, boundary)), None) => {
                    Self::Multipart { boundary: boundary.to_string() }
                }
                _ => return Err(BAD_TYPE),
            }
        } else {
            Self::Other
        })
    }
}

fn media_type(headers: &HeaderMap) -> Result<Option<Mime>, Rejection> {
    let mut lines = headers.get_all(CONTENT_TYPE).iter().filter(|line| !line.is_empty());
    let Some(first) = lines.next() else { return Ok(None) };
    let text = first.to_str().ok().filter(|_| lines.all(|other| other == first)).ok_or(BAD_TYPE)?;
    // HTTP allows spaces before a semicolon, and `mime` does not.
    let media: Mime =
        Vec::from_iter(text.split(';').map(str::trim)).join(";").parse().map_err(|_| BAD_TYPE)?;
    let is_plain = |charset: &str| CHARSETS.iter().any(|known| charset.eq_ignore_ascii_case(known));
    if media.params().any(|(name, value)| name == mime::CHARSET && !is_plain(value.as_str())) {
        return Err(Rejection::BodyEncoded);
    }
    Ok(Some(media))
}

/// The values in `body` of the fields that are `wanted`.
pub fn fields(
    format: Result<Format, Rejection>,
    body: &Bytes,
    wanted: &[String],
) -> Result<Fields, Rejection> {
    let mut found = Found::new(wanted);
    if body.is_empty() {
        return Ok(found.fields);
    }
    let (format, text) = (format?, body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body));
    if matches!(format, Format::Json) || begins_like_json(text) {
        json::search(text, &mut found).map_err(|_| BAD_JSON)?;
    }
    match format {
        Format::Json => {}
        Format::Multipart { boundary } => {
            // The whole body is at hand, so the parser never has to wait.
            search_parts(body.clone(), boundary, &mut found).now_or_never().unwrap_or(Err(BAD_PARTS))?;
        }
        Format::Other => {
            form_urlencoded::parse(text)
                .for_each(|(name, value)| found.add(&login::field_name(&name), &value));
        }
    }
    Ok(found.fields)
}

/// Also in UTF-16 or UTF-32, which some parsers detect, and which then fails as malformed.
fn begins_like_json(text: &[u8]) -> bool {
    let is_padding = |byte: &u8| byte.is_ascii_whitespace() || matches!(byte, 0 | 0xfe | 0xff | b'[');
    text.iter().find(|byte| !is_padding(byte)) == Some(&b'{')
}

async fn search_parts(body: Bytes, boundary: String, found: &mut Found<'_>) -> Result<(), Rejection> {
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    while let Some(part) = parts.next_field().await.map_err(|_| BAD_PARTS)? {
        let name = part.name().filter(|_| has_one_name(part.headers())).ok_or(BAD_PARTS)?;
        let name = login::field_name(name);
        if found.wants(&name) {
            media_type(part.headers())?;
            let mut codings = part.headers().get_all("content-transfer-encoding").iter();
            let is_plain = |coding: &[u8]| {
                ["7bit", "8bit", "binary"].iter().any(|it| coding.eq_ignore_ascii_case(it.as_bytes()))
            };
            if !codings.all(|coding| is_plain(coding.as_bytes())) {
                return Err(Rejection::BodyEncoded);
            }
            found.add(&name, &String::from_utf8_lossy(&part.bytes().await.map_err(|_| BAD_PARTS)?));
        }
    }
    Ok(())
}

/// Parsers differ on a second `name`, on `name*`, and on a backslash in a name.
fn has_one_name(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(CONTENT_DISPOSITION).iter();
    let parameters =
        lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';')).map(<[u8]>::trim_ascii);
    let mut names =
        parameters.filter(|it| it.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"name")));
    names.next().is_some_and(|name| !name.contains(&b'\\')) && names.next().is_none()
}
