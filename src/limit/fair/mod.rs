//! Who gets the next free slot: the highest class, and in it the client that holds the fewest.
//!
//! `precedence` is what a request says of itself, `shares` orders one replica's line by it at a constant
//! cost, with `ranking`, and `urgency` compares that line with the other replicas'.

mod precedence;
mod ranking;
mod shares;
mod urgency;

pub use precedence::Precedence;
pub(super) use shares::{Member, Shares};
pub(super) use urgency::Urgency;
