//! Who is in a plan or exempt. Keys are hashed as they are read, and never appear in a message.

use std::borrow::Cow;
use std::sync::Arc;

use ipnet::IpNet;

use super::files::Files;
use super::network::{network, parse_network};
use super::prose::counted;
use crate::config::declare::*;
use crate::config::model::{Attribute, Members};
use crate::fingerprint::Fingerprint;

const MAX_KEYS_FILE_MIB: u64 = 1024;
const NOT_AN_ADDRESS: &str = "not an address, though the limit's key starts with `ip`; set the limit's `key`";

section!(MemberFields {
    ips: Vec<IpNet> = text().read_by(network).list(), "Members, by address or network.";
    keys: Vec<Node> = text().list(), "Members, by the first part of their key.";
    keys_file: Node = text(), "A file of such keys, one on each line.";
});

pub fn read(fields: &MemberFields, first_part: &Attribute, files: &mut Files) -> Result<Members> {
    if MemberFields::names().iter().all(|key| fields.node.get(key).is_none()) {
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
            Attribute::Ip => ips.push(parse_network(key).ok_or(NOT_AN_ADDRESS)?),
            part => keys.push(Fingerprint::of(part.normal_form(key))),
        }
        Ok(())
    };
    fields.keys.get()?.iter().try_for_each(|node| add(node.text()?.trim()).map_err(|why| node.error(why)))?;
    if let Some(node) = &fields.keys_file.written {
        let text = files.text(node, MAX_KEYS_FILE_MIB)?;
        read_keys_file(&text, add).map_err(|why| node.error(why))?;
    }
    Ok(Members { ips, keys: Arc::new(keys.into_iter().collect()) })
}

pub fn describe(members: &Members) -> String {
    match (counted(members.keys.len(), "key"), counted(members.ips.len(), "address range")) {
        (keys, _) if members.ips.is_empty() => keys,
        (_, ranges) if members.keys.is_empty() => ranges,
        (keys, ranges) => format!("{keys} and {ranges}"),
    }
}

/// A key that is misread never matches, which takes a client off its plan with no sign of why. So
/// one column is read as editors and spreadsheets save it, and anything else is an error.
fn read_keys_file(text: &str, mut add: impl FnMut(&str) -> Result<(), &'static str>) -> Result<(), String> {
    let mut has_keys = false;
    for (number, line) in (1_u64..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let at_line = |why| format!("line {number} of the file: {why}");
        let key = key_on(line).map_err(at_line)?;
        if !key.is_empty() {
            add(&key).map_err(at_line)?;
            has_keys = true;
        }
    }
    if has_keys { Ok(()) } else { Err("the file holds no keys; add one, or remove `keys_file`".into()) }
}

/// Empty if the line is blank.
fn key_on(line: &str) -> Result<Cow<'_, str>, &'static str> {
    const SEPARATORS: [char; 3] = [',', ';', '\t'];
    const SEVERAL_COLUMNS: &str = "has several columns or a comment; keep only the key, \
                                   in double quotes if it holds a comma, a semicolon, a tab or ` #`";
    // Files that were joined keep their byte order marks, and web pages add zero-width spaces.
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}');
    let cell = line.trim_matches(|c| is_padding(c) || SEPARATORS.contains(&c));
    if cell.contains(|c: char| c.is_control() && c != '\t') {
        return Err("has a control character; save the file as UTF-8 text");
    }
    let (quote, doubled) = match cell.chars().next() {
        Some('"') => ("\"", "\"\""),
        Some('\'') => ("'", "''"),
        Some('“' | '‘' | '„') => return Err("has typographic quotes; remove them"),
        _ if cell.contains(SEPARATORS) || cell.contains(" #") => return Err(SEVERAL_COLUMNS),
        _ => return Ok(cell.into()),
    };
    match cell[1..].strip_suffix(quote) {
        Some(key) if !key.replace(doubled, "").contains(quote) => {
            Ok(key.trim_matches(is_padding).replace(doubled, quote).into())
        }
        _ if cell[1..].contains(quote) => Err(SEVERAL_COLUMNS),
        _ => Err("has a quote that is never closed"),
    }
}

#[cfg(test)]
mod tests {
    use super::read_keys_file;

    fn keys(text: &str) -> Result<Vec<String>, String> {
        let mut keys = Vec::new();
        let add = |key: &str| {
            keys.push(key.into());
            Ok(())
        };
        read_keys_file(text, add).map(|()| keys)
    }

    #[test]
    fn one_column_is_read_however_it_was_saved() {
        for text in
            ["a\rb\r", "\"a\"\r\n\"\"\r\n\" b\"", "'a',\n'b'", "a;;\n;;\n\tb,", "a\u{200b}\n\u{feff}b"]
        {
            assert_eq!(keys(text).unwrap(), ["a", "b"], "{text:?}");
        }
        assert_eq!(keys("\"a, \"\"b\"\"; c\"\nd\"#e").unwrap(), ["a, \"b\"; c", "d\"#e"]);
    }

    #[test]
    fn anything_else_is_an_error_that_does_not_show_the_key() {
        for (text, cause) in [
            ("", "holds no keys"),
            (" \r\n,\n", "holds no keys"),
            ("a\rSECRET,Acme", "line 2 of the file: has several columns"),
            ("a\r\n\"SECRET\";\"Acme\"", "line 2 of the file: has several columns"),
            ("\"SECRET\",Acme", "several columns"),
            ("SECRET\tAcme", "several columns"),
            ("SECRET # Acme", "a comment"),
            ("\"SECRET", "never closed"),
            ("“SECRET”", "typographic quotes"),
            ("SECRET\0", "save the file as UTF-8"),
        ] {
            let message = keys(text).unwrap_err();
            assert!(message.contains(cause) && !message.contains("SECRET"), "{text:?}: {message}");
        }
    }
}
