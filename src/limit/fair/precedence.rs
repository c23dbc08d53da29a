//! What decides a request's place among those that wait for a slot.

/// Requests that have none wait in order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Precedence {
    /// Its priority, where 0 is served first.
    pub class: u8,
    /// A hash of the value that slots are shared by.
    pub client: u64,
    /// Anyone can make up such values, so those from one address get one share between them.
    pub is_forgeable: bool,
    /// Replicas compare their lines for this key. That costs calls to Redis for each line, so it is only
    /// for keys of which clients cannot make many.
    pub is_fleet_wide: bool,
}
