//! The line and nesting of every node, from `saphyr_parser`, which no other file uses.
//!
//! A few lines of aliases can stand for billions of nodes, so size is judged here, before any is built.

use foldhash::HashMap;
use saphyr_parser::{Event, Parser, ScanError};

use crate::config::error::{ConfigError, Result};

// These three bound the file as it would be with every alias written out.
const MAX_DEPTH: usize = 32;
const MAX_NODES: usize = 2_000_000;
const MAX_TEXT_MIB: usize = 64;

const NO_ANCHOR: usize = 0;

pub struct Token {
    pub line: usize,
    pub kind: Kind,
}

pub enum Kind {
    /// `None` until its text is read, and for a null.
    Scalar(Option<String>),
    List,
    Map,
    /// Closes the innermost list or mapping.
    End,
    /// The position of its anchor's token.
    Alias(usize),
}

/// The tokens of `text` in reading order. They are one whole node.
pub fn of(text: &str) -> Result<Vec<Token>> {
    let mut outline = Outline::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(&error, text))?;
        let line = span.start.line();
        outline.read(event, line).map_err(|why| ConfigError::new(Some(line), why))?;
    }
    if outline.tokens.is_empty() {
        return Err(ConfigError::new(Some(1), "the file is empty; it needs at least `routes`"));
    }
    Ok(outline.tokens)
}

/// Where a node starts, and its size with every alias written out.
#[derive(Clone, Copy, Default)]
struct Extent {
    start: usize,
    nodes: usize,
    text_bytes: usize,
    depth: usize,
}

#[derive(Default)]
struct Outline {
    tokens: Vec<Token>,
    /// Each list or mapping that has not ended, with its anchor.
    open: Vec<(usize, Extent)>,
    anchors: HashMap<usize, Extent>,
}

impl Outline {
    fn read(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        let leaf = Extent { start: self.tokens.len(), nodes: 1, ..Extent::default() };
        if let Event::Scalar(.., Some(tag))
        | Event::SequenceStart(_, Some(tag))
        | Event::MappingStart(_, Some(tag)) = &event
            && !tag.is_yaml_core_schema()
        {
            return Err("YAML tags are not read; put quotes around a value that starts with `!`".into());
        }
        let (kind, (anchor, extent)) = match event {
            Event::Scalar(text, _, anchor, _) => {
                (Kind::Scalar(None), (anchor, Extent { text_bytes: text.len(), ..leaf }))
            }
            Event::SequenceStart(anchor, _) => (Kind::List, (anchor, Extent { depth: 1, ..leaf })),
            Event::MappingStart(anchor, _) => (Kind::Map, (anchor, Extent { depth: 1, ..leaf })),
            Event::SequenceEnd | Event::MappingEnd => (Kind::End, self.open.pop().unwrap_or_default()),
            Event::Alias(anchor) => {
                let extent = *self.anchors.get(&anchor).ok_or("this alias is inside its own anchor")?;
                (Kind::Alias(extent.start), (anchor, extent))
            }
            Event::DocumentStart(_) if !self.tokens.is_empty() => {
                return Err("a second YAML document starts here; remove the `---`".into());
            }
            _ => return Ok(()),
        };
        if self.open.len() + extent.depth > MAX_DEPTH {
            return Err(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        let opens = matches!(kind, Kind::List | Kind::Map);
        self.tokens.push(Token { line, kind });
        if opens {
            self.open.push((anchor, extent));
            return Ok(());
        }
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, extent);
        }
        let Some((_, parent)) = self.open.last_mut() else { return Ok(()) };
        parent.nodes += extent.nodes;
        parent.text_bytes += extent.text_bytes;
        parent.depth = parent.depth.max(extent.depth + 1);
        if parent.nodes > MAX_NODES || parent.text_bytes > MAX_TEXT_MIB << 20 {
            return Err(format!(
                "too large: with its aliases written out, the file passes {MAX_NODES} values or {MAX_TEXT_MIB} MiB"
            ));
        }
        Ok(())
    }
}

/// The line itself is never shown, as it may hold a secret.
fn syntax_error(error: &ScanError, text: &str) -> ConfigError {
    let at = error.marker();
    let line = text.lines().nth(at.line().saturating_sub(1)).unwrap_or_default();
    let fix = if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if text.contains('\u{a0}') {
        "the file has a non-breaking space; replace it with a plain one"
    } else if line.contains("${") {
        "inside [ ] or { }, put quotes around \"${VAR}\""
    } else if ["*.", " *", "[*", "]:"].iter().any(|mark| line.contains(mark)) {
        "put quotes around a value that starts with `*` or `[`"
    } else {
        "check the indentation, quotes and brackets here and just above"
    };
    ConfigError::new(
        Some(at.line()),
        format!("not valid YAML at column {}: {}; {fix}", at.col() + 1, error.info()),
    )
}
