//! How a budget is enforced, and which options go together. The file and the library are both
//! checked by these rules.

use std::time::Duration;

use strum::{EnumIter, IntoStaticStr};

use super::budget::Budget;

/// How a budget is enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Policy {
    pub scope: Scope,
    pub on_store_failure: OnStoreFailure,
    /// Zero refuses at once.
    pub max_wait: Duration,
    /// Zero bans nobody.
    pub ban: Duration,
    pub shadow: bool,
    /// A charge is undecided until the response is known: set by `count_status`.
    pub refundable: bool,
    pub charging: Charging,
    /// Each replica may lower a concurrency as far as this: set by `adaptive`.
    pub adaptive_min: Option<u64>,
}

/// When a request's cost is known. It follows from a limit's `measure`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Charging {
    #[default]
    UpFront,
    /// When it ends. Until then a reservation stands in for it.
    Reserved,
    /// Piece by piece, while it runs.
    AsUsed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Scope {
    #[default]
    Shared,
    Local,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum OnStoreFailure {
    Local,
    /// While Redis is away, each replica admits its share of what the client had left, by where that
    /// client's requests went.
    #[default]
    Share,
    Allow,
    Deny,
}

/// An option that would have no effect beside the others, so that setting it is a mistake.
pub(crate) struct IneffectiveOption {
    /// Its key in the file.
    pub key: &'static str,
    /// Whether it differs from the default. A file may not even spell the default out.
    pub is_set: bool,
    /// Completes "has no effect".
    pub because: &'static str,
    /// What to write in the file.
    pub fix: &'static str,
}

impl Policy {
    pub(crate) fn ineffective_options(&self, budget: &Budget) -> Vec<IneffectiveOption> {
        let max_wait = ("max_wait", !self.max_wait.is_zero());
        let ban = ("ban", !self.ban.is_zero());
        let count_status = ("count_status", self.refundable);
        let on_store_failure = ("on_store_failure", self.on_store_failure != OnStoreFailure::default());

        let mut options = Vec::new();
        let mut add =
            |(key, is_set), because, fix| options.push(IneffectiveOption { key, is_set, because, fix });
        match budget {
            Budget::TokenBucket { .. } | Budget::LeakyBucket { .. } => {}
            Budget::Concurrency(_) => {
                for option in [ban, count_status] {
                    add(option, "on a concurrency limit", "remove it, or add a rate limit beside this one");
                }
            }
            _ => add(
                max_wait,
                "on a window, which has no queue",
                "use `algorithm: leaky_bucket` or `token_bucket`",
            ),
        }
        if self.adaptive_min.is_some() {
            for key in ["scope", "on_store_failure"] {
                add((key, false), "with `adaptive`, which each replica keeps alone", "remove it");
            }
        }
        if self.scope == Scope::Local {
            add(on_store_failure, "with `scope: local`, which never asks Redis", "remove one");
        }
        if self.charging == Charging::AsUsed {
            add(count_status, "on bytes, which are charged as they pass", "remove it");
            if budget.is_bucket() {
                for option in [max_wait, ban] {
                    add(
                        option,
                        "on a bucket of bytes, which slows a stream and refuses nothing",
                        "remove it",
                    );
                }
            }
        }
        if !self.max_wait.is_zero() {
            add(count_status, "on a limit that queues, as a wait cannot be refunded", "set `max_wait: 0s`");
        }
        options
    }
}
