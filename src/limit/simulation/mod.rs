//! Fleets of real limiters on paused time, with clocks that disagree and a store that misbehaves.
//!
//! `store` stands in for Redis and the network, and `fleet` sends requests and records what became of
//! them. `random_runs` mixes every option with every fault, and the other files each press one promise.

mod calm;
mod fleet;
mod losses;
mod measures;
mod outages;
mod pressure;
mod random_runs;
#[cfg(feature = "server")]
mod respelling;
mod store;
