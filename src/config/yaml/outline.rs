//! The line and shape of every node, which `serde_yaml` does not tell.
//!
//! A few lines of aliases can stand for billions of nodes, so size is judged here, before any is built.

use std::collections::HashMap;
use std::ops::Range;

use saphyr_parser::{Event, Parser, ScanError};

use crate::config::error::{Mistake, Result};

const MAX_DEPTH: usize = 32;
/// Both with every alias written out.
const MAX_NODES: usize = 2_000_000;
const MAX_TEXT_MIB: usize = 64;

#[derive(Clone, Copy)]
pub struct Mark {
    pub line: usize,
    pub shape: Shape,
    text_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Scalar,
    List,
    Map,
}

/// Every key and value of `text` in reading order, with aliases written out.
pub fn of(text: &str) -> Result<Vec<Mark>> {
    let mut outline = Outline::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| syntax_error(&error, text))?;
        let line = span.start.line();
        outline.read(event, line).map_err(|why| Mistake::on_line(line, why))?;
    }
    if outline.marks.is_empty() {
        return Err(Mistake::on_line(1, "the file is empty; it needs at least `routes`"));
    }
    Ok(outline.marks)
}

#[derive(Default)]
struct Outline {
    marks: Vec<Mark>,
    text_bytes: usize,
    /// The anchor and first mark of each collection that has not ended.
    open: Vec<(usize, usize)>,
    anchors: HashMap<usize, Range<usize>>,
}

impl Outline {
    fn read(&mut self, event: Event<'_>, line: usize) -> std::result::Result<(), String> {
        let here = self.marks.len();
        let (shape, text_bytes, anchor, tag) = match event {
            Event::Scalar(text, _, anchor, tag) => (Shape::Scalar, text.len(), anchor, tag),
            Event::SequenceStart(anchor, tag) => (Shape::List, 0, anchor, tag),
            Event::MappingStart(anchor, tag) => (Shape::Map, 0, anchor, tag),
            Event::SequenceEnd | Event::MappingEnd => {
                self.anchors.extend(self.open.pop().map(|(anchor, first)| (anchor, first..here)));
                return Ok(());
            }
            Event::Alias(anchor) => {
                let mut marks =
                    self.anchors.get(&anchor).cloned().ok_or("this alias is inside its own anchor")?;
                return marks.try_for_each(|at| self.push(self.marks[at]));
            }
            Event::DocumentStart(_) if here > 0 => {
                return Err("a second YAML document starts here; remove the `---`".into());
            }
            _ => return Ok(()),
        };
        if tag.is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err("YAML tags are not read; put quotes around a value that starts with `!`".into());
        }
        if shape == Shape::Scalar {
            self.anchors.insert(anchor, here..here + 1);
        } else if self.open.len() < MAX_DEPTH {
            self.open.push((anchor, here));
        } else {
            return Err(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        self.push(Mark { line, shape, text_bytes })
    }

    fn push(&mut self, mark: Mark) -> std::result::Result<(), String> {
        self.marks.push(mark);
        self.text_bytes += mark.text_bytes;
        if self.marks.len() > MAX_NODES || self.text_bytes > MAX_TEXT_MIB << 20 {
            return Err(format!(
                "too large: with its aliases written out, the file passes {MAX_NODES} values or {MAX_TEXT_MIB} MiB"
            ));
        }
        Ok(())
    }
}

/// The line itself is never shown, as it may hold a secret.
fn syntax_error(error: &ScanError, text: &str) -> Mistake {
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
    Mistake::on_line(at.line(), format!("not valid YAML at column {}: {}; {fix}", at.col() + 1, error.info()))
}
