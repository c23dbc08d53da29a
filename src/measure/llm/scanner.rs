//! Finds the strings and numbers in JSON that arrives in pieces.
//!
//! A parser would keep each value whole, and one event can hold a whole answer. This keeps only where
//! it is, so its size is fixed wherever the pieces are split. It checks nothing: text that is not JSON
//! gives values that mean nothing.

use memchr::{memchr, memchr2};

use super::name::Name;

/// Members that are nested deeper than this have the path of the one that holds them.
const PATH: usize = 12;
const LONGEST_WORD: usize = 32;

/// Each path names the members from the outermost object inwards. Arrays are not in it.
pub trait Visitor {
    fn name(&mut self, _path: &[Name], _bytes: u64) {}

    /// `bytes` is its length with escapes undone.
    fn string(&mut self, path: &[Name], bytes: u64, has_space: bool);

    /// `None` if it is too long to be of use.
    fn number(&mut self, path: &[Name], number: Option<f64>);

    /// An outermost object has ended.
    fn end(&mut self) {}
}

#[derive(Default)]
pub struct Scanner {
    within: Within,
    path: [Name; PATH],
    objects: usize,
    /// A bit for each open object or array, the innermost lowest, which is set for an object.
    kinds: u128,
    /// The string that is open, or the next, is a member's name.
    is_name: bool,
    /// The start of the name or number that is open.
    word: [u8; LONGEST_WORD],
    word_length: usize,
    bytes: u64,
    has_space: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Structure,
    Number,
    String,
    Escape,
    /// After `\u`: how many digits have come, and their value.
    Unicode(u8, u32),
}

impl Scanner {
    pub fn feed(&mut self, mut input: &[u8], visitor: &mut impl Visitor) {
        while let Some((&byte, rest)) = input.split_first() {
            match self.within {
                Within::String => {
                    input = self.string(input, visitor);
                    continue;
                }
                Within::Number if matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') => {
                    self.spell(byte)
                }
                Within::Number => {
                    self.end_number(visitor);
                    continue;
                }
                Within::Structure => self.structure(byte, visitor),
                Within::Escape if byte == b'u' => self.within = Within::Unicode(0, 0),
                Within::Escape => self.escaped('\\'.into()),
                Within::Unicode(digits, value) => {
                    let value = value << 4 | char::from(byte).to_digit(16).unwrap_or(0);
                    match digits {
                        3 => self.escaped(value),
                        _ => self.within = Within::Unicode(digits + 1, value),
                    }
                }
            }
            input = rest;
        }
    }

    /// Ends the input, and is then ready for another. A string that was cut short counts as far as it came.
    pub fn finish(&mut self, visitor: &mut impl Visitor) {
        if !self.is_name && !matches!(self.within, Within::Structure | Within::Number) {
            visitor.string(self.path(), self.bytes, self.has_space);
        }
        *self = Self::default();
    }

    fn structure(&mut self, byte: u8, visitor: &mut impl Visitor) {
        match byte {
            b'"' => {
                (self.within, self.word_length, self.bytes, self.has_space) = (Within::String, 0, 0, false)
            }
            b'-' | b'0'..=b'9' => {
                (self.within, self.word_length) = (Within::Number, 0);
                self.spell(byte);
            }
            b'{' => (self.kinds, self.objects, self.is_name) = (self.kinds << 1 | 1, self.objects + 1, true),
            b'[' => self.kinds <<= 1,
            b'}' => {
                (self.kinds, self.objects, self.is_name) =
                    (self.kinds >> 1, self.objects.saturating_sub(1), false);
                if self.objects == 0 {
                    visitor.end();
                }
            }
            b']' => self.kinds >>= 1,
            b',' => self.is_name = self.kinds & 1 == 1,
            _ => {}
        }
    }

    /// Reads up to the string's end or its next escape, and returns what follows.
    fn string<'a>(&mut self, input: &'a [u8], visitor: &mut impl Visitor) -> &'a [u8] {
        let (plain, rest) = input.split_at(memchr2(b'"', b'\\', input).unwrap_or(input.len()));
        self.bytes += plain.len() as u64;
        if self.is_name {
            plain.iter().for_each(|&byte| self.spell(byte));
        } else if !self.has_space {
            self.has_space = memchr(b' ', plain).is_some();
        }
        match rest.first() {
            None => return rest,
            Some(b'\\') => self.within = Within::Escape,
            Some(_) if self.is_name => self.end_name(visitor),
            Some(_) => {
                self.within = Within::Structure;
                visitor.string(self.path(), self.bytes, self.has_space);
            }
        }
        &rest[1..]
    }

    fn escaped(&mut self, code: u32) {
        self.within = Within::String;
        // Half of a surrogate pair is no character, and stands for two bytes of the four.
        self.bytes += char::from_u32(code).map_or(2, char::len_utf8) as u64;
        self.has_space |= code == u32::from(b' ');
        self.spell(code.try_into().unwrap_or(u8::MAX));
    }

    fn spell(&mut self, byte: u8) {
        if byte != b'_' {
            self.word[self.word_length % LONGEST_WORD] = byte.to_ascii_lowercase();
            self.word_length += 1;
        }
    }

    fn end_name(&mut self, visitor: &mut impl Visitor) {
        (self.within, self.is_name) = (Within::Structure, false);
        let name = self.word.get(..self.word_length).map_or(Name::Other, Name::of);
        if let Some(last) = self.objects.checked_sub(1).and_then(|last| self.path.get_mut(last)) {
            *last = name;
        }
        visitor.name(self.path(), self.bytes);
    }

    fn end_number(&mut self, visitor: &mut impl Visitor) {
        self.within = Within::Structure;
        let digits = self.word.get(..self.word_length).and_then(|word| str::from_utf8(word).ok());
        visitor.number(self.path(), digits.and_then(|digits| digits.parse().ok()));
    }

    fn path(&self) -> &[Name] {
        &self.path[..self.objects.min(PATH)]
    }
}
