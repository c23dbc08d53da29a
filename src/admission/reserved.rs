//! The first round of a request's limits, while the second waits for its body.

use super::decision::Decision;
use super::rejection::Rejection;
use crate::limit::Outcome;

/// An admission whose charges can still go back. Dropping it lets them stand, since the client
/// has then left half-way through a body that we were reading.
pub struct Reserved<'a>(Decision<'a>);

impl<'a> Reserved<'a> {
    /// `first` is from [`Decision::reserve`].
    pub fn new(first: Decision<'a>) -> Self {
        Self(first)
    }

    /// The decision on both rounds. All are charged, or none.
    pub fn followed_by(mut self, mut second: Decision<'a>) -> Decision<'a> {
        let mut reservation = self.0.take_reservation();
        if second.outcome() == Outcome::Admitted {
            reservation.keep();
            second.reservation = reservation.followed_by(second.take_reservation());
        }
        second.put_after(&self.0);
        second
    }

    /// A request that is denied, or that fails through no fault of its own, is charged nothing.
    pub fn rejected(mut self, why: &Rejection) {
        let mut reservation = self.0.take_reservation();
        if *why != Rejection::Denied && why.status().is_client_error() {
            reservation.keep();
            reservation.settle(self.0.limits, why.status().as_u16());
        }
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.0.reservation.keep();
    }
}
