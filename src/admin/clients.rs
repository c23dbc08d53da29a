//! `POST /api/client/VERB`: look at clients, reset, ban or unban them, or put them on a plan.
//!
//! Every change starts by reading its clients. If Redis does not answer that, nothing has been sent that
//! could take effect later. Only a failure after it leaves the outcome unknown.

use std::time::Duration;

use super::bans::Bans;
use super::local_changes::LocalChanges;
use super::query::{Query, limit_named, plan_named};
use super::reply::Problem;
use super::status::{self, ClientStatus, Row, is_local};
use super::verb::{Verb, adjust_every_plan, parse_span};
use crate::admission::{CompiledLimit, put_label};
use crate::clock::micros;
use crate::config::Span;
use crate::limit::{Adjustment, Assignment, Limiter};
use crate::replica::Replica;

#[derive(Default)]
pub struct Clients {
    pub local_changes: LocalChanges,
    pub bans: Bans,
}

impl Clients {
    /// Returns each client's status after the verb was applied.
    pub async fn act(
        &self,
        replica: &Replica,
        verb: Verb,
        query: &Query,
    ) -> Result<Vec<ClientStatus>, Problem> {
        let (snapshot, limiter) = (replica.snapshot(), &replica.limiter);
        let limit = limit_named(&snapshot.rulebook, &query.limit)?;
        let plan = query.plan.as_deref().map(|name| plan_named(limit, name)).transpose()?;
        let adjustment = verb.adjustment(query.span.as_deref())?;
        if verb != Verb::Plan && (query.to.is_some() || query.clear) {
            return Err(Problem::invalid("only `plan` takes `to` and `clear`"));
        }
        let unread = query.clients(limiter, &snapshot.rulebook, limit).await?;
        let read = async || {
            let mut rows = Vec::from_iter(unread.iter().map(Row::unread));
            status::read(limiter, limit, &mut rows, plan).await.map(|()| rows)
        };

        let mut rows = read().await?;
        if verb != Verb::Show {
            match adjustment {
                Some(adjustment) => self.adjust(replica, limit, &unread, verb, adjustment, query).await?,
                None => assign(limiter, limit, &unread, &rows, query).await?,
            }
            rows = read().await.map_err(|_| Problem::MadeButUnread)?;
        }
        Ok(rows.iter().map(|row| row.status(limiter, limit)).collect())
    }

    async fn adjust(
        &self,
        replica: &Replica,
        limit: &CompiledLimit,
        rows: &[Row],
        verb: Verb,
        adjustment: Adjustment,
        query: &Query,
    ) -> Result<(), Problem> {
        let limiter = &replica.limiter;
        if let Adjustment::Ban(span) = adjustment {
            if limit.config.policy.shadow {
                return Err(Problem::NoEffect("this limit is in shadow, so it refuses nobody"));
            }
            refuse_exempt(rows)?;
            for row in rows.iter().filter(|row| row.key.is_some()) {
                put_label(limiter, limit, row.client, row.key.as_deref().map(String::from), span);
            }
            self.bans.note(limiter, limit, rows, span).await;
        }
        let clients = Vec::from_iter(rows.iter().map(|row| row.client.fingerprint));
        if is_local(limiter, limit) {
            self.local_changes.announce(replica, verb, query, &clients).await?;
        }
        let changes = clients.iter().map(|&client| adjust_every_plan(limiter, limit, client, adjustment));
        futures_util::future::try_join_all(changes).await.map(drop).map_err(|_| Problem::OutcomeUnknown)
    }
}

fn refuse_exempt(rows: &[Row]) -> Result<(), Problem> {
    match rows.iter().any(|row| row.client.exempt) {
        true => Err(Problem::NoEffect("the client is exempt from this limit; take it out of `exempt` first")),
        false => Ok(()),
    }
}

/// `named` are the clients as the operator gave them, and `before` the same as they stand.
async fn assign(
    limiter: &Limiter,
    limit: &CompiledLimit,
    named: &[Row],
    before: &[Row],
    query: &Query,
) -> Result<(), Problem> {
    let span = query.span.as_deref().map(parse_span).transpose()?;
    let (plan, span) = match (&query.to, query.clear, span) {
        (Some(name), false, span) => (Some(plan_named(limit, name)?), span),
        (None, true, None) => (None, Some(Duration::ZERO)),
        _ => return Err(Problem::invalid("give `to` and perhaps `for`, or else `clear`")),
    };
    if plan.is_some() {
        refuse_exempt(named)?;
    }
    let (name, ends) = (&limit.config.name, span.map(|span| limiter.date() + micros(span)));
    let assignment = |row: &Row| Assignment {
        limit: name.as_str().into(),
        client: row.client.fingerprint,
        plan: query.to.as_deref().map(Box::from),
        address: row.key.clone().filter(|_| plan.is_some() && !limit.config.reveal_keys),
        ends,
        written: 0,
    };
    limiter.assignments.write(named.iter().map(assignment).collect()).await?;

    for (row, before) in named.iter().zip(before) {
        let (client, span) = (row.client.fingerprint, span.map(|span| tracing::field::display(Span(span))));
        match &query.to {
            Some(plan) => tracing::info!(limit = name, %client, plan, span, "an operator assigned a plan"),
            None => tracing::info!(limit = name, %client, "an operator cleared a client's plan"),
        }
        if limit.config.reveal_keys {
            put_label(limiter, limit, row.client, row.key.as_deref().map(String::from), Duration::ZERO);
        }
        carry_over(limiter, limit, before, plan.unwrap_or(row.client.plan)).await?;
    }
    Ok(())
}

/// Plans with one window share a count. A longer window has its own, and takes over what was used.
/// A shorter one does not, as most of that use lies outside it.
async fn carry_over(
    limiter: &Limiter,
    limit: &CompiledLimit,
    before: &Row,
    plan: usize,
) -> Result<(), Problem> {
    let (old, new) = (&limit.plans[before.client.plan].rule, &limit.plans[plan].rule);
    if before.standing.used == 0 || !new.has_longer_window_than(old) {
        return Ok(());
    }
    let client = before.client.fingerprint;
    let states = limiter.states(new, &[client]).await.map_err(|_| Problem::MadeButUnread)?;
    let counted: u64 = states.into_iter().map(|state| state.standing(new).used).sum();
    let missing = before.standing.used.min(new.capacity()).saturating_sub(counted);
    if missing > 0 {
        limiter.adjust(new, client, Adjustment::Charge(missing)).await.map_err(|_| Problem::MadeButUnread)?;
    }
    Ok(())
}
