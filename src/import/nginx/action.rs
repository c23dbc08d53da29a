//! What a route does with a request.

use serde_yaml::Value;

use super::yaml;

pub type Keys = Vec<(&'static str, Value)>;

#[derive(Clone)]
pub struct Action {
    /// The route's keys, starting with `upstream` or `respond`.
    keys: Keys,
    pub limits: Vec<String>,
    pub strips_prefix: bool,
}

impl Action {
    pub fn new(keys: Keys) -> Self {
        let strips_prefix = keys.iter().any(|(key, value)| *key == "strip_prefix" && !value.is_null());
        Self { keys, limits: Vec::new(), strips_prefix }
    }

    pub fn status(code: u16) -> Self {
        Self::new(vec![("respond", yaml::respond(code))])
    }

    /// A location that cannot be carried over keeps its route, or its requests would reach a broader one.
    pub fn closed() -> Self {
        Self::status(501)
    }

    pub fn is_closed(&self) -> bool {
        self.keys == Self::closed().keys
    }

    pub fn forwards(&self) -> bool {
        self.keys.iter().any(|(key, _)| *key == "upstream")
    }

    /// Whether it can take the requests of `other` and let none get further.
    pub fn covers(&self, other: &Self) -> bool {
        !self.forwards()
            || (self.keys == other.keys && other.limits.iter().all(|limit| self.limits.contains(limit)))
    }

    pub fn to_yaml(&self) -> Keys {
        let mut keys = self.keys.clone();
        keys.insert(1, ("limits", self.limits.clone().into()));
        keys
    }
}
