//! Text with places for facts about a request, such as `https://{host}{target}`.
//!
//! Those facts are a client's own text, and must not become markup, a second header or another
//! site's address. So each place knows, from what stands around it, how its value is escaped.

use std::fmt;

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderName, HeaderValue};

use super::attribute::Attribute;

#[derive(Clone, Debug, PartialEq)]
pub enum Placeholder {
    Attribute(Attribute),
    /// The path and query after the route's `strip_prefix` or `rewrite`.
    Rewritten,
    RequestId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escape {
    None,
    /// Control characters are percent-encoded.
    Header,
    /// The same, inside a header's quoted string.
    Quoted,
    /// Percent-encoded, but for letters, digits and `-._~/`.
    Component,
    /// Part of a URL already, such as a host or a target.
    Url,
    /// Inside a JSON string.
    Json,
    /// Becomes a JSON string, with its quotes.
    JsonValue,
    Markup,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Value(Placeholder, Escape),
}

/// `T` is what it is filled to: a header's value, or a body.
#[derive(Clone, Debug, PartialEq)]
pub enum Template<T> {
    Fixed(T),
    Pieces(Vec<Piece>),
}

/// In the order written. A name may repeat.
pub type HeaderTemplates = Vec<(HeaderName, Template<HeaderValue>)>;

impl Placeholder {
    /// What stands between the braces. Anything else there is JSON, CSS or a script.
    fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name)));
        let is_code = |c: char| c.is_whitespace() || "\"'`,;()".contains(c);
        match text {
            "rewritten" => Some(Self::Rewritten),
            "request_id" => Some(Self::RequestId),
            _ if text.contains(is_code) || kind.contains(char::is_uppercase) || kind == "global" => None,
            _ => Attribute::parse(kind, name).ok().flatten().map(Self::Attribute),
        }
    }

    fn is_url_part(&self) -> bool {
        match self {
            Self::Attribute(Attribute::Header(name)) => name == HOST || name == "x-forwarded-host",
            other => matches!(other, Self::Attribute(Attribute::Host | Attribute::Target) | Self::Rewritten),
        }
    }
}

/// Whether the header `name` holds an address that a browser would follow.
pub fn is_link(name: &HeaderName) -> bool {
    matches!(name.as_str(), "location" | "content-location" | "refresh" | "link")
}

impl Template<HeaderValue> {
    /// `None` if `text` cannot be a header's value.
    pub fn header(name: &HeaderName, text: &str) -> Option<Self> {
        let (fixed, is_link) = (text.parse().ok()?, is_link(name));
        Some(Self::new(text, fixed, |before, placeholder| match name.as_str() {
            _ if is_link && placeholder.is_url_part() && !before.contains(['?', '#']) => Escape::Url,
            _ if is_link => Escape::Component,
            "cookie" | "set-cookie" => Escape::Component,
            _ if ends_in_quotes(before) => Escape::Quoted,
            _ => Escape::Header,
        }))
    }
}

impl Template<Bytes> {
    pub fn body(content_type: &str, text: &str) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        Self::new(text, text.to_owned().into(), |before, _| match media_type.as_str() {
            "text/plain" => Escape::None,
            json if json.ends_with("json") && ends_in_quotes(before) => Escape::Json,
            json if json.ends_with("json") => Escape::JsonValue,
            markup if markup.ends_with("html") || markup.ends_with("xml") => Escape::Markup,
            _ => Escape::Component,
        })
    }
}

impl<T> Template<T> {
    /// `escape` is given the text before each placeholder.
    fn new(text: &str, fixed: T, escape: impl Fn(&str, &Placeholder) -> Escape) -> Self {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (open, _) in text.match_indices('{') {
            if let Some(close) = text[open + 1..].find(['{', '}']).map(|length| open + 1 + length)
                && text[close..].starts_with('}')
                && let Some(placeholder) = Placeholder::parse(&text[open + 1..close])
            {
                let escape = escape(&text[..open], &placeholder);
                pieces.extend([Piece::Text(text[done..open].into()), Piece::Value(placeholder, escape)]);
                done = close + 1;
            }
        }
        pieces.push(Piece::Text(text[done..].into()));
        if done == 0 { Self::Fixed(fixed) } else { Self::Pieces(pieces) }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        let pieces = if let Self::Pieces(pieces) = self { &pieces[..] } else { &[] };
        pieces.iter().filter_map(|piece| match piece {
            Piece::Value(placeholder, _) => Some(placeholder),
            Piece::Text(_) => None,
        })
    }
}

fn ends_in_quotes(text: &str) -> bool {
    text.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1
}

impl fmt::Display for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attribute(attribute) => write!(f, "{{{attribute}}}"),
            Self::Rewritten => f.write_str("{rewritten}"),
            Self::RequestId => f.write_str("{request_id}"),
        }
    }
}

impl<T: AsRef<[u8]>> fmt::Display for Template<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(text) => f.write_str(&String::from_utf8_lossy(text.as_ref())),
            Self::Pieces(pieces) => pieces.iter().try_for_each(|piece| match piece {
                Piece::Text(text) => f.write_str(text),
                Piece::Value(placeholder, _) => placeholder.fmt(f),
            }),
        }
    }
}
