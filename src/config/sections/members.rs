//! Who is in a plan or exempt. Keys are hashed as they are read, and never appear in a message.

use std::sync::Arc;

use ipnet::IpNet;

use super::mentions::Mentions;
use super::network::{network, parse_network};
use super::prose::counted;
use super::value_file;
use crate::config::declare::*;
use crate::config::model::{Attribute, Members};
use crate::fingerprint::Fingerprint;

const NOT_AN_ADDRESS: &str =
    "not an address, though the limit's key starts with `ip` or `subnet`; set the limit's `key`";

section!(MemberFields {
    ips: Vec<IpNet> = text().read_by(network).list(), "Members, by address or network.";
    keys: Vec<Node> = text().list(), "Members, by the first part of their key.";
    keys_file: Node = text(), "A file of such keys, one on each line.";
});

impl MemberFields {
    pub fn is_empty(&self) -> bool {
        Self::names().iter().all(|key| self.node.get(key).is_none())
    }
}

pub fn read(fields: &MemberFields, first_part: &Attribute, mentions: &mut Mentions) -> Result<Members> {
    if fields.is_empty() {
        return Err(fields.node.error("names no clients; add `keys`, `keys_file` or `ips`"));
    }
    if *first_part == Attribute::Global {
        forbid(
            &[&fields.keys, &fields.keys_file],
            "with `key: global`, where clients have no key; use `ips`",
        )?;
    }
    let mut ips = fields.ips.get()?;
    let mut keys = Vec::new();
    // Each key takes the form in which a request's key is compared.
    let mut add = |key: &str| {
        match first_part {
            _ if key.is_empty() => return Err("a key cannot be empty"),
            part if part.is_address() => ips.push(parse_network(key).ok_or(NOT_AN_ADDRESS)?),
            part => keys.push(Fingerprint::of(part.normal_form(key))),
        }
        Ok(())
    };
    for node in fields.keys.get()? {
        add(node.text()?.trim()).map_err(|why| node.error(why))?;
        mentions.vocabulary.note_text(node.text()?, &node);
    }
    fields.keys_file.read(|node| value_file::read(&node, &mut mentions.files, add))?;
    Ok(Members { ips, keys: Arc::new(keys.into_iter().collect()) })
}

pub fn describe(members: &Members) -> String {
    match (counted(members.keys.len(), "key"), counted(members.ips.len(), "address range")) {
        _ if members.ips.is_empty() && members.keys.is_empty() => {
            "assigned with `tidegate client plan`".into()
        }
        (keys, _) if members.ips.is_empty() => keys,
        (_, ranges) if members.keys.is_empty() => ranges,
        (keys, ranges) => format!("{keys} and {ranges}"),
    }
}

/// What membership rests on, in words, if a client could send it as it likes.
pub fn forgeable(members: &Members, first_part: &Attribute) -> Option<String> {
    let is_forgeable = !members.keys.is_empty() && first_part.is_forgeable();
    is_forgeable
        .then(|| format!("the {}, which any client could send if it knew a listed key", first_part.noun()))
}
