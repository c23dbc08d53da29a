//! The text that patterns are tried on, prepared once for all of them.

use std::borrow::Cow;
use std::str::Utf8Chunk;

use super::narrowing::{ASCII_VARIANTS, representative};

pub struct Subject<'a> {
    text: Cow<'a, str>,
    /// The other forms, each `None` if it is the same as `text`.
    narrowed: Option<String>,
    folded: Option<String>,
}

impl<'a> Subject<'a> {
    /// `.` matches neither a stray byte nor a line break, so `%FF` or `%0A` would slip past `.*`. Each
    /// becomes one SUB character, which keeps every other byte in its place.
    pub fn new(bytes: &'a [u8]) -> Self {
        let is_special = |byte: u8| !byte.is_ascii() | byte.is_ascii_uppercase() | (byte == b'\n');
        if !bytes.iter().fold(false, |any, &byte| any | is_special(byte))
            && let Ok(text) = str::from_utf8(bytes)
        {
            return Self { text: text.into(), narrowed: None, folded: None };
        }
        let mend =
            |chunk: Utf8Chunk| chunk.valid().replace('\n', "\x1a") + &"\x1a".repeat(chunk.invalid().len());
        let text = match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\n') => Cow::Borrowed(text),
            _ => bytes.utf8_chunks().map(mend).collect(),
        };
        let (mut narrowed, mut folded) = (None, text.to_ascii_lowercase());
        if !text.is_ascii() {
            narrowed = Some(text.chars().map(representative).collect());
            folded =
                ASCII_VARIANTS.iter().fold(folded, |text, &(variant, letter)| text.replace(variant, letter));
        }
        Self { text, narrowed, folded: Some(folded) }
    }

    pub(super) fn text(&self, is_narrowed: bool) -> &str {
        self.narrowed.as_deref().filter(|_| is_narrowed).unwrap_or(&self.text)
    }

    /// The form in which a pattern's fixed text is looked for: ASCII letters in lower case.
    pub(super) fn folded(&self) -> &[u8] {
        self.folded.as_deref().unwrap_or(&self.text).as_bytes()
    }
}
