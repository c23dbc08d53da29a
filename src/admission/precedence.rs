//! A request's class and client, by which it waits for a slot.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;

use super::attributes::Attributes;
use super::rejection::Rejection;
use crate::config::{Attribute, Limit, Sharing};
use crate::limit::Precedence;

/// These hashes never leave the process.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// What is ambiguous earns nothing: it meets no condition, and the address stands in for the client.
#[inline]
pub(super) fn read(request: &Attributes, limit: &Limit) -> Result<Option<Precedence>, Rejection> {
    limit.sharing.as_ref().map(|sharing| under(sharing, &limit.key, request)).transpose()
}

fn under(sharing: &Sharing, key: &[Attribute], request: &Attributes) -> Result<Precedence, Rejection> {
    use Attribute::{Global, Method, Path, Port, Route, Scheme, Segment};
    let mut class = 0;
    for condition in &sharing.priority {
        if unless_ambiguous(request.meets(condition))? {
            break;
        }
        class += 1;
    }
    let client = match &unless_ambiguous(request.read(&sharing.fair_by))?[..] {
        [value] => HASHER.hash_one((true, &**value)),
        _ => HASHER.hash_one((false, request.address_text())),
    };
    Ok(Precedence {
        class,
        client,
        is_forgeable: sharing.fair_by.is_forgeable() || matches!(sharing.fair_by, Method | Path | Segment(_)),
        is_fleet_wide: key.iter().all(|part| matches!(part, Global | Route | Port | Scheme)),
    })
}

fn unless_ambiguous<T: Default>(answer: Result<T, Rejection>) -> Result<T, Rejection> {
    match answer {
        Err(why @ Rejection::Unread(_)) => Err(why),
        answer => Ok(answer.unwrap_or_default()),
    }
}
