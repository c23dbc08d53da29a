//! Every way that a request can take through a server.
//!
//! nginx runs a small program for each request, and routes are a list whose first match wins. To get
//! from one to the other, the program is run on a request of which nothing is known. Whenever it asks
//! about the request, the answer is chosen: "yes" on one run, and "no" on a later one. Each run gives
//! a route whose condition is the questions that got a "yes". Those that got a "no" need no mention,
//! since the routes before it took every request that would have said "yes".

use super::condition::{Condition, Test};

/// The choices of one run.
#[derive(Default)]
pub struct Way {
    /// What was chosen at each fork, and from how many. A run repeats those of the one before it.
    forks: Vec<(usize, usize)>,
    passed: usize,
    condition: Condition,
    refuted: Vec<Test>,
    is_impossible: bool,
}

impl Way {
    pub fn holds(&mut self, test: Test) -> bool {
        if let Some(holds) = self.decides(&test) {
            return holds;
        }
        if self.choose(2) == 0 {
            self.assume(test);
            return true;
        }
        self.refuted.push(test);
        false
    }

    /// One of `count` cases, of which the first that fits a request takes it. The caller then assumes
    /// what makes it fit, and the last must fit every request.
    pub fn choose(&mut self, count: usize) -> usize {
        if self.passed == self.forks.len() {
            self.forks.push((0, if self.is_impossible { 1 } else { count }));
        }
        self.passed += 1;
        self.forks[self.passed - 1].0
    }

    pub fn assume(&mut self, test: Test) {
        self.is_impossible |= self.decides(&test) == Some(false) || !self.condition.add(test);
    }

    fn decides(&self, test: &Test) -> Option<bool> {
        let refutes = |refuted: &Test| {
            refuted.attribute == test.attribute && refuted.expected.given(&test.expected) == Some(true)
        };
        if self.refuted.iter().any(refutes) { Some(false) } else { self.condition.decides(test) }
    }
}

/// The outcome of each way through `run`, in the order in which to try them. `None` past `most` ways.
pub fn explore<T: PartialEq>(most: usize, mut run: impl FnMut(&mut Way) -> T) -> Option<Vec<(Condition, T)>> {
    let (mut found, mut forks): (Vec<(Condition, T)>, _) = (Vec::new(), Vec::new());
    for _ in 0..most {
        let mut way = Way { forks, ..Way::default() };
        let outcome = run(&mut way);
        if !way.is_impossible {
            // A question whose answers lead to the same place needs no route of its own.
            while found
                .pop_if(|(condition, last)| *last == outcome && condition.implies(&way.condition))
                .is_some()
            {}
            found.push((way.condition, outcome));
        }
        forks = way.forks;
        while forks.pop_if(|(chosen, count)| *chosen + 1 == *count).is_some() {}
        match forks.last_mut() {
            Some((chosen, _)) => *chosen += 1,
            None => return Some(found),
        }
    }
    None
}
