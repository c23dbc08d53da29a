//! The bytes of one request, in both directions, under the limits that count them.

use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::task::JoinSet;

use super::used::Used;
use crate::limit::Flow;

/// Small frames are charged together, in blocks of up to this many bytes.
const LARGEST_BLOCK: u64 = 16 * 1024;

/// Dropping it charges the last block.
#[derive(Default)]
pub struct Transfer {
    /// These are charged before bytes pass.
    paced: Vec<Flow>,
    /// These are charged afterwards.
    counted: Vec<Flow>,
    used: Vec<Rc<Used>>,
    passed: Cell<u64>,
    /// The bytes charged to `counted` so far, apart from the first, which admission charged.
    charged: Cell<u64>,
}

/// One direction of a [`Transfer`].
pub(super) struct Throttle {
    transfer: Rc<Transfer>,
    /// For each paced flow, the bytes that are paid for and have yet to pass.
    paid: Vec<u64>,
    /// Waits for the first flow that has none. It is a task, since a body that is not polled must not
    /// keep its place in line.
    turn: Option<JoinSet<u64>>,
}

impl Transfer {
    pub fn charge_to(&mut self, flow: Flow, used: Option<Rc<Used>>) {
        if flow.is_paced() { &mut self.paced } else { &mut self.counted }.push(flow);
        self.used.extend(used);
    }

    /// Counts bytes that pass with no throttle, and so are not slowed.
    pub fn add(&self, bytes: u64) {
        self.paced.iter().for_each(|flow| flow.add(bytes));
        self.count(bytes);
    }

    fn count(&self, bytes: u64) {
        self.passed.update(|passed| passed + bytes);
        self.used.iter().for_each(|used| used.amount.set(self.passed.get()));
        if self.uncharged() >= self.block() {
            self.charge();
        }
    }

    /// It grows with the transfer, so that it is never a large part of it.
    fn block(&self) -> u64 {
        (self.passed.get() / 64).min(LARGEST_BLOCK)
    }

    fn uncharged(&self) -> u64 {
        self.passed.get().saturating_sub(self.charged.get() + 1)
    }

    fn charge(&self) {
        let bytes = self.uncharged();
        if bytes > 0 {
            self.charged.update(|charged| charged + bytes);
            self.counted.iter().for_each(|flow| flow.add(bytes));
        }
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.charge();
    }
}

impl Throttle {
    pub fn new(transfer: &Rc<Transfer>) -> Self {
        Self { transfer: transfer.clone(), paid: vec![0; transfer.paced.len()], turn: None }
    }

    /// How many of `wanted` bytes may pass now. It is zero only if `wanted` is.
    pub fn poll_allow(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<usize> {
        let mut allowed = wanted as u64;
        for (flow, paid) in self.transfer.paced.iter().zip(&mut self.paid) {
            while *paid == 0 && allowed > 0 {
                let block = allowed.max(self.transfer.block());
                if let Some(turn) = &mut self.turn {
                    *paid = ready!(turn.poll_join_next(cx)).and_then(Result::ok).unwrap_or(allowed);
                    self.turn = None;
                } else if let Some(taken) = flow.try_take(block) {
                    *paid = taken;
                } else {
                    self.turn = Some(JoinSet::from_iter([flow.clone().take(block)]));
                }
            }
            allowed = allowed.min(*paid);
        }
        Poll::Ready(allowed as usize)
    }

    /// Notes that `bytes` have passed, which were allowed.
    pub fn passed(&mut self, bytes: usize) {
        self.paid.iter_mut().for_each(|paid| *paid -= bytes as u64);
        self.transfer.count(bytes as u64);
    }
}
