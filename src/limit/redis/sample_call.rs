//! The call of the limit script that the probe makes.

use std::time::Duration;

use bytes::Bytes;

use super::layout::Layout;
use super::wire;
use crate::config::{Budget, Policy, Rate};
use crate::fingerprint::Fingerprint;
use crate::limit::algorithm::{Purpose, Receipt};
use crate::limit::charge::Ticket;
use crate::limit::fleet::store::{Action, Op};
use crate::limit::rule::{Claim, Rule};

/// Keys and arguments. Run twice in a row, they make the script use every command that it has: a
/// sliding log is charged, added to, refunded, reset and charged again. The keys are the probe's, not a client's.
pub fn sample_call(layout: &Layout, tag: usize) -> (Vec<Bytes>, Vec<Bytes>) {
    let budget = Budget::SlidingLog(Rate { permits: 9, window: Duration::from_secs(60) });
    let rule = Rule::new("probe", &budget, Policy::default());
    let claim = Claim { rule: &rule, client: Fingerprint::of(""), cost: 1 };
    let take = Action::Take { purpose: Purpose::Spend, charge: true };
    let ops = [take, Action::Add { until: None }, Action::Refund(Receipt::default()), Action::Reset, take]
        .map(|action| Op::one(action, claim, Ticket(1)));
    let keys = ["state", "log"].map(|part| format!("{}:{part}", layout.probe_key(tag)).into());
    (keys.into(), vec![wire::encode(layout, None, &ops, 0, || 0).batch])
}
