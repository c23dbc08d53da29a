//! Which of many guards a request might pass, without asking each.
//!
//! A limit for each of a hundred tenants must not cost every request a hundred tests. So each
//! alternative of a `when` is filed under the values that one of its tests expects. A request reads
//! each attribute once and looks its value up. Only the guards that turn up are then tested.

use std::collections::BTreeSet;

use foldhash::HashMap;
use http::HeaderName;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::attributes::Attributes;
use crate::config::{Attribute, Expected, Guard, Segment, Test};
use crate::pattern::{Pattern, PatternError, PatternSet, Subject, TooManyPatterns};

/// A test with more values is one lookup as it stands, and is not worth a copy.
const MOST_FILED: usize = 1024;

/// Positions in the list of guards, in order.
pub type Positions = SmallVec<[usize; 8]>;

#[derive(Default)]
pub struct Shortlist {
    /// The guards that are not filed.
    always: Positions,
    /// A request has few headers, so these are found from its side.
    by_header: HashMap<HeaderName, Index>,
    by_attribute: Vec<Index>,
}

/// The guards that are filed under one attribute.
struct Index {
    attribute: Attribute,
    all: Vec<usize>,
    /// By whole value. For a path, by the fixed segments that a prefix begins with.
    by_value: HashMap<Box<[u8]>, Vec<usize>>,
    by_network: HashMap<IpNet, Vec<usize>>,
    /// Of those beginnings in bytes, or of those networks in bits.
    lengths: BTreeSet<usize>,
    when_present: Vec<usize>,
    by_pattern: Vec<(Pattern, usize)>,
    patterns: Option<PatternSet>,
}

