//! Conditions, verified tokens and keys from the body.

mod bodies;
mod commands;
mod conditions;
mod issuer;
mod properties;
mod recipes;
mod tokens;

use crate::support::Call;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

/// The status of each call, made one after another.
async fn statuses(calls: impl IntoIterator<Item = Call>) -> Vec<u16> {
    let mut statuses = Vec::new();
    for call in calls {
        statuses.push(call.await.status);
    }
    statuses
}
