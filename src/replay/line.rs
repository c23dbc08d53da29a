//! The request that one line of an access log stands for, in our own format or another server's.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use http::{Method, StatusCode};
use jiff::fmt::strtime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use memchr::{memchr, memchr_iter};

use super::fields::{Fields, Headers, Layout, Text};
use super::formats;
use super::used::LoggedUse;
use crate::clock::Micros;
use crate::config::Clients;
use crate::telemetry::access_log::Entry;

/// nginx's status for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

pub struct Request<'a> {
    pub time: Micros,
    pub address: IpAddr,
    pub method: Method,
    /// Empty when the log does not say.
    pub host: Cow<'a, str>,
    /// The path and any query.
    pub target: Cow<'a, str>,
    /// Our log's name for the route, where it masked a segment of the path.
    pub masked_on: Option<Cow<'a, str>>,
    pub status: u16,
    pub used: LoggedUse<'a>,
    pub rest: Rest<'a>,
}

pub enum Rest<'a> {
    Headers(Headers<'a>),
    /// Our log has no keys, but has the client's fingerprint by limit.
    Fingerprints(BTreeMap<Cow<'a, str>, &'a str>),
}

pub struct Parser<'c> {
    clients: &'c Clients,
    layouts: Vec<Layout>,
    last_time: LastTime,
}

impl<'c> Parser<'c> {
    pub fn new(clients: &'c Clients, reads_headers: bool) -> Self {
        Self {
            clients,
            layouts: formats::TEXT.iter().map(|format| Layout::new(format, reads_headers)).collect(),
            last_time: LastTime::default(),
        }
    }

    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Request<'a>> {
        let line = line.trim_ascii();
        if !line.starts_with(b"{") {
            let read =
                |layout: &Layout| request(layout.cut(line), layout.escape, self.clients, &mut self.last_time);
            return self.layouts.iter().find_map(read);
        }
        self.own(line).or_else(|| {
            // nginx leaves a client's stray bytes as they came, and without `escape=json` writes `\xHH`.
            let text = String::from_utf8_lossy(line);
            let object = serde_json::from_str(&text)
                .or_else(|_| serde_json::from_str(&text.replace(r"\x", "%")))
                .ok()?;
            formats::JSON
                .iter()
                .find_map(|format| request(format.cut(&object), r"\x", self.clients, &mut self.last_time))
        })
    }

    fn own<'a>(&mut self, line: &'a [u8]) -> Option<Request<'a>> {
        let entry: Entry<'a> = serde_json::from_str(str::from_utf8(line).ok()?).ok()?;
        Some(Request {
            time: self.last_time.read(entry.time.as_bytes())?,
            address: entry.ip.parse().ok()?,
            method: entry.method.parse().ok()?,
            host: entry.host,
            masked_on: entry.route.filter(|_| entry.path.split('/').any(|segment| segment == "*")),
            target: entry.path,
            status: entry.status,
            used: LoggedUse {
                by_limit: entry.used,
                bytes: entry.bytes_in.zip(entry.bytes_out).map(|(up, down)| up.saturating_add(down)),
            },
            rest: Rest::Fingerprints(entry.clients),
        })
    }
}

