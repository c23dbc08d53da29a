//! What an operator can do to one client.

use serde::{Deserialize, Serialize};

use super::reply::Problem;
use crate::admission::CompiledLimit;
use crate::config::{MAX_SPAN, Span, parse_duration};
use crate::fingerprint::Fingerprint;
use crate::limit::{Adjustment, Limiter, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Show,
    Reset,
    Ban,
    Unban,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Show => "show",
            Self::Reset => "reset",
            Self::Ban => "ban",
            Self::Unban => "unban",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [Self::Show, Self::Reset, Self::Ban, Self::Unban];
        all.into_iter().find(|verb| verb.as_str() == name)
    }

    pub(super) fn adjustment(self, ban_for: Option<&str>) -> Result<Adjustment, Problem> {
        let invalid = |why: &str| Problem::Invalid(format!("`for`: {why}"));
        match (self, ban_for) {
            (Self::Ban, span) => match parse_duration(span.unwrap_or("1h")) {
                Ok(span) if span.is_zero() || span > MAX_SPAN => {
                    Err(invalid("a ban must be longer than 0s and at most ten years"))
                }
                span => span.map(Adjustment::Ban).map_err(|why| invalid(&why)),
            },
            (_, Some(_)) => Err(invalid("only a ban has a length")),
            (Self::Show, None) => Ok(Adjustment::Look),
            (Self::Reset, None) => Ok(Adjustment::Reset),
            (Self::Unban, None) => Ok(Adjustment::Unban),
        }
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
        Adjustment::Look => {}
        Adjustment::Reset => tracing::info!(limit, %client, "an operator reset a client"),
        Adjustment::Unban => tracing::info!(limit, %client, "an operator unbanned a client"),
        Adjustment::Ban(span) => {
            tracing::info!(limit, %client, "an operator banned a client for {}", Span(span));
        }
    }
    Ok(())
}
