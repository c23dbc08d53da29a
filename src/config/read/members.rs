//! Who is in a plan or exempt. Keys are hashed as they are read, and never appear in a message.

use std::sync::Arc;

use super::files::Files;
use super::network::{network, parse_network};
use crate::config::error::Result;
use crate::config::yaml::{Fields, Node};
use crate::config::{KeyPart, Members};
use crate::fingerprint::Fingerprint;

const MAX_KEYS_FILE_MIB: u64 = 1024;
const NOT_AN_ADDRESS: &str = "not an address, though the limit's key starts with `ip`; set the limit's `key`";

pub fn read(fields: Fields<'_>, first_part: &KeyPart, files: &mut Files) -> Result<Members> {
    if ["keys", "keys_file", "ips"].iter().all(|key| fields.get(key).is_none()) {
        return Err(fields.node.error("names no clients; add `keys`, `keys_file` or `ips`"));
    }
    if *first_part == KeyPart::Global {
        fields.forbid(&["keys", "keys_file"], "with `key: global`, where clients have no key; use `ips`")?;
    }
    let mut ips = fields.list("ips", network)?;
    let mut keys = Vec::new();
    // Each key takes the form in which a request's key is compared.
    let mut add = |key: &str| {
        match first_part {
            _ if key.is_empty() => return Err("a key cannot be empty"),
            KeyPart::Ip => ips.push(parse_network(key).ok_or(NOT_AN_ADDRESS)?),
            part => keys.push(Fingerprint::of(part.normal_form(key))),
        }
        Ok(())
    };
    fields.list("keys", |node: &Node| add(node.text()?.trim()).map_err(|why| node.error(why)))?;
    if let Some(node) = fields.get("keys_file") {
        let text = files.text(node, MAX_KEYS_FILE_MIB)?;
        for (number, key) in (1_u64..).zip(text.lines().map(str::trim)).filter(|(_, key)| !key.is_empty()) {
            add(key).map_err(|why| node.error(format!("line {number} of the file: {why}")))?;
        }
    }
    Ok(Members { ips, keys: Arc::new(keys.into_iter().collect()) })
}
