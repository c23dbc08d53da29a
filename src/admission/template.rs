//! Fills a route's templates in from one request.
//!
//! A template may be needed after the request has been edited and sent on, as a response's headers
//! are. So the values that a route could need are copied first, and templates are filled from those.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode, percent_encode_byte};
use smallvec::SmallVec;

use super::attributes::Attributes;
use super::request_id::RequestId;
use crate::canonical::path::{self, QUERY_VALUE};
use crate::config::{Attribute, Escape, HeaderEdits, HeaderTemplates, Piece, Placeholder, Template, is_link};
use crate::route::forwarded_target;

/// What cannot stand anywhere in a URL. Browsers read a backslash as a slash.
const NOT_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\');
const NOT_IN_HOST: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'[').remove(b']');

type Text = SmallVec<[u8; 256]>;

/// The values of a route's placeholders in one request. It is empty on a route with no template.
#[derive(Default)]
pub struct TemplateValues<'c>(Option<Box<Copied<'c>>>);

#[derive(Default)]
struct Copied<'c> {
    text: Text,
    /// Where each value is in `text`. One that is absent is left out.
    places: SmallVec<[(&'c Placeholder, Range<usize>); 8]>,
}

impl<'c> TemplateValues<'c> {
    pub fn read(placeholders: &'c [Placeholder], request: &Attributes, request_id: &RequestId) -> Self {
        if placeholders.is_empty() {
            return Self(None);
        }
        let mut copied = Box::<Copied>::default();
        let (head, Copied { text, places }) = (request.head, &mut *copied);
        for placeholder in placeholders {
            let start = text.len();
            match placeholder {
                // As a key, an IPv6 address stands for its whole network.
                Placeholder::Attribute(Attribute::Ip) if head.address.is_ipv6() => {
                    text.extend(head.address.to_string().bytes());
                }
                // A value that the client gave in two ways is no value.
                Placeholder::Attribute(attribute) => {
                    let values = request.read(attribute).unwrap_or_default();
                    text.extend_from_slice(values.first().map_or(&[], |value| value));
                }
                Placeholder::RequestId => text.extend_from_slice(request_id.get()),
                Placeholder::Rewritten
                    if let (Some(route), Ok(resolved)) = (request.route, path::resolved(head.path))
                        && let Ok(Some(target)) = forwarded_target(route, &resolved, head.query) =>
                {
                    text.extend(target.bytes());
                }
                Placeholder::Rewritten => text.extend(path::with_query(head.path.into(), head.query).bytes()),
            }
            if text.len() > start {
                places.push((placeholder, start..text.len()));
            }
        }
        Self(Some(copied))
    }

    fn get(&self, wanted: &Placeholder) -> Option<&[u8]> {
        let copied = self.0.as_ref()?;
        let (_, place) = copied.places.iter().find(|(placeholder, _)| *placeholder == wanted)?;
        copied.text.get(place.clone())
    }

    /// Returns whether every value was there.
    fn fill(&self, pieces: &[Piece], filled: &mut Text) -> bool {
        let mut is_whole = true;
        for piece in pieces {
            match piece {
                Piece::Text(text) => filled.extend_from_slice(text.as_bytes()),
                Piece::Value(placeholder, escape) => {
                    let value = self.get(placeholder);
                    is_whole &= value.is_some();
                    write_escaped(filled, value.unwrap_or_default(), placeholder, *escape);
                }
            }
        }
        is_whole
    }

    pub fn body(&self, template: &Template<Bytes>) -> Bytes {
        match template {
            Template::Fixed(body) => body.clone(),
            Template::Pieces(pieces) => {
                let mut body = Text::new();
                self.fill(pieces, &mut body);
                body.into_vec().into()
            }
        }
    }

    /// `None` if it needs a value which is absent.
    pub fn header(&self, name: &HeaderName, template: &Template<HeaderValue>) -> Option<HeaderValue> {
        let pieces = match template {
            Template::Fixed(value) => return Some(value.clone()),
            Template::Pieces(pieces) => pieces,
        };
        let mut filled = Text::new();
        if !self.fill(pieces, &mut filled) {
            return None;
        }
        if is_link(name) {
            keep_on_this_host(&mut filled, pieces);
        }
        HeaderValue::from_bytes(filled.trim_ascii()).ok()
    }

    /// Leaves out each header that needs a value which is absent.
    pub fn append(&self, templates: &HeaderTemplates, headers: &mut HeaderMap) {
        for (name, template) in templates {
            if let Some(value) = self.header(name, template) {
                headers.append(name, value);
            }
        }
    }

    pub fn edit(&self, edits: &HeaderEdits, headers: &mut HeaderMap) {
        for name in edits.dropped() {
            headers.remove(name);
        }
        self.append(&edits.set, headers);
        self.append(&edits.add, headers);
    }

    pub fn edit_response(&self, edits: &HeaderEdits, status: StatusCode, headers: &mut HeaderMap) {
        self.edit(edits, headers);
        if matches!(status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308) {
            self.append(&edits.add_on_success, headers);
        }
    }
}

/// A link such as `{target}` or `/{query:next}` would name another host if it came to start with `//`.
fn keep_on_this_host(link: &mut Text, pieces: &[Piece]) {
    let Some(Piece::Text(lead)) = pieces.first() else { return };
    // In `Refresh` and `Link` the address follows `=` or `<`.
    let start = lead.strip_suffix('/').unwrap_or(lead);
    if !start.contains(['/', ':', '?']) && link.get(start.len()..).is_some_and(|url| url.starts_with(b"//")) {
        link.insert_from_slice(start.len(), b"/.");
    }
}

fn write_escaped(out: &mut Text, value: &[u8], placeholder: &Placeholder, escape: Escape) {
    let mut encode = |set| percent_encode(value, set).for_each(|text| out.extend_from_slice(text.as_bytes()));
    match escape {
        Escape::None => out.extend_from_slice(value),
        Escape::Component => encode(QUERY_VALUE),
        Escape::Url
            if matches!(placeholder, Placeholder::Attribute(Attribute::Host | Attribute::Header(_))) =>
        {
            encode(NOT_IN_HOST)
        }
        Escape::Url => encode(NOT_IN_URL),
        Escape::Header if !value.iter().any(u8::is_ascii_control) => out.extend_from_slice(value),
        Escape::Header | Escape::Quoted => {
            for &byte in value {
                match byte {
                    b'"' | b'\\' if escape == Escape::Quoted => out.extend([b'\\', byte]),
                    _ if byte.is_ascii_control() => out.extend(percent_encode_byte(byte).bytes()),
                    _ => out.push(byte),
                }
            }
        }
        Escape::Json | Escape::JsonValue => {
            let string = serde_json::Value::from(String::from_utf8_lossy(value)).to_string();
            let quotes = usize::from(escape == Escape::Json);
            out.extend_from_slice(&string.as_bytes()[quotes..string.len() - quotes]);
        }
        Escape::Markup => {
            for &byte in value {
                match byte {
                    b'&' => out.extend(*b"&amp;"),
                    b'<' => out.extend(*b"&lt;"),
                    b'>' => out.extend(*b"&gt;"),
                    b'"' => out.extend(*b"&quot;"),
                    b'\'' => out.extend(*b"&#39;"),
                    _ => out.push(byte),
                }
            }
        }
    }
}