fn request<'a>(
    mut fields: Fields<'a>,
    escape: &str,
    clients: &Clients,
    last_time: &mut LastTime,
) -> Option<Request<'a>> {
    let address = if !fields.client_and_port.is_empty() {
        let (address, _port) = str::from_utf8(&fields.client_and_port).ok()?.rsplit_once(':')?;
        address.trim_matches(['[', ']']).parse().ok()?
    } else if fields.who.is_empty() {
        client(&fields.client, clients)?
    } else if let Some(address) = client(&fields.who, clients) {
        address
    } else {
        fields.host = part(&fields.who, |who| word(who).0);
        client(word(&fields.who).1, clients)?
    };
    // The request line has the query, which a field for the path may lack.
    if fields.request.contains(&b' ') {
        fields.method = part(&fields.request, |request| word(request).0);
        fields.target = part(&fields.request, |request| word(word(request).1).0);
    }
    if let Some(scheme) = ["http://", "https://", "ws://", "wss://"]
        .iter()
        .find(|scheme| fields.target.starts_with(scheme.as_bytes()))
    {
        let path_start = scheme.len() + memchr(b'/', &fields.target[scheme.len()..])?;
        fields.host = part(&fields.target, |url| &url[scheme.len()..path_start]);
        fields.target = part(&fields.target, |url| &url[path_start..]);
    }
    let target = utf8(fields.target).filter(|target| target.starts_with('/') || target == "*")?;
    Some(Request {
        time: last_time.read(&fields.time)?,
        address,
        method: Method::from_bytes(&fields.method).ok()?,
        host: utf8(fields.host)?,
        target: if target.contains(escape) { target.replace(escape, "%").into() } else { target },
        masked_on: None,
        status: match &*fields.status {
            b"0" | b"-1" => CLIENT_LEFT,
            status => StatusCode::from_bytes(status).ok()?.as_u16(),
        },
        used: LoggedUse::default(),
        rest: Rest::Headers(fields.headers),
    })
}

/// The address that `text` starts with. A server behind proxies often logs `X-Forwarded-For` there,
/// as `client, proxy`. The client is then the last entry that is not trusted, as in a live request,
/// or the first entry if the configuration does not say whom to trust.
fn client(text: &[u8], clients: &Clients) -> Option<IpAddr> {
    let end = memchr_iter(b' ', text).find(|&at| !text[..at].ends_with(b",")).unwrap_or(text.len());
    let mut hops = str::from_utf8(&text[..end]).ok()?.split(',').map(str::trim).filter_map(|hop| {
        hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    });
    let first = hops.next()?;
    if clients.trusted_proxies.is_empty() {
        return Some(first);
    }
    Some(hops.rfind(|hop: &IpAddr| !clients.trusts(hop.to_canonical())).unwrap_or(first))
}

/// The last time stamp and its value, as a busy log repeats it many times.
#[derive(Default)]
struct LastTime {
    stamp: Vec<u8>,
    time: Option<Micros>,
}

impl LastTime {
    fn read(&mut self, stamp: &[u8]) -> Option<Micros> {
        if self.stamp != stamp {
            // The limiter counts from the Unix epoch, in numbers that stay exact for another century.
            const LATEST: Micros = 1 << 52;
            // In the common format, a user's name that holds a bracket starts this field early.
            let time = timestamp(str::from_utf8(stamp.rsplit(|&byte| byte == b'[').next()?).ok()?);
            self.time = time.map(Timestamp::as_microsecond).filter(|time| (0..LATEST).contains(time));
            stamp.clone_into(&mut self.stamp);
        }
        self.time
    }
}

/// The common format's, HAProxy's (which names no zone), seconds since the Unix epoch, or RFC 3339.
fn timestamp(text: &str) -> Option<Timestamp> {
    if text.contains('/') {
        let zone = if text.contains(' ') { "%d/%b/%Y:%H:%M:%S%.f %z" } else { "%d/%b/%Y:%H:%M:%S%.f" };
        let time = strtime::parse(zone, text).ok()?;
        time.offset().unwrap_or(Offset::UTC).to_timestamp(time.to_datetime().ok()?).ok()
    } else if let Ok(seconds) = text.parse() {
        Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
    } else {
        text.parse().ok()
    }
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr(b' ', text).map_or((text, &[]), |space| (&text[..space], &text[space + 1..]))
}

/// A piece of `text`, which borrows from the line if `text` does.
fn part<'a>(text: &Text<'a>, pick: impl Fn(&[u8]) -> &[u8]) -> Text<'a> {
    match text {
        Cow::Borrowed(text) => pick(text).into(),
        Cow::Owned(text) => pick(text).to_vec().into(),
    }
}

fn utf8(text: Text<'_>) -> Option<Cow<'_, str>> {
    match text {
        Cow::Borrowed(text) => str::from_utf8(text).ok().map(Cow::from),
        Cow::Owned(text) => String::from_utf8(text).ok().map(Cow::from),
    }
}
