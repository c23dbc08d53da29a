//! What a request to a model may use, judged from its body.

use super::name::Name;
use super::scanner::{Scanner, Visitor};
use crate::config::BYTE_ORDER_MARK;

const BYTES_PER_TOKEN: u64 = 4;
/// A longer label is text, and a shorter attachment is not worth telling from it.
const SHORT_STRING: u64 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    text_bytes: u64,
    /// The largest, if there are several.
    output_cap: Option<u64>,
    /// One cap sets no bound or cannot be read, and it may be the one that the server goes by.
    has_open_cap: bool,
    choices: u64,
}

pub fn tokens_in(text_bytes: u64) -> u64 {
    text_bytes.div_ceil(BYTES_PER_TOKEN)
}

impl Estimate {
    /// Some servers read JSON whatever its `content_type`, so this does too.
    pub fn of(body: &[u8], content_type: &[u8]) -> Self {
        let body = body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii();
        let is_upload = content_type.get(..10).is_some_and(|start| start.eq_ignore_ascii_case(b"multipart/"));
        let mut estimate = Self::default();
        if body.starts_with(b"{") {
            Scanner::default().feed(body, &mut estimate);
        } else if !is_upload {
            estimate.text_bytes = body.len() as u64;
        }
        estimate
    }

    pub fn input(&self) -> u64 {
        tokens_in(self.text_bytes)
    }

    /// Input and output together. `usual_cap` stands in for a cap that the request does not name.
    pub fn reservation(&self, usual_cap: u64) -> u64 {
        let cap = self.output_cap.max(self.has_open_cap.then_some(usual_cap)).unwrap_or(usual_cap);
        self.input().saturating_add(cap.saturating_mul(self.choices.max(1)))
    }
}

impl Visitor for Estimate {
    fn name(&mut self, path: &[Name], bytes: u64) {
        if let [Name::Schemas, _, ..] = path {
            self.text_bytes += bytes;
        }
    }

    fn string(&mut self, path: &[Name], bytes: u64, has_space: bool) {
        match path {
            [Name::OutputCap] | [Name::Options, Name::OutputCap] => self.has_open_cap = true,
            [Name::Schemas, ..] => self.text_bytes += bytes,
            [.., Name::Label] if bytes <= SHORT_STRING => {}
            [.., Name::Attachment] if bytes > SHORT_STRING && !has_space => {}
            _ => self.text_bytes += bytes,
        }
    }

    fn number(&mut self, path: &[Name], number: Option<f64>) {
        let count = number.filter(|&number| number > 0.0).map(|number| number.ceil() as u64);
        match path {
            [Name::OutputCap] | [Name::Options, Name::OutputCap] => {
                self.has_open_cap |= count.is_none();
                self.output_cap = self.output_cap.max(count);
            }
            [Name::Choices] | [Name::Options, Name::Choices] => {
                self.choices = self.choices.max(count.unwrap_or(1))
            }
            [Name::Prompt] => self.text_bytes += BYTES_PER_TOKEN,
            _ => {}
        }
    }
}
