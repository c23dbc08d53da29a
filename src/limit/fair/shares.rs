//! Who holds one key's slots on this replica, and in which order those who wait should get them.
//!
//! Each class is a tree of groups, their clients, and those clients' waiting requests. At each level the
//! next slot goes to the member that holds the fewest, and a full queue drops from the member that has the
//! most waiting. A group is an address if clients can be made up, and otherwise just one client.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::precedence::Precedence;
use super::ranking::Ranking;
use crate::limit::caller::Source;

#[derive(Default)]
pub struct Shares {
    classes: BTreeMap<u8, Share>,
    /// Each client's group, and how many of its requests hold or wait. A client stays in the group that
    /// it came in with, so that one with many addresses still has one share.
    groups: HashMap<u64, (u64, usize)>,
}

/// A client's place in the trees.
#[derive(Clone, Copy)]
pub struct Member {
    class: u8,
    group: u64,
    client: u64,
}

#[derive(Default)]
struct Share {
    held: usize,
    waiting: usize,
    members: HashMap<u64, Share>,
    /// Both rank only the members that wait.
    by_held: Ranking,
    by_waiting: Ranking,
}

impl Shares {
    /// Counts a request that waits as `ticket`, or with none, one that holds a slot.
    pub fn add(&mut self, precedence: Precedence, source: Source, ticket: Option<u64>) -> Member {
        let Precedence { class, client, .. } = precedence;
        let own_group = source.filter(|_| precedence.is_forgeable).unwrap_or(client);
        let (group, requests) = self.groups.entry(client).or_insert((own_group, 0));
        *requests += 1;
        let member = Member { class, group: *group, client };
        self.change(member, ticket, |count| *count += 1);
        member
    }

    /// Undoes [`add`](Self::add).
    pub fn remove(&mut self, member: Member, ticket: Option<u64>) {
        self.change(member, ticket, |count| *count -= 1);
        if let Entry::Occupied(mut entry) = self.groups.entry(member.client) {
            entry.get_mut().1 -= 1;
            if entry.get().1 == 0 {
                entry.remove();
            }
        }
    }

    fn change(&mut self, Member { class, group, client }: Member, ticket: Option<u64>, step: fn(&mut usize)) {
        let share = self.classes.entry(class).or_default();
        match ticket {
            Some(ticket) => share.change(&[group, client, ticket], &|share| step(&mut share.waiting)),
            None => share.change(&[group, client], &|share| step(&mut share.held)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The ticket that is served next.
    pub fn first(&self) -> Option<u64> {
        self.classes.values().find_map(|class| class.descend(|share| share.by_held.first()))
    }

    /// That ticket's class, and how many slots its group holds.
    pub fn first_class_and_held(&self) -> Option<(u8, usize)> {
        let mut classes = self.classes.iter();
        classes.find_map(|(&class, share)| Some((class, share.members.get(&share.by_held.first()?)?.held)))
    }

    /// The ticket that a full queue drops.
    pub fn last(&self) -> Option<u64> {
        self.classes.values().rev().find_map(|class| class.descend(|share| share.by_waiting.last()))
    }
}

impl Share {
    /// Applies `change` here and to each member down `path`.
    fn change(&mut self, path: &[u64], change: &impl Fn(&mut Self)) {
        change(self);
        let Some((&id, rest)) = path.split_first() else { return };
        let member = self.members.entry(id).or_default();
        let before = member.ranks();
        member.change(rest, change);
        let after = member.ranks();
        if member.held + member.waiting == 0 {
            self.members.remove(&id);
        }
        self.by_held.shift(id, before.0, after.0);
        self.by_waiting.shift(id, before.1, after.1);
    }

    fn ranks(&self) -> (Option<usize>, Option<usize>) {
        (self.waiting > 0).then_some((self.held, self.waiting)).unzip()
    }

    fn descend(&self, choose: fn(&Self) -> Option<u64>) -> Option<u64> {
        let id = choose(self)?;
        self.members.get(&id)?.descend(choose).or(Some(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each request is a class, an address and a client. Its position is its ticket.
    fn waiting(requests: &[(u8, u64, u64)], is_forgeable: bool) -> (Shares, Vec<(Precedence, u64, Member)>) {
        let mut shares = Shares::default();
        let join = |(ticket, &(class, address, client))| {
            let precedence = Precedence { class, client, is_forgeable, ..Precedence::default() };
            (precedence, address, shares.add(precedence, Some(address), Some(ticket)))
        };
        let joined = (0..).zip(requests).map(join).collect();
        (shares, joined)
    }

    /// The order in which they get slots, if nobody gives one back.
    fn served(requests: &[(u8, u64, u64)], is_forgeable: bool) -> Vec<u64> {
        let ((mut shares, joined), mut holders) = (waiting(requests, is_forgeable), Vec::new());
        let order = Vec::from_iter(std::iter::from_fn(|| {
            let ticket = shares.first()?;
            let (precedence, address, member) = joined[ticket as usize];
            holders.push(shares.add(precedence, Some(address), None));
            shares.remove(member, Some(ticket));
            Some(ticket)
        }));
        holders.into_iter().for_each(|member| shares.remove(member, None));
        assert!(shares.is_empty() && shares.classes.values().all(|class| class.members.is_empty()));
        order
    }

    #[test]
    fn the_highest_class_goes_first_and_in_it_whoever_holds_fewest() {
        let requests = [(1, 9, 1), (1, 9, 1), (1, 9, 1), (1, 9, 2), (1, 9, 2), (0, 9, 3), (0, 9, 3)];
        assert_eq!(served(&requests, true), [5, 6, 0, 3, 1, 4, 2]);
    }

    #[test]
    fn made_up_clients_share_the_place_of_their_address() {
        let requests = [(0, 8, 1), (0, 8, 2), (0, 8, 3), (0, 9, 4), (0, 9, 4)];
        assert_eq!(served(&requests, true), [0, 3, 1, 4, 2]);
        assert_eq!(served(&requests, false), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn a_client_gains_nothing_from_more_addresses() {
        assert_eq!(served(&[(0, 6, 1), (0, 7, 1), (0, 8, 1), (0, 9, 2)], true), [0, 3, 1, 2]);
    }

    #[test]
    fn a_full_queue_drops_the_newest_of_the_heaviest_in_the_lowest_class() {
        let requests = [(0, 7, 1), (0, 7, 1), (0, 7, 1), (1, 8, 2), (1, 8, 3), (1, 8, 3), (1, 9, 4)];
        let (mut shares, joined) = waiting(&requests, true);
        let dropped = std::iter::from_fn(|| {
            shares.last().inspect(|&ticket| shares.remove(joined[ticket as usize].2, Some(ticket)))
        });
        assert_eq!(Vec::from_iter(dropped), [5, 4, 3, 6, 2, 1, 0]);
    }
}
