//! Reads what is dear to read of a request: its token and its body.
//!
//! Most requests need neither, and admission cannot wait for anything. So admission answers
//! [`Unread`](crate::admission::Rejection::Unread) where it lacks one of them, and the
//! [`Inspector`] supplies it and asks again.

mod body;
mod inspector;
mod rounds;
mod token;

pub use inspector::Inspector;
pub use token::Issuers;
