//! How strong a line's claim on the next slot is, for comparing it with other replicas' lines.
//!
//! A replica hears of its own free slots first, so a busy one would keep them all. Replicas therefore
//! tell each other how urgent their lines are, and each leaves a slot free for every line that outranks it.

use crate::clock::{MILLISECOND, Micros};

/// Lines that differ by less are served by their own replica's slots, which leaves none idle.
const HELD_MARGIN: u64 = 1;
const UNSERVED_MARGIN: Micros = 40 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Urgency {
    /// Of the first in line.
    pub class: u8,
    pub held: u64,
    /// How long the line has gone without a slot.
    pub unserved: Micros,
}

impl Urgency {
    /// No ring of lines can each outrank the next, so one of them always takes a free slot.
    pub fn outranks(self, other: Self) -> bool {
        if self.class != other.class {
            return self.class < other.class;
        }
        self.held.saturating_add(HELD_MARGIN) < other.held
            || self.held <= other.held && self.unserved > other.unserved + UNSERVED_MARGIN
    }

    pub fn to_note(self) -> Vec<u8> {
        serde_json::json!([self.class, self.held, self.unserved]).to_string().into()
    }

    pub fn from_note(note: &[u8]) -> Option<Self> {
        let (class, held, unserved) = serde_json::from_slice(note).ok()?;
        Some(Self { class, held, unserved })
    }
}
