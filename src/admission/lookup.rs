//! Finds the client that an operator means by a key, which is hashed as a request's would be.

use std::net::IpAddr;

use ipnet::IpNet;

use super::client_address::{AddressText, subnet_text};
use super::key::{Key, Part, STAND_IN};
use super::limit::{Client, CompiledLimit};
use crate::config::{Attribute, Clients, OnMissingKey};

/// It never repeats what was given, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LookupError {
    #[error("this limit's key is [{parts}], so it takes {wanted} value(s), not {given}")]
    Count { parts: String, wanted: usize, given: usize },
    #[error("part {0} of this limit's key must be an IP address")]
    NotAnAddress(usize),
    #[error(
        "that is a network of many clients, which are counted apart; give one address, or use `deny` in the file"
    )]
    Network,
}

impl CompiledLimit {
    /// Takes one value for each part but `global`. `ip:ADDRESS` is a client that left the part out.
    /// A plan chosen by `ips` is found only if the key holds the address.
    ///
    /// It also returns the key as text, if that may be shown.
    pub fn look_up(
        &self,
        values: &[impl AsRef<str>],
        clients: &Clients,
    ) -> Result<(Client, Option<String>), LookupError> {
        let names = &self.config.key;
        let wanted = names.iter().filter(|name| **name != Attribute::Global).count();
        if values.len() != wanted {
            let parts: Vec<_> = names.iter().map(Attribute::to_string).collect();
            return Err(LookupError::Count { parts: parts.join(", "), wanted, given: values.len() });
        }
        let (mut key, mut address) = (Key::new(), None);
        // `global` is always a key's only part, and its value is empty.
        let values = values.iter().map(|value| value.as_ref().trim()).chain([""]);
        for (name, written) in names.iter().zip(values) {
            let stand_in = written.strip_prefix(STAND_IN).and_then(network);
            let (network, is_stand_in) = match (name.is_address(), stand_in) {
                (true, _) => {
                    (stand_in.or(network(written)).ok_or(LookupError::NotAnAddress(key.len() + 1))?, false)
                }
                (false, Some(network)) => (network, true),
                (false, None) => {
                    key.push(Part::Sent(name.normal_form(written)));
                    continue;
                }
            };
            let found = network.addr().to_canonical();
            let text = match name {
                Attribute::Subnet => subnet_text(found).into_bytes(),
                _ => AddressText::new(found, clients).as_bytes().to_vec(),
            };
            let one_client = str::from_utf8(&text).ok().and_then(self::network);
            if found == network.addr() && one_client.is_some_and(|one| !one.contains(&network)) {
                return Err(LookupError::Network);
            }
            address = Some(found);
            key.push(if is_stand_in { Part::StandIn(text.into()) } else { Part::Sent(text.into()) });
        }
        Ok((self.client(&key, address), self.key_text(&key)))
    }

    /// `key` as text, if it may be shown. Each part is cut short, as the text is kept.
    pub(super) fn key_text(&self, key: &[Part]) -> Option<String> {
        const MOST_CHARACTERS: usize = 200;
        let text = |bytes| String::from_iter(String::from_utf8_lossy(bytes).chars().take(MOST_CHARACTERS));
        let words = self.config.key.iter().zip(key).map(|(name, part)| match part {
            Part::Sent(_) if *name == Attribute::Global => Some("global".into()),
            Part::Sent(value) => (!self.hides(name)).then(|| text(value)),
            Part::StandIn(address) => Some(format!("{STAND_IN}{}", text(address))),
        });
        Some(words.collect::<Option<Vec<_>>>()?.join(" "))
    }

    /// If `values` is a bare address, and a request with no key counts by its address: the key of such a request.
    pub fn as_keyless(&self, values: &[String]) -> Option<[String; 1]> {
        let ([value], [name]) = (values, &self.config.key[..]) else { return None };
        let counts_keyless = name.may_be_missing() && self.config.on_missing_key == OnMissingKey::Ip;
        let address: IpAddr = value.trim().parse().ok().filter(|_| counts_keyless)?;
        Some([format!("{STAND_IN}{address}")])
    }

    /// An index into [`plans`](Self::plans).
    pub fn plan_named(&self, name: &str) -> Option<usize> {
        self.plans.iter().position(|plan| plan.name.as_deref() == Some(name))
    }
}

/// An address is a network of one.
fn network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}
