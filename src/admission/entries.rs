//! The entries of one of Envoy's descriptors: names and values, in order.

use bytes::Bytes;

/// Envoy copies a header's bytes into a value, so it need not be text.
#[cfg_attr(feature = "server", derive(prost::Message))]
#[derive(Clone)]
pub struct Entry {
    #[cfg_attr(feature = "server", prost(bytes = "bytes", tag = 1))]
    pub name: Bytes,
    #[cfg_attr(feature = "server", prost(bytes = "bytes", tag = 2))]
    pub value: Bytes,
}

/// The value of the first entry called `wanted`, or with `NAME#2` of the second called `NAME`.
pub fn value<'a>(entries: &'a [Entry], wanted: &str) -> Option<&'a [u8]> {
    let numbered = wanted.rsplit_once('#').and_then(|(name, nth)| Some((name, nth.parse::<usize>().ok()?)));
    let (name, nth) = numbered.unwrap_or((wanted, 1));
    let mut named = entries.iter().filter(|entry| entry.name == name);
    named.nth(nth.checked_sub(1)?).map(|entry| &entry.value[..])
}

/// Their names, joined with dots.
pub fn names(entries: &[Entry]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(64);
    for entry in entries {
        joined.extend_from_slice(&entry.name);
        joined.push(b'.');
    }
    joined.pop();
    joined
}
