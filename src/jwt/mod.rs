//! JSON Web Tokens: reading keys, and checking one token against one key.
//!
//! A token says which algorithm signed it, and its sender wrote that. So each [`Key`] knows the
//! algorithms that it is for, and checks no other.

mod backend;
mod key;
mod token;

pub use key::Key;
pub use token::{Fault, Lifetime, Unverified};
