//! Takes off what a container runtime or a log collector put around a server's line.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;

use super::formats::PREFIXES;
use crate::config::BYTE_ORDER_MARK;

/// A longer line is cut short.
pub const MAX_LINE_BYTES: usize = 256 << 10;

/// The files of containerd and CRI-O. `P` marks a part of a line, and `F` its end.
static CRI: LazyLock<Regex> = LazyLock::new(|| anchored(r"\d{4}-\S+ (stdout|stderr) [PF](:\S*)? "));
static PREFIX: LazyLock<Regex> = LazyLock::new(|| anchored(&format!("({})+", PREFIXES.join("|"))));

fn anchored(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u)^{pattern}")).expect("the pattern is valid")
}

/// A line of Docker's `json-file` driver. A part of a line has no line feed.
#[derive(Deserialize)]
struct Docker<'a> {
    log: String,
    #[serde(borrow, default)]
    stream: Cow<'a, str>,
}

/// Runtimes split a long line, so one log's parts are kept until their end comes.
#[derive(Default)]
pub struct Unwrapper {
    /// Of stdout, then of stderr.
    parts: [Vec<u8>; 2],
}

impl Unwrapper {
    /// Leaves the server's own line in `line`, or nothing if its end is still to come.
    pub fn unwrap(&mut self, line: &mut Vec<u8>) {
        if line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        if line.starts_with(br#"{"log":"#)
            && let Ok(Docker { log, stream }) = serde_json::from_slice(line)
        {
            *line = self.join(stream == "stderr", log.as_bytes(), log.ends_with('\n'));
        } else if let Some(start) = CRI.find(line) {
            let has = |word: &[u8]| memchr::memmem::find(start.as_bytes(), word).is_some();
            let part = &line[start.end()..];
            *line = self.join(has(b"stderr"), part.strip_suffix(b"\n").unwrap_or(part), has(b" F"));
        }
        if let Some(end) = PREFIX.find(line).map(|prefix| prefix.end()) {
            line.drain(..end);
        }
    }

    fn join(&mut self, is_stderr: bool, part: &[u8], is_last: bool) -> Vec<u8> {
        let parts = &mut self.parts[usize::from(is_stderr)];
        parts.extend_from_slice(part);
        parts.truncate(MAX_LINE_BYTES);
        if is_last { std::mem::take(parts) } else { Vec::new() }
    }
}
