//! Finds the client that an operator means by a key, which is hashed as a request's would be.

use std::net::IpAddr;

use ipnet::IpNet;

use super::client_address::{AddressText, subnet_text};
use super::key::{Key, Part, STAND_IN};
use super::limit::{Client, CompiledLimit};
use crate::config::{Attribute, Clients};

/// It never repeats what was given, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LookupError {
    #[error("this limit's key is [{parts}], so it takes {wanted} value(s), not {given}")]
    Count { parts: String, wanted: usize, given: usize },
    #[error("part {0} of this limit's key must be an IP address")]
    NotAnAddress(usize),
}

impl CompiledLimit {
    /// Takes one value for each part but `global`. `ip:ADDRESS` is a client that left the part out.
    /// A plan chosen by `ips` is found only if the key holds the address.
    pub fn look_up(&self, values: &[impl AsRef<str>], clients: &Clients) -> Result<Client, LookupError> {
        let names = &self.config.key;
        let wanted = names.iter().filter(|name| **name != Attribute::Global).count();
        if values.len() != wanted {
            let parts: Vec<_> = names.iter().map(Attribute::to_string).collect();
            return Err(LookupError::Count { parts: parts.join(", "), wanted, given: values.len() });
        }
        let mut address = None;
        let mut address_text = |written: &str| {
            let found = parse_address(written)?;
            address = Some(found);
            Some(AddressText::new(found, clients).as_bytes().to_vec().into())
        };
        let mut key = Key::new();
        // `global` is always a key's only part, and its value is empty.
        let values = values.iter().map(|value| value.as_ref().trim()).chain([""]);
        for (name, written) in names.iter().zip(values) {
            key.push(match name {
                Attribute::Ip => {
                    Part::Sent(address_text(written).ok_or(LookupError::NotAnAddress(key.len() + 1))?)
                }
                Attribute::Subnet => {
                    let address = parse_address(written).ok_or(LookupError::NotAnAddress(key.len() + 1))?;
                    Part::Sent(subnet_text(address).into_bytes().into())
                }
                _ => match written.strip_prefix(STAND_IN).and_then(&mut address_text) {
                    Some(text) => Part::StandIn(text),
                    None => Part::Sent(name.normal_form(written)),
                },
            });
        }
        Ok(self.client(&key, address))
    }
}

/// An address, or the first of a network.
fn parse_address(written: &str) -> Option<IpAddr> {
    let network = written.parse().map(|network: IpNet| network.addr());
    Some(written.parse::<IpAddr>().or(network).ok()?.to_canonical())
}
