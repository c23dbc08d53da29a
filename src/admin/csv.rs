//! Clients as a file for a spreadsheet.
//!
//! A spreadsheet reads `00123` and `12e45` as numbers and runs `=...` as a formula, even in quotes. So every
//! key and fingerprint starts with an apostrophe, which makes it text.

use std::fmt::{self, Display, Formatter};

use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};

use super::listing::Page;
use super::reply::{self, Reply};
use super::status::ClientStatus;

/// Without the byte order mark, Excel does not read the file as UTF-8.
const HEADING: &str = "\u{feff}name,fingerprint,key,plan,assigned,plan_ends,limit,used,remaining,previous,reset,banned,ban_ends\r\n";

pub struct Csv<'a> {
    pub clients: &'a [ClientStatus],
    pub with_heading: bool,
}

impl Display for Csv<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.with_heading {
            f.write_str(HEADING)?;
        }
        self.clients.iter().try_for_each(|client| {
            let ClientStatus { fingerprint, assigned, limit, used, remaining, reset, banned, .. } = client;
            let name = quoted("", Some(&client.name));
            let (key, plan) = (quoted("'", client.key.as_ref()), quoted("", client.plan.as_ref()));
            let [plan_ends, ban_ends] =
                [&client.plan_ends, &client.ban_ends].map(|it| quoted("", it.as_ref()));
            let previous = client.previous.map(|total| total.to_string()).unwrap_or_default();
            write!(f, "{name},'{fingerprint},{key},{plan},{assigned},{plan_ends},")?;
            write!(f, "{limit},{used},{remaining},{previous},{reset},{banned},{ban_ends}\r\n")
        })
    }
}

fn quoted(start: &str, text: Option<&String>) -> impl Display {
    fmt::from_fn(move |f| text.map_or(Ok(()), |text| write!(f, "\"{start}{}\"", text.replace('"', "\"\""))))
}

pub(super) fn is_wanted(headers: &HeaderMap) -> bool {
    headers.get(ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/csv"))
}

/// The pages of a listing make one file when they are joined.
pub(super) fn reply(page: &Page) -> Reply {
    let csv = Csv { clients: &page.clients, with_heading: page.total.is_some() && page.offset == 0 };
    let mut reply = reply::new(StatusCode::OK, "text/csv; charset=utf-8", csv.to_string());
    if let Some(Ok(next)) = page.next.as_deref().map(str::parse) {
        reply.headers_mut().insert("next-cursor", next);
    }
    reply
}
