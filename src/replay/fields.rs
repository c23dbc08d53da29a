//! Cuts a line into the fields that its format names.

use std::borrow::Cow;

use memchr::{memchr_iter, memchr2};
use serde_json::Value;
use strum::EnumString;

use super::formats::{JsonFormat, TextFormat};

pub type Text<'a> = Cow<'a, [u8]>;

/// Each is empty if the line does not have it.
#[derive(Default)]
pub struct Fields<'a> {
    pub time: Text<'a>,
    pub who: Text<'a>,
    pub client: Text<'a>,
    /// The port follows even an IPv6 address that has no brackets.
    pub client_and_port: Text<'a>,
    pub request: Text<'a>,
    pub method: Text<'a>,
    pub target: Text<'a>,
    pub host: Text<'a>,
    pub status: Text<'a>,
    pub headers: Headers<'a>,
}

#[derive(Default)]
pub struct Headers<'a> {
    /// By their names in lower case. An empty one was not sent.
    pub logged: Vec<(Cow<'a, str>, Text<'a>)>,
    /// Those that are not listed were not sent either, unless they are credentials.
    complete: bool,
}

impl Headers<'_> {
    /// Whether the log says what the request had for this header.
    pub fn tell_of(&self, name: &str) -> bool {
        (self.complete && !is_credential(name)) || self.logged.iter().any(|(logged, _)| logged == name)
    }
}

/// Caddy blanks these, unless it is told not to.
fn is_credential(name: &str) -> bool {
    ["authorization", "cookie", "proxy-authorization"].contains(&name)
}

/// One of [`Fields`], by the name that a format gives it.
#[derive(Clone, Copy, EnumString)]
#[strum(serialize_all = "snake_case")]
enum Field {
    Time,
    Who,
    Client,
    ClientAndPort,
    Request,
    Method,
    Target,
    Host,
    Status,
    #[strum(disabled)]
    Header(&'static str),
}

impl Field {
    fn named(name: &'static str) -> Option<Self> {
        name.strip_prefix("header:").map(Self::Header).or_else(|| name.parse().ok())
    }
}

impl<'a> Fields<'a> {
    fn set(&mut self, field: Field, value: Text<'a>) {
        match field {
            Field::Time => self.time = value,
            Field::Who => self.who = value,
            Field::Client => self.client = value,
            Field::ClientAndPort => self.client_and_port = value,
            Field::Request => self.request = value,
            Field::Method => self.method = value,
            Field::Target => self.target = value,
            Field::Host => self.host = value,
            Field::Status => self.status = value,
            Field::Header(name) => self.headers.logged.push((name.into(), value)),
        }
    }
}

/// Logs write `-` for no value.
fn value(text: &[u8]) -> &[u8] {
    if text == b"-" { b"" } else { text }
}

/// A [`TextFormat`], ready to use.
pub struct Layout {
    start: &'static str,
    /// Each field unless it is passed over, whether it is in quotes, and the text after it.
    fields: Vec<(Option<Field>, bool, &'static str)>,
    pub escape: &'static str,
}

impl Layout {
    /// Without `reads_headers` it passes over them, and stops after the last field that is left.
    pub fn new(format: &TextFormat, reads_headers: bool) -> Self {
        let mut pieces = format.layout.split('{');
        let start = pieces.next().unwrap_or_default();
        let mut quotes = start.matches('"').count();
        let fields = pieces.filter_map(|piece| piece.split_once('}')).map(|(name, after)| {
            let is_quoted = quotes % 2 == 1;
            quotes += after.matches('"').count();
            let field =
                Field::named(name).filter(|field| reads_headers || !matches!(field, Field::Header(_)));
            (field, is_quoted, after)
        });
        let mut fields = Vec::from_iter(fields);
        while fields.pop_if(|(field, ..)| field.is_none()).is_some() {}
        Self { start, fields, escape: format.escape }
    }

    /// The fields as far as the line fits the layout.
    pub fn cut<'a>(&self, line: &'a [u8]) -> Fields<'a> {
        let mut fields = Fields::default();
        let Some(mut rest) = line.strip_prefix(self.start.as_bytes()) else { return fields };
        for &(field, is_quoted, after) in &self.fields {
            let after = after.as_bytes();
            let end = if is_quoted {
                closing_quote(rest)
            } else {
                let mut starts = after.first().into_iter().flat_map(|&first| memchr_iter(first, rest));
                starts.find(|&at| rest[at..].starts_with(after)).or(Some(rest.len()))
            };
            let Some((text, next)) = end.map(|end| rest.split_at(end)) else { break };
            if let Some(field) = field {
                fields.set(field, value(text).into());
            }
            let Some(next) = next.strip_prefix(after) else { break };
            rest = next;
        }
        fields
    }
}

fn closing_quote(text: &[u8]) -> Option<usize> {
    let mut end = 0;
    loop {
        end += memchr2(b'"', b'\\', text.get(end..)?)?;
        if text[end] == b'"' {
            return Some(end);
        }
        end += 2;
    }
}

impl JsonFormat {
    pub fn cut<'a>(&self, object: &Value) -> Fields<'a> {
        let at = |key: &str| key.split('.').try_fold(object, |outer, name| outer.get(name));
        let mut fields = Fields::default();
        for (name, keys) in self.fields {
            let values = keys.split(' ').filter_map(at).filter_map(scalar);
            if let Some(text) = values.reduce(|first, next| if first.is_empty() { next } else { first })
                && let Some(field) = Field::named(name)
            {
                fields.set(field, text);
            }
        }
        for (key, text) in object.as_object().into_iter().flatten() {
            if let Some(name) = self.header_prefix.and_then(|prefix| key.strip_prefix(prefix)) {
                fields.headers.logged.extend(scalar(text).map(|text| (name.replace('_', "-").into(), text)));
            }
        }
        if let Some(Value::Object(headers)) = self.every_header.and_then(at) {
            fields.headers.complete = true;
            for (name, lines) in headers {
                let lines = lines.as_array().into_iter().flatten().filter(|line| *line != "REDACTED");
                fields
                    .headers
                    .logged
                    .extend(lines.filter_map(scalar).map(|text| (name.to_lowercase().into(), text)));
            }
        }
        fields
    }
}

fn scalar(json: &Value) -> Option<Text<'static>> {
    match json {
        Value::String(text) => Some(value(text.as_bytes()).to_vec().into()),
        Value::Number(number) => Some(number.to_string().into_bytes().into()),
        Value::Null => Some(Text::default()),
        _ => None,
    }
}
