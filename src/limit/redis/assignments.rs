//! Assignments as `lua/assignments.lua` takes and gives them.

use std::sync::LazyLock;

use bytes::Bytes;
use fred::types::Value;

use super::client::Redis;
use super::error::StoreError;
use super::script::Script;
use crate::limit::assignment::Assignment;

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../../lua/assignments.lua")));

/// Either keeps a call to about a millisecond of Redis's time.
const READ_AT_ONCE: usize = 500;
const WRITTEN_AT_ONCE: usize = 50;

/// A change's place in the order, and whose it is.
#[derive(Default)]
pub struct Position {
    pub number: i64,
    id: String,
}

impl Redis {
    /// The changes after `last_seen`, which moves on. `None` if Redis has lost that change.
    pub async fn read_assignments(
        &self,
        last_seen: &mut Option<Position>,
    ) -> Result<Option<Vec<Assignment>>, StoreError> {
        let mut changes = Vec::new();
        loop {
            let (id, number) = last_seen.as_ref().map_or(("", 0), |seen| (&seen.id, seen.number));
            let words = ["read".into(), id.into(), digits(number), READ_AT_ONCE.to_string()];
            let Value::Array(members) = self.on_assignments(words).await? else { return Ok(None) };
            for member in &members {
                let (position, change) = member.as_str().and_then(|text| decode(&text)).ok_or(StoreError)?;
                changes.push(change);
                *last_seen = Some(position);
            }
            if members.len() < READ_AT_ONCE {
                return Ok(Some(changes));
            }
        }
    }

    pub async fn write_assignments(
        &self,
        changes: impl Iterator<Item = &Assignment>,
    ) -> Result<(), StoreError> {
        for some in Vec::from_iter(changes).chunks(WRITTEN_AT_ONCE) {
            let words = Vec::from_iter(some.iter().flat_map(|change| encode(change)));
            self.on_assignments(["write".into()].into_iter().chain(words)).await?;
        }
        Ok(())
    }

    async fn on_assignments(&self, words: impl IntoIterator<Item = String>) -> Result<Value, StoreError> {
        let words = Vec::from_iter(words.into_iter().map(Bytes::from));
        self.eval(0, &SCRIPT, &[self.layout().assignments_key().into()], &words).await.map_err(|_| StoreError)
    }
}

fn digits(number: i64) -> String {
    format!("{number:016}")
}

fn encode(Assignment { limit, client, plan, address, ends, written }: &Assignment) -> [String; 4] {
    let rest = [plan, address].map(|text| text.as_deref().unwrap_or_default()).join("\0");
    [format!("{client}:{limit}"), digits(*written), digits(ends.unwrap_or(0)), rest]
}

/// `change:NUMBER WRITTEN ENDS HASH:LIMIT`, then the plan and the address, each after a zero byte.
fn decode(member: &str) -> Option<(Position, Assignment)> {
    let mut words = member.strip_prefix("change:")?.splitn(4, ' ');
    let mut number = || words.next()?.parse::<i64>().ok();
    let (number, written, ends) = (number()?, number()?, number()?);
    let mut texts = words.next()?.split('\0');
    let id = texts.next()?;
    let (client, limit) = id.split_once(':')?;
    let mut text = || texts.next().filter(|text| !text.is_empty()).map(Box::from);
    let (plan, address, ends) = (text(), text(), (ends > 0).then_some(ends));
    let change =
        Assignment { limit: limit.into(), client: client.parse().ok()?, plan, address, ends, written };
    Some((Position { number, id: id.into() }, change))
}
