//! Pieces of the sentences that `tidegate check` prints.

use std::fmt::Display;

use crate::config::model::{Config, Measure, Target};

/// Completes "a request ...".
pub fn fate(config: &Config, target: &Target) -> String {
    match target {
        Target::Upstream(index) => format!("goes to {}", config.upstreams[*index].name),
        Target::Asker => "is left to the proxy that asks".into(),
        Target::Respond(respond) => format!("is answered {}", respond.status.as_u16()),
        Target::Quota(limits) => {
            format!(
                "is told its usage of {}",
                joined(limits.iter().map(|&at| &config.limits[at].name), " and ")
            )
        }
    }
}

pub fn counted<N: Display + From<u8> + PartialEq>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

pub fn amount(count: u64, measure: &Measure) -> String {
    counted(count, measure.unit().trim_end_matches('s'))
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}
