//! The tokens that a model's response says it used, read as the response passes.
//!
//! A figure counts only at a path where a provider puts it. The model's own words are always inside a
//! string or further down, so they are never taken for usage.

use memchr::memchr2;

use super::estimate::tokens_in;
use super::name::Name;
use super::scanner::{Scanner, Visitor};

/// No one request uses more, so a larger figure is a fault.
const MOST_TOKENS: f64 = 1e8;
const DATA_FIELD: &[u8] = b"data:";

/// Reads one response, in pieces of any size. It allocates nothing.
#[derive(Default)]
pub struct UsageReader {
    framing: Framing,
    scanner: Scanner,
    found: Found,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Framing {
    /// The first byte will tell.
    #[default]
    Unknown,
    Text,
    /// One value, or one on each line.
    Json,
    /// Server-sent events, this far into a line that may be a `data:` field.
    LineStart(usize),
    Data,
    OtherField,
    /// Just after a CR, where an LF is part of the same line end.
    AfterReturn,
}

/// Streams repeat running totals, so each figure is the largest that was seen.
#[derive(Default)]
struct Found {
    prompt: Option<u64>,
    input: Option<u64>,
    cache_reads: Option<u64>,
    cache_writes: Option<u64>,
    tools: Option<u64>,
    output: Option<u64>,
    thoughts: Option<u64>,
    total: Option<u64>,
    /// The model's text since the last event that counted its output.
    uncounted_bytes: u64,
    event_has_output: bool,
    event_has_total: bool,
    /// It is the Responses API, whose closing events repeat the text.
    has_bare_deltas: bool,
}

impl UsageReader {
    /// For a response that is nothing but the model's text.
    pub fn of_plain_text() -> Self {
        Self { framing: Framing::Text, ..Self::default() }
    }

    pub fn feed(&mut self, mut input: &[u8]) {
        while let Some((&byte, rest)) = input.split_first() {
            (self.framing, input) = match (self.framing, byte) {
                (Framing::Text, _) => return self.found.uncounted_bytes += input.len() as u64,
                (Framing::Json, _) => return self.scanner.feed(input, &mut self.found),
                (Framing::Unknown, b'{' | b'[') => (Framing::Json, input),
                // White space, or a byte order mark.
                (Framing::Unknown, ..=b' ' | 0x80..) => (Framing::Unknown, rest),
                (Framing::AfterReturn, b'\n') => (Framing::LineStart(0), rest),
                (Framing::Unknown | Framing::AfterReturn, _) => (Framing::LineStart(0), input),
                (framing, b'\r' | b'\n') => {
                    if framing == Framing::LineStart(0) {
                        self.scanner.finish(&mut self.found);
                    }
                    (if byte == b'\r' { Framing::AfterReturn } else { Framing::LineStart(0) }, rest)
                }
                (Framing::LineStart(at), _) if byte != DATA_FIELD[at] => (Framing::OtherField, rest),
                (Framing::LineStart(at), _) if at + 1 < DATA_FIELD.len() => {
                    (Framing::LineStart(at + 1), rest)
                }
                (Framing::LineStart(_), _) => (Framing::Data, rest),
                (framing @ (Framing::Data | Framing::OtherField), _) => {
                    let (line, rest) = input.split_at(memchr2(b'\r', b'\n', input).unwrap_or(input.len()));
                    if framing == Framing::Data {
                        self.scanner.feed(line, &mut self.found);
                    }
                    (framing, rest)
                }
            };
        }
    }

    /// The tokens used, when the response has ended or was cut. What it did not report is estimated, with
    /// `estimated_input` for the input, unless it `is_error`.
    pub fn finish(&mut self, estimated_input: u64, is_error: bool) -> u64 {
        self.scanner.finish(&mut self.found);
        let (found, input) = (&self.found, self.found.input());
        let parts = [input, found.tools, found.output, found.thoughts].into_iter().flatten().sum::<u64>();
        let reported = parts.max(found.total.unwrap_or(0));
        match input.or(found.total) {
            _ if is_error => reported,
            Some(_) => reported + tokens_in(found.uncounted_bytes),
            None => reported + tokens_in(found.uncounted_bytes) + estimated_input,
        }
    }
}

impl Found {
    fn input(&self) -> Option<u64> {
        let parts = [self.input, self.cache_reads, self.cache_writes];
        self.prompt.or_else(|| parts.into_iter().flatten().reduce(|sum, part| sum + part))
    }
}

impl Visitor for Found {
    fn string(&mut self, path: &[Name], bytes: u64, _: bool) {
        match path {
            [Name::Recap | Name::Response, _, ..] => return,
            [Name::Text] if self.has_bare_deltas => return,
            [Name::Delta] => self.has_bare_deltas = true,
            [.., Name::Text] | [Name::Response] => {}
            _ => return,
        }
        self.uncounted_bytes += bytes;
    }

    fn number(&mut self, path: &[Name], number: Option<f64>) {
        let name = match *path {
            [Name::Usage, name] | [Name::Message | Name::Response, Name::Usage, name] => name,
            [Name::OllamaInput] => Name::PromptTokens,
            [Name::OllamaOutput] => Name::OutputTokens,
            _ => return,
        };
        let Some(count) = number.filter(|it| (0.0..=MOST_TOKENS).contains(it) && it.fract() == 0.0) else {
            return;
        };
        self.event_has_output |= name == Name::OutputTokens;
        self.event_has_total |= name == Name::TotalTokens;
        let figure = match name {
            Name::PromptTokens => &mut self.prompt,
            Name::InputTokens => &mut self.input,
            Name::CacheReads => &mut self.cache_reads,
            Name::CacheWrites => &mut self.cache_writes,
            Name::ToolTokens => &mut self.tools,
            Name::OutputTokens => &mut self.output,
            Name::ThoughtTokens => &mut self.thoughts,
            Name::TotalTokens => &mut self.total,
            _ => return,
        };
        *figure = (*figure).max(Some(count as u64));
    }

    fn end(&mut self) {
        // Gemini's first events have a total that is only the input.
        if self.event_has_output || self.event_has_total && self.total > self.input() {
            self.uncounted_bytes = 0;
        }
        (self.event_has_output, self.event_has_total) = (false, false);
    }
}
