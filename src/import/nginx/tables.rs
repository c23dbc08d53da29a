//! `map` and `geo`: which row a request gets. Rows with one value are asked about together.

use std::cmp::Reverse;
use std::net::IpAddr;

use ipnet::IpNet;

use super::directive::Directive;
use super::pattern::{Pattern, escape};
use super::request::Request;
use super::text::Text;

/// The value as it is written, which may hold variables.
pub fn map<'a>(table: &'a Directive, source: &Text, request: &mut Request) -> Result<&'a str, String> {
    let (regexes, mut words): (Vec<_>, Vec<_>) = rows(table)?.partition(|row| row.name.starts_with('~'));
    let has_hostnames = table.block.iter().any(|row| row.name == "hostnames" && row.args.is_empty());
    if has_hostnames && words.iter().any(|row| row.name.contains('*') || row.name.starts_with('.')) {
        return Err("wildcard names in a map are not translated".into());
    }
    words.sort_by_key(|row| row.arg(0));
    for same in words.chunk_by(|a, b| a.args == b.args) {
        let keys = same.iter().map(|row| row.name.strip_prefix('\\').unwrap_or(&row.name));
        let is_found = if source.as_attribute() == Some("ip") {
            let addresses: Vec<_> =
                keys.filter_map(|key| key.parse::<IpAddr>().ok().map(IpNet::from)).collect();
            !addresses.is_empty() && request.is_from(addresses)
        } else if keys.clone().all(str::is_empty) {
            request.is_empty(source)?
        } else {
            // nginx ignores the letter case of a plain key.
            let any = format!(r"^(?:{})\z", Vec::from_iter(keys.map(escape)).join("|"));
            request.fits(source, &Pattern::pcre(&any, true)?)?
        };
        if is_found {
            return Ok(same[0].arg(0));
        }
    }
    let ignores_case = |row: &Directive| row.name.starts_with("~*");
    let can_join = |a: &&Directive, b: &&Directive| {
        a.args == b.args && !a.arg(0).contains('$') && ignores_case(a) == ignores_case(b)
    };
    for same in regexes.chunk_by(can_join) {
        let sources =
            same.iter().map(|row| format!("(?:{})", &row.name[1 + usize::from(ignores_case(row))..]));
        let pattern = Pattern::pcre(&Vec::from_iter(sources).join("|"), ignores_case(same[0]))?;
        // nginx tries no expression on empty text.
        if !(pattern.matches("") && request.is_empty(source)?) && request.matches(source, &pattern)? {
            return Ok(same[0].arg(0));
        }
    }
    Ok(default(table))
}

/// The most specific network wins.
pub fn geo<'a>(table: &'a Directive, request: &mut Request) -> Result<&'a str, String> {
    if table.args.len() > 1 && table.arg(0) != "$remote_addr" {
        return Err("a route can test only the client's address".into());
    }
    let mut networks =
        rows(table)?.map(|row| Ok((network(&row.name)?, row.arg(0)))).collect::<Result<Vec<_>, String>>()?;
    // Of two rows for one network, the later wins.
    networks.reverse();
    networks.sort_by_key(|(network, _)| Reverse(network.prefix_len()));
    for same in networks.chunk_by(|a, b| a.1 == b.1) {
        if request.is_from(same.iter().map(|(network, _)| *network).collect()) {
            return Ok(same[0].1);
        }
    }
    Ok(default(table))
}

pub fn network(written: &str) -> Result<IpNet, String> {
    let network = written.parse().or_else(|_| written.parse::<IpAddr>().map(IpNet::from));
    network.map(|network| network.trunc()).map_err(|_| "only addresses and networks are translated".into())
}

fn rows(table: &Directive) -> Result<impl Iterator<Item = &Directive>, String> {
    if table.block.iter().any(|row| row.name == "include" || row.name == "ranges") {
        return Err("its table has ranges, or a file that cannot be read".into());
    }
    Ok(table.block.iter().filter(|row| !row.args.is_empty() && row.name != "default"))
}

fn default(table: &Directive) -> &str {
    table.block.iter().rfind(|row| row.name == "default").map_or("", |row| row.arg(0))
}
