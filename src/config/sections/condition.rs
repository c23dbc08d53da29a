//! Conditions: `when` and `unless`, `allow` and `deny`.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use indexmap::IndexSet;
use ipnet::IpNet;
use serde_json::json;

use super::contradiction::{never_holds, never_passes};
use super::files::Files;
use super::mentions::Mentions;
use super::network::parse_network;
use super::pattern::{regex, segments};
use super::value_file;
use super::vocabulary::parse_attribute;
use crate::config::declare::*;
use crate::config::error::quoted;
use crate::config::model::{Attribute, Condition, Expected, Guard, Networks, Segment, Test, ValueSet};
use crate::pattern::Case;

const NOT_A_NETWORK: &str = "not an address or a network; write it like 203.0.113.7 or 10.0.0.0/8";

section!(GuardFields {
    when: Node = condition(), "Applies only if this condition holds.";
    unless: Node = condition(), "Does not apply if this condition holds.";
});

section!(AccessFields {
    allow: Node = condition(), "A request gets 403 unless this condition holds.";
    deny: Node = condition(), "A request gets 403 if this condition holds.";
});

section!(OperatorFields {
    matches: Node = text(), "A regular expression, which ignores case.";
    file: Node = text(), "A file with one value on each line.";
    present: bool = flag(), "Whether the request has the attribute at all.";
    all: Vec<Node> = Type::new(|| json!({}), |node| Ok(node.clone())).one_or_more(), "Values of any form, which must all hold.";
});

/// The type of a condition, which is left for [`read`].
pub fn condition() -> Type<Node> {
    let value = || Type::new(|| json!({"type": ["string", "number", "boolean"]}), |_| Ok(()));
    either(value().list(), OperatorFields::mapping()).by_name().list().unread()
}

impl GuardFields {
    pub fn read(&self, mentions: &mut Mentions) -> Result<Guard> {
        guard(&self.when, &self.unless, mentions)
    }
}

impl AccessFields {
    pub fn read(&self, mentions: &mut Mentions) -> Result<Guard> {
        guard(&self.allow, &self.deny, mentions)
    }
}

fn guard(when: &Field<Node>, unless: &Field<Node>, mentions: &mut Mentions) -> Result<Guard> {
    let guard = Guard {
        when: when.read(|node| read(&node, mentions))?,
        unless: unless.read(|node| read(&node, mentions))?,
    };
    if never_passes(&guard) {
        return Err(unless.error("holds for every request that could pass, so none ever would; narrow it"));
    }
    Ok(guard)
}

pub fn read(node: &Node, mentions: &mut Mentions) -> Result<Condition> {
    let mut alternatives = Vec::new();
    for mapping in text().one_or_more().read(node)? {
        if !mapping.is_map() || mapping.entries()?.is_empty() {
            return Err(mapping.error("expected a condition such as {method: POST}, or a list of them"));
        }
        let mut tests = Vec::new();
        for entry in mapping.entries()? {
            add_tests(&attribute(entry)?, entry, &mut tests, mentions)?;
        }
        if let Some(attribute) = never_holds(&tests) {
            return Err(mapping.error(format!("can never hold, because of what it asks of {attribute}")));
        }
        alternatives.push(tests);
    }
    Ok(Condition { alternatives })
}

fn attribute(entry: &Node) -> Result<Attribute> {
    let written = entry.key().trim();
    let attribute = parse_attribute(written).map_err(|why| {
        // With no space after a colon, a value that may be secret is part of the key.
        let kind = written.split(':').next().unwrap_or_default();
        entry.error(format!("{} {why}", quoted(kind)))
    })?;
    if attribute == Attribute::Global {
        return Err(entry.error("is the same for every request, so it cannot be tested"));
    }
    Ok(attribute)
}

fn add_tests(
    attribute: &Attribute,
    entry: &Node,
    tests: &mut Vec<Test>,
    mentions: &mut Mentions,
) -> Result<()> {
    let expected = match entry.is_map() {
        true => {
            let fields = OperatorFields::mapping().read(entry)?;
            exactly_one(&[&fields.matches, &fields.file, &fields.present, &fields.all])?;
            if fields.all.written.is_some() {
                return fields
                    .all
                    .get()?
                    .iter()
                    .try_for_each(|item| add_tests(attribute, item, tests, mentions));
            }
            operator(attribute, &fields, &mut mentions.files)?
        }
        false => {
            let items = text().one_or_more().read(entry)?;
            let mut expected = Listed::default();
            for item in &items {
                let text = item.text()?.trim();
                expected.add(attribute, text).map_err(|why| item.error(why))?;
                if !matches!(attribute, Attribute::Path | Attribute::Route) {
                    mentions.vocabulary.note_text(text, item);
                }
            }
            expected.finish(attribute)
        }
    };
    let test = Test { attribute: attribute.clone(), expected };
    mentions.vocabulary.note_test(&test, entry);
    tests.push(test);
    Ok(())
}

fn operator(attribute: &Attribute, fields: &OperatorFields, files: &mut Files) -> Result<Expected> {
    if let Some(pattern) = &fields.matches.written {
        if attribute.is_address() {
            return Err(pattern.error("cannot be used on an address; list networks, like 10.0.0.0/8"));
        }
        return regex(pattern, Case::Ignored).map(Expected::Matches);
    }
    if let Some(file) = &fields.file.written {
        let mut expected = Listed::default();
        value_file::read(file, files, |text| expected.add(attribute, text))?;
        return Ok(expected.finish(attribute));
    }
    fields.present.get().map(Expected::Present)
}

/// The values of a list or a file, each in the form in which a request's is compared.
#[derive(Default)]
struct Listed {
    texts: foldhash::HashSet<Box<[u8]>>,
    networks: Vec<IpNet>,
    prefixes: Vec<Vec<Segment>>,
}

impl Listed {
    fn add(&mut self, attribute: &Attribute, text: &str) -> Result<(), &'static str> {
        match attribute {
            _ if text.is_empty() => return Err("an empty value counts as absent; write {present: false}"),
            _ if attribute.is_address() => self.networks.push(parse_network(text).ok_or(NOT_A_NETWORK)?),
            Attribute::Path => self.prefixes.push(segments(text)?),
            _ => _ = self.texts.insert(attribute.normal_form(text).into()),
        }
        Ok(())
    }

    fn finish(self, attribute: &Attribute) -> Expected {
        match attribute {
            _ if attribute.is_address() => Expected::InNetworks(Arc::new(Networks::new(&self.networks))),
            Attribute::Path => Expected::Under(self.prefixes),
            _ => Expected::OneOf(Arc::new(ValueSet(self.texts))),
        }
    }
}

/// The attributes in `tests` that any client could send as it likes, in words.
pub fn forgeable<'a>(tests: impl Iterator<Item = &'a Test>) -> Option<String> {
    let nouns = tests.filter(|test| test.attribute.is_forgeable()).map(|test| test.attribute.noun());
    let nouns: IndexSet<_> = nouns.collect();
    (!nouns.is_empty())
        .then(|| format!("the {}, which any client could send", Vec::from_iter(nouns).join(" and the ")))
}

pub fn describe_access(f: &mut Formatter<'_>, indent: &str, access: &Guard) -> fmt::Result {
    if let Some(deny) = &access.unless {
        writeln!(f, "{indent}A request gets 403 if {deny}.")?;
    }
    if let Some(allow) = &access.when {
        writeln!(f, "{indent}A request gets 403 unless {allow}.")?;
        if let Some(forgeable) = forgeable(allow.tests()) {
            writeln!(f, "{indent}That rests on {forgeable}.")?;
        }
    }
    Ok(())
}
