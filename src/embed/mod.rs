//! Limits inside your own application, with no proxy in front.
//!
//! Open a [`Store`], name a [`Limit`] on it, and ask whether a key may spend a cost. On Redis the
//! count is exact across processes, and is shared with any Tidegate proxy that has a limit of the
//! same name, algorithm and window.
//!
//! ```
//! use std::time::Duration;
//! use tidegate::embed::{Budget, Denied, Rate, Store};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = Store::memory(); // or Store::redis("redis://127.0.0.1:6379").await?
//! let rate = Rate { permits: 10, window: Duration::from_secs(3600) };
//! let exports = store.limit("exports", Budget::SlidingWindow(rate))?;
//!
//! assert_eq!(exports.check("alice", 8).await?.remaining, 2);
//! assert!(matches!(exports.check("alice", 3).await, Err(Denied::Limited { .. })));
//! assert!(exports.check("bob", 3).await.is_ok());
//! # Ok(())
//! # }
//! ```
//!
//! [`LimitLayer`] puts a limit in front of any tower HTTP service, and [`MeasuredLimit`] counts a cost that
//! is known only afterwards.

mod layer;
mod limit;
mod measured;
mod store;

pub use crate::body::Body;
pub use crate::config::{Budget, InvalidRedis, OnStoreFailure, Period, Policy, Rate, Redis, Scope};
pub use crate::limit::SetupError;
pub use layer::{LimitLayer, LimitService};
pub use limit::{Admitted, Denied, Key, Limit};
pub use measured::{MeasuredLimit, Reservation};
pub use store::{InvalidLimit, OpenError, Store};

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
