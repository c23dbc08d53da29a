//! What an operator can do to one client.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::reply::Problem;
use crate::admission::CompiledLimit;
use crate::config::{MAX_SPAN, Span, parse_duration};
use crate::fingerprint::Fingerprint;
use crate::limit::{Adjustment, Limiter, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Show,
    Reset,
    Ban,
    Unban,
    Plan,
}

impl Verb {
    /// What the verb does to a client's counts, if anything.
    pub(super) fn adjustment(self, span: Option<&str>) -> Result<Option<Adjustment>, Problem> {
        Ok(match (self, span) {
            (Self::Ban, span) => Some(Adjustment::Ban(parse_span(span.unwrap_or("1h"))?)),
            (Self::Plan, _) | (Self::Show, None) => None,
            (_, Some(_)) => return Err(Problem::invalid("`for`: only a ban or a plan has a length")),
            (Self::Reset, None) => Some(Adjustment::Reset),
            (Self::Unban, None) => Some(Adjustment::Unban),
        })
    }
}

pub(super) fn parse_span(text: &str) -> Result<Duration, Problem> {
    match parse_duration(text) {
        Ok(span) if span.is_zero() || span > MAX_SPAN => {
            Err(Problem::invalid("`for`: it must be longer than 0s and at most ten years"))
        }
        span => span.map_err(|why| Problem::Invalid(format!("`for`: {why}"))),
    }
}

/// A client has a count on each plan, and a change of address can move it from one to another.
pub(super) async fn adjust_every_plan(
    limiter: &Limiter,
    limit: &CompiledLimit,
    client: Fingerprint,
    adjustment: Adjustment,
) -> Result<(), StoreError> {
    for plan in &limit.plans {
        limiter.adjust(&plan.rule, client, adjustment).await?;
    }
    let limit = &limit.config.name;
    match adjustment {
        Adjustment::Look | Adjustment::Charge(_) => {}
        Adjustment::Reset => tracing::info!(limit, %client, "an operator reset a client"),
        Adjustment::Unban => tracing::info!(limit, %client, "an operator unbanned a client"),
        Adjustment::Ban(span) => {
            tracing::info!(limit, %client, "an operator banned a client for {}", Span(span));
        }
    }
    Ok(())
}
