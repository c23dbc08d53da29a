//! Decides whether a request may pass.
//!
//! A request can come in by the proxy, a decider, the tower layer, `explain` or `replay`, and they must not
//! disagree. So all of them call this module, which knows no socket, body or upstream. Its steps
//! run one way:
//!
//! 1. [`HeaderFilter`] drops the fields that must not be believed, and finds the client's address.
//! 2. [`Rulebook::route`] finds the route of a request's [`Head`].
//! 3. [`Rulebook::claims`] reads its [`Attributes`], and makes a [`Claim`] on each limit.
//! 4. [`Decision::ask`] puts the claims to the limiter.
//! 5. A [`Responder`] tells the client of the decision, and a [`Record`] tells the operator.
//! 6. The [`Reservation`] of an admitted request is settled by its response.

mod attributes;
mod client_address;
mod condition;
mod cost;
mod decision;
mod domains;
mod entries;
mod fields;
mod header_filter;
mod key;
#[cfg(feature = "server")]
mod labeller;
mod limit;
#[cfg(feature = "server")]
mod llm_reply;
#[cfg(feature = "server")]
mod logged_headers;
mod lookup;
mod members;
mod own_usage;
mod precedence;
mod quota;
#[cfg(feature = "server")]
mod record;
#[cfg(feature = "server")]
mod recorder;
mod redaction;
mod rejection;
mod reply;
mod reply_format;
mod request_id;
mod reservation;
mod reserved;
mod responder;
mod rulebook;
mod shortlist;
mod template;

pub use attributes::{Attributes, Head, Value, Values};
pub use client_address::{X_FORWARDED_FOR, address_header, client_address};
pub use decision::{Action, ClaimResult, Decision, assign_plans};
pub use domains::Match;
pub use entries::Entry;
pub use fields::{Fields, WholeBody};
pub use header_filter::{Arrival, HeaderFilter};
#[cfg(feature = "server")]
pub use labeller::{Labeller, put_label};
pub use limit::{Claim, Claims, Client, CompiledLimit, Plan, Treatment};
pub use lookup::LookupError;
pub use own_usage::{own_claims, own_usage};
#[cfg(feature = "server")]
pub use record::Record;
#[cfg(feature = "server")]
pub use recorder::{Recorder, Sinks};
pub use rejection::{Rejection, Source};
pub use reply::Reply;
pub use reply_format::ReplyFormat;
pub use request_id::RequestId;
pub use reservation::Reservation;
pub use reserved::Reserved;
pub use responder::Responder;
pub use rulebook::{Routed, Rulebook};
pub use shortlist::Shortlist;
pub use template::TemplateValues;
