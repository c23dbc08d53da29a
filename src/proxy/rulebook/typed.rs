//! A key as an operator types it, brought to the form that a request would have given.

use std::net::IpAddr;

use ipnet::IpNet;

use super::limit::{Member, STAND_IN};
use super::{CompiledLimit, Rulebook};
use crate::config::KeyPart;
use crate::fingerprint::{Fingerprint, KeyHasher};
use crate::identity::AddressText;

#[derive(Debug, PartialEq)]
pub struct TypedClient {
    pub client: Fingerprint,
    /// An index into [`CompiledLimit::plans`]. A plan chosen by `ips` is found only if the key
    /// holds the address.
    pub plan: usize,
    pub exempt: bool,
}

/// It never repeats what was typed, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TypedKeyError {
    #[error("this limit's key is [{parts}], so it takes {wanted} value(s), not {given}")]
    Count { parts: String, wanted: usize, given: usize },
    #[error("part {0} of this limit's key must be an IP address")]
    NotAnAddress(usize),
}

impl Rulebook {
    /// Takes one value for each part but `global`. `ip:ADDRESS` is a client that left the part out.
    pub fn typed_client(
        &self,
        limit: &CompiledLimit,
        values: &[impl AsRef<str>],
    ) -> Result<TypedClient, TypedKeyError> {
        let key = &limit.config.key;
        let wanted = key.iter().filter(|part| **part != KeyPart::Global).count();
        if values.len() != wanted {
            let parts: Vec<_> = key.iter().map(KeyPart::to_string).collect();
            return Err(TypedKeyError::Count { parts: parts.join(", "), wanted, given: values.len() });
        }
        let mut values = values.iter().map(|value| value.as_ref().trim());
        let mut hasher = KeyHasher::default();
        let (mut address, mut first_part) = (None, None);
        let mut address_text = |typed: &str| {
            let network = typed.parse().map(|network: IpNet| network.addr());
            let found = typed.parse::<IpAddr>().or(network).ok()?.to_canonical();
            address = Some(found);
            Some(AddressText::new(found, &self.config.clients))
        };
        for (position, part) in key.iter().enumerate() {
            let typed = match part {
                KeyPart::Global => "",
                _ => values.next().unwrap_or_default(),
            };
            if *part != KeyPart::Ip
                && let Some(text) = typed.strip_prefix(STAND_IN).and_then(&mut address_text)
            {
                hasher.stand_in(text.as_bytes());
                continue;
            }
            match part {
                KeyPart::Ip => {
                    let text = address_text(typed).ok_or(TypedKeyError::NotAnAddress(position + 1));
                    hasher.part(text?.as_bytes());
                }
                _ => hasher.part(&part.normal_form(typed)),
            }
            if position == 0 {
                first_part = Some(hasher.clone().finish());
            }
        }
        let member = Member { address, first_part };
        Ok(TypedClient {
            client: hasher.finish(),
            plan: limit.plan_of(member),
            exempt: member.is_in(&limit.exempt),
        })
    }
}
