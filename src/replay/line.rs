//! One line of an access log: the common and combined formats of nginx and Apache, or our own JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use http::Method;
use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memchr2, memrchr};

use crate::clock::Micros;
use crate::config::Clients;
use crate::telemetry::access_log::Entry;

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
    pub rest: Rest<'a>,
}

pub enum Rest<'a> {
    /// What follows the status, where the combined format has its quoted headers.
    Text(&'a [u8]),
    /// Our log has no keys, but has the client's fingerprint by limit.
    Fingerprints(BTreeMap<Cow<'a, str>, &'a str>),
}

pub struct Parser<'c> {
    clients: &'c Clients,
    /// The last time stamp and its value, as a busy log repeats it many times.
    stamp: Vec<u8>,
    time: Option<Micros>,
}

impl<'c> Parser<'c> {
    pub fn new(clients: &'c Clients) -> Self {
        Self { clients, stamp: Vec::new(), time: None }
    }

    pub fn parse<'a>(&mut self, line: &'a [u8]) -> Option<Request<'a>> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.starts_with(b"{") { self.json(line) } else { self.common(line) }
    }

    fn json<'a>(&mut self, line: &'a [u8]) -> Option<Request<'a>> {
        let entry: Entry<'a> = serde_json::from_str(str::from_utf8(line).ok()?).ok()?;
        Some(Request {
            time: self.time(entry.time.as_bytes())?,
            address: entry.ip.parse().ok()?,
            method: entry.method.parse().ok()?,
            host: entry.host,
            masked_on: entry.route.filter(|_| entry.path.split('/').any(|segment| segment == "*")),
            target: entry.path,
            status: entry.status,
            rest: Rest::Fingerprints(entry.clients),
        })
    }

    /// `[host] address ident user [time] "METHOD target version" status bytes ...`
    fn common<'a>(&mut self, line: &'a [u8]) -> Option<Request<'a>> {
        // A user's name may hold spaces and brackets, but its quotes are escaped.
        let stamp_end = memchr_iter(b']', line).find(|&at| line[at..].starts_with(b"] \""))?;
        let (before, after) = line.split_at(stamp_end);
        let (who, stamp) = before.split_at(memrchr(b'[', before)? + 1);
        let time = self.time(stamp)?;
        let (request, after) = quoted(after)?;

        let (host, address) = match (self.client(who), word(who)) {
            (Some(address), _) => ("", address),
            (None, (host, who)) => (str::from_utf8(host).ok()?, self.client(who)?),
        };
        let (method, request) = word(request);
        let target = word(request).0;
        let (host, target) = match target.strip_prefix(b"http://").or(target.strip_prefix(b"https://")) {
            Some(absolute) => {
                let (host, path) = absolute.split_at(memchr(b'/', absolute)?);
                (str::from_utf8(host).ok()?, path)
            }
            None if target.starts_with(b"/") || target == b"*" => (host, target),
            None => return None,
        };
        let (status, rest) = word(after.trim_ascii_start());
        Some(Request {
            time,
            address,
            method: Method::from_bytes(method).ok()?,
            host: host.into(),
            target: unescaped(str::from_utf8(target).ok()?),
            masked_on: None,
            status: http::StatusCode::from_bytes(status).ok()?.as_u16(),
            rest: Rest::Text(rest),
        })
    }

    /// The address that `text` starts with. A server behind proxies often logs `X-Forwarded-For` there,
    /// as `client, proxy`. The client is then the last entry that is not trusted, as in a live request,
    /// or the first entry if the configuration does not say whom to trust.
    fn client(&self, text: &[u8]) -> Option<IpAddr> {
        let first = word(text).0;
        if !first.contains(&b',') {
            return str::from_utf8(first).ok()?.parse().ok();
        }
        let end = memchr_iter(b' ', text).find(|&at| !text[..at].ends_with(b","))?;
        let mut hops = str::from_utf8(&text[..end]).ok()?.split(',').map(str::trim).filter_map(|hop| {
            hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
        });
        let first = hops.next()?;
        if self.clients.trusted_proxies.is_empty() {
            return Some(first);
        }
        Some(hops.rfind(|hop: &IpAddr| !self.clients.trusts(hop.to_canonical())).unwrap_or(first))
    }

    fn time(&mut self, stamp: &[u8]) -> Option<Micros> {
        if self.stamp != stamp {
            let text = str::from_utf8(stamp).ok()?;
            let time = if text.contains('/') {
                Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text)
            } else {
                text.parse()
            };
            // The limiter counts from the Unix epoch, in numbers that stay exact for another century.
            const LATEST: Micros = 1 << 52;
            self.time = time.ok().map(Timestamp::as_microsecond).filter(|time| (0..LATEST).contains(time));
            stamp.clone_into(&mut self.stamp);
        }
        self.time
    }
}

fn word(text: &[u8]) -> (&[u8], &[u8]) {
    memchr(b' ', text).map_or((text, &[]), |space| (&text[..space], &text[space + 1..]))
}

/// The inside of the first quoted field, and what follows it.
pub fn quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let inside = &text[memchr(b'"', text)? + 1..];
    let mut end = 0;
    loop {
        end += memchr2(b'"', b'\\', inside.get(end..)?)?;
        if inside[end] == b'"' {
            return Some((&inside[..end], &inside[end + 1..]));
        }
        end += 2;
    }
}

/// Logs write an odd byte as `\xHH`, which in a path means what `%HH` does.
fn unescaped(target: &str) -> Cow<'_, str> {
    if target.contains('\\') { target.replace("\\x", "%").into() } else { target.into() }
}