impl Shortlist {
    /// Fails only if the patterns on one attribute are too large together.
    pub fn new<'a>(guards: impl Iterator<Item = &'a Guard> + Clone) -> Result<Self, PatternError> {
        // Of an alternative's tests, the one that the fewest others share tells it apart best.
        let mut shared = HashMap::<_, usize>::default();
        for test in guards.clone().flat_map(|guard| &guard.when).flat_map(|when| when.tests()) {
            *shared.entry((&test.attribute, sample(test))).or_default() += 1;
        }
        let rarest = |tests: &'a Vec<Test>| {
            let fileable = tests.iter().filter(|test| is_fileable(test));
            fileable.min_by_key(|test| shared[&(&test.attribute, sample(test))])
        };

        let (mut shortlist, mut indexes) = (Self::default(), HashMap::default());
        for (position, guard) in guards.enumerate() {
            let tests: Option<Vec<_>> =
                guard.when.as_ref().and_then(|it| it.alternatives.iter().map(rarest).collect());
            shortlist.always.extend(tests.is_none().then_some(position));
            for Test { attribute, expected } in tests.into_iter().flatten() {
                indexes.entry(attribute).or_insert_with(|| Index::new(attribute)).file(expected, position);
            }
        }
        for (attribute, mut index) in indexes {
            index.compile()?;
            match attribute {
                Attribute::Header(name) if !name.as_str().contains('_') => {
                    _ = shortlist.by_header.insert(name.clone(), index)
                }
                _ => shortlist.by_attribute.push(index),
            }
        }
        Ok(shortlist)
    }

    /// Every guard that the request passes, or that has no answer for it, is among these.
    pub fn of(&self, request: &Attributes) -> Positions {
        let mut found = Positions::from_slice(&self.always);
        if self.by_header.is_empty() && self.by_attribute.is_empty() {
            return found;
        }
        let mut search = |index: &Index| index.search(request, &mut found);
        self.by_attribute.iter().for_each(&mut search);
        if self.by_header.len() <= request.head.headers.keys_len() || request.is_unlogged.is_some() {
            self.by_header.values().for_each(search);
        } else {
            request.head.headers.keys().filter_map(|name| self.by_header.get(name)).for_each(search);
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

impl Index {
    fn new(attribute: &Attribute) -> Self {
        Self {
            attribute: attribute.clone(),
            all: Vec::new(),
            by_value: HashMap::default(),
            by_network: HashMap::default(),
            lengths: BTreeSet::new(),
            when_present: Vec::new(),
            by_pattern: Vec::new(),
            patterns: None,
        }
    }

    fn file(&mut self, expected: &Expected, position: usize) {
        self.all.push(position);
        match expected {
            Expected::OneOf(values) => {
                for value in &values.0 {
                    self.by_value.entry(value.clone()).or_default().push(position);
                }
            }
            Expected::Under(prefixes) => {
                for beginning in prefixes.iter().map(|prefix| fixed_beginning(prefix)) {
                    self.lengths.insert(beginning.len());
                    self.by_value.entry(beginning.into()).or_default().push(position);
                }
            }
            Expected::InNetworks(networks) => {
                for &network in networks.all() {
                    self.lengths.insert(network.prefix_len().into());
                    self.by_network.entry(network).or_default().push(position);
                }
            }
            Expected::Matches(regex) => self.by_pattern.push((regex.clone(), position)),
            Expected::Present(_) => self.when_present.push(position),
        }
    }

    fn compile(&mut self) -> Result<(), PatternError> {
        if !self.by_pattern.is_empty() {
            let patterns = self.by_pattern.iter().map(|(pattern, _)| pattern.clone());
            self.patterns = Some(PatternSet::new(patterns.collect())?);
        }
        Ok(())
    }

    fn search(&self, request: &Attributes, found: &mut Positions) {
        let mut add = |positions: Option<&Vec<usize>>| found.extend(positions.into_iter().flatten().copied());
        if !self.by_network.is_empty() {
            let around = |&bits: &usize| IpNet::new(request.head.address, bits as u8).ok();
            return self
                .lengths
                .iter()
                .filter_map(around)
                .for_each(|it| add(self.by_network.get(&it.trunc())));
        }
        let Ok(values) = request.read(&self.attribute) else { return add(Some(&self.all)) };
        for value in &values {
            found.extend_from_slice(&self.when_present);
            let beginnings = self.lengths.iter().map_while(|&length| value.get(..length));
            found.extend(
                beginnings.chain([&**value]).filter_map(|it| self.by_value.get(it)).flatten().copied(),
            );
            let Some(patterns) = &self.patterns else { continue };
            match patterns.matching(&Subject::new(value)) {
                Ok(matching) => found.extend(matching.map(|at| self.by_pattern[at].1)),
                Err(TooManyPatterns) => found.extend_from_slice(&self.all),
            }
        }
    }
}

fn is_fileable(test: &Test) -> bool {
    match &test.expected {
        Expected::OneOf(values) => values.0.len() <= MOST_FILED,
        Expected::InNetworks(networks) => networks.all().len() <= MOST_FILED,
        Expected::Present(present) => *present && test.attribute.may_be_missing(),
        Expected::Under(_) | Expected::Matches(_) => true,
    }
}

/// One of the values that a test expects. Tests with the same sample are taken to be alike.
fn sample(test: &Test) -> Option<Vec<u8>> {
    match &test.expected {
        Expected::OneOf(values) => values.0.iter().min().map(|value| value.to_vec()),
        Expected::InNetworks(networks) => networks.all().first().map(|network| network.to_string().into()),
        Expected::Under(prefixes) => prefixes.first().map(|prefix| fixed_beginning(prefix)),
        Expected::Matches(regex) => Some(regex.as_str().into()),
        Expected::Present(_) => None,
    }
}

/// A prefix in its matched form, up to its first `*`.
fn fixed_beginning(prefix: &[Segment]) -> Vec<u8> {
    let names = prefix.iter().map_while(|segment| match segment {
        Segment::Literal(name) => Some([b"/", &name[..]].concat()),
        Segment::Any => None,
    });
    names.flatten().collect()
}
