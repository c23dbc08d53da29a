//! A client's key: one value for each of the attributes that its limit names.

use smallvec::SmallVec;

use super::attributes::Value;
use crate::fingerprint::{Fingerprint, KeyHasher};

/// Marks an address that stands in for a missing part, wherever a key is shown or written.
pub const STAND_IN: &str = "ip:";

pub type Key<'a> = SmallVec<[Part<'a>; 2]>;

#[derive(Clone)]
pub enum Part<'a> {
    Sent(Value<'a>),
    /// The client's address, in place of a value that it left out.
    StandIn(Value<'a>),
}

/// The keys of one request under one limit: several if it repeats a cookie, and otherwise one.
pub struct Keys<'a>(SmallVec<[Key<'a>; 1]>);

impl<'a> Keys<'a> {
    /// Two repeated cookies in one key multiply, and this is where that stops.
    pub const MOST: usize = 16;

    /// One key with no parts yet.
    pub fn new() -> Self {
        Self(SmallVec::from_buf([Key::new()]))
    }

    pub fn all(&self) -> &[Key<'a>] {
        &self.0
    }

    /// Adds `part` to each key, and makes a copy of each with one of `others` in its place.
    pub fn push(&mut self, part: Part<'a>, others: impl Iterator<Item = Part<'a>>) {
        let known = self.0.len();
        for other in others {
            for at in 0..known {
                self.0.push(self.0[at].iter().chain([&other]).cloned().collect());
            }
        }
        for (key, part) in self.0.iter_mut().zip(std::iter::repeat_n(part, known)) {
            key.push(part);
        }
    }
}

pub fn fingerprint(key: &[Part]) -> Fingerprint {
    let mut hasher = KeyHasher::default();
    for part in key {
        match part {
            Part::Sent(value) => hasher.part(value),
            Part::StandIn(address) => hasher.stand_in(address),
        }
    }
    hasher.finish()
}
