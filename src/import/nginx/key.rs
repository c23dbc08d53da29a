//! A zone's key: from nginx's variables to the parts of a limit's `key`.

use super::condition::PATH;
use super::directive::Directive;
use super::request::Request;
use super::text::{Piece, is_optional};
use super::variables::expand;

pub struct Key {
    /// Empty when the key is a constant.
    pub parts: Vec<String>,
    /// Its fixed text. Requests for which that differs, such as those of two servers, count apart.
    pub fixed: String,
    /// nginx does not count a request whose key is empty.
    pub can_be_empty: bool,
}

impl Key {
    /// `None` if it is empty for this request.
    pub fn of(zone: &Directive, request: &mut Request) -> Result<Option<Self>, String> {
        let (notes, text) = (request.site.notes, expand(zone.arg(0), request)?);
        let (mut parts, mut fixed) = (Vec::new(), String::new());
        for piece in text.pieces() {
            let part = match piece {
                Piece::Fixed(text) => {
                    fixed += text;
                    continue;
                }
                Piece::Attribute(name) => part(name, zone, request)?,
                Piece::Group(..) => return Err("a key cannot hold a group".into()),
            };
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        let all_optional = !parts.is_empty() && parts.iter().all(|part| is_optional(part));
        // With several parts, a client could leave one out and skip a limit that nginx applied.
        let can_be_empty = all_optional && fixed.is_empty() && parts.len() == 1;
        if all_optional && !can_be_empty {
            notes.add(zone, "requests that lack a part of the key are counted by address in its place");
        }
        Ok((!text.pieces().is_empty()).then_some(Self { parts, fixed, can_be_empty }))
    }
}

/// A key takes the form of an attribute that sees through respelling.
fn part(attribute: &str, zone: &Directive, request: &Request) -> Result<String, String> {
    let site = request.site;
    let names_client = |header: &str| {
        let header = header.replace('_', "-");
        ["x-forwarded-for", "x-real-ip", "forwarded"].contains(&&*header)
            || site.listeners.client_ip_header == Some(header)
    };
    Ok(match attribute {
        "header:host" => "host",
        PATH => "path",
        "target" => {
            site.notes.add(zone, "`key: path` leaves out the query, which $request_uri includes");
            "path"
        }
        "request_id" => return Err("its key is new for each request".into()),
        // Such a header is dropped unless a trusted proxy sent it, so a key on it would count nobody.
        _ if attribute.strip_prefix("header:").is_some_and(names_client) => {
            site.notes.add(zone, "it now counts by `ip`; behind a balancer, list that in `trusted_proxies`, or all its clients share one budget");
            "ip"
        }
        _ => request.can_read(attribute).map(|()| attribute)?,
    }
    .into())
}
