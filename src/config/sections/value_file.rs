//! A file with one key or value on each line.
//!
//! A key that is misread never matches, which takes a client off its plan with no sign of why. So
//! one column is read as editors and spreadsheets save it, and anything else is an error.

use std::borrow::Cow;
use std::path::Path;

use super::files::Files;
use crate::config::declare::*;
use crate::config::text::text_file;

const MAX_FILE_MIB: u64 = 1024;

/// Gives `add` each value of the file that `node` names.
pub fn read(node: &Node, files: &mut Files, add: impl FnMut(&str) -> Result<(), &'static str>) -> Result<()> {
    read_lines(&files.text(node, MAX_FILE_MIB)?, add).map_err(|why| node.error(why))
}

/// The same for a file that a command was given.
pub fn keys_in_file(path: &Path) -> Result<Vec<String>, String> {
    keys(&text_file(path, MAX_FILE_MIB).map_err(|error| error.to_string())?)
}

fn keys(text: &str) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    let add = |key: &str| {
        keys.push(key.into());
        Ok(())
    };
    read_lines(text, add).map(|()| keys)
}

fn read_lines(text: &str, mut add: impl FnMut(&str) -> Result<(), &'static str>) -> Result<(), String> {
    let mut has_values = false;
    for (number, line) in (1_u64..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let at_line = |why| format!("line {number} of the file: {why}");
        let key = value_on(line).map_err(at_line)?;
        if !key.is_empty() {
            add(&key).map_err(at_line)?;
            has_values = true;
        }
    }
    if has_values { Ok(()) } else { Err("the file holds no keys or values; add one".into()) }
}

/// Empty if the line is blank.
fn value_on(line: &str) -> Result<Cow<'_, str>, &'static str> {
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
    use super::keys;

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
