//! The names of keys in Redis. They are stored data: a change needs a new version and a migration.

use crate::fingerprint::Fingerprint;
use crate::limit::rule::Rule;

const VERSION: &str = "v1";

/// Clients are spread over these hash tags, one in each sixteenth of Cluster's slots. They are few
/// so that batches still form, and chosen by the client alone so that its limits share a slot.
pub const TAGS: [&str; 16] =
    ["u0", "qp", "dj", "wz", "d2", "pv", "uh", "iy", "ly", "h9", "uv", "q6", "9s", "qn", "dt", "ha"];

/// Ends the name of the sorted set that goes with a state.
pub const SET_SUFFIX: &[u8] = b":set";

pub struct Layout {
    root: String,
}

impl Layout {
    pub fn new(prefix: &str) -> Self {
        Self { root: format!("{prefix}{VERSION}:") }
    }

    pub fn write_state_key(&self, key: &mut impl bytes::BufMut, rule: &Rule, client: Fingerprint) {
        for part in [&self.root, "limit:{", TAGS[tag_of(client)], "}:", &rule.state_name, ":"] {
            key.put_slice(part.as_bytes());
        }
        key.put_slice(&client.hex());
    }

    /// Where a replica's calls on a shard leave their replies.
    pub fn reply_key(&self, tag: usize, replica: u64, thread: usize, place: u32) -> String {
        format!("{}reply:{{{}}}:{replica:016x}:{thread}:{place}", self.root, TAGS[tag])
    }

    /// What `SCAN` matches to find the states of `rule`, and their sorted sets.
    pub fn state_pattern(&self, rule: &Rule) -> String {
        let literal = |text: &str| String::from_iter(text.chars().flat_map(|c| ['\\', c]));
        format!("{}limit:{{??}}:{}:*", literal(&self.root), literal(&rule.state_name))
    }

    /// The client of a key that the pattern of `rule` matched. Another limit's name may start like this
    /// rule's, so the key must also be as long as this rule's are.
    pub fn client_of(&self, key: &[u8], rule: &Rule) -> Option<Fingerprint> {
        let start = self.root.len() + "limit:{..}:".len() + rule.state_name.len() + ":".len();
        str::from_utf8(key.get(start..)?).ok()?.parse().ok()
    }

    pub fn label_key(&self, limit: &str, client: Fingerprint) -> String {
        format!("{}label:{{{}}}:{limit}:{client}", self.root, TAGS[tag_of(client)])
    }

    pub fn assignments_key(&self) -> String {
        format!("{}plans:{{{}}}", self.root, TAGS[0])
    }

    pub fn probe_key(&self, tag: usize) -> String {
        format!("{}probe:{{{}}}", self.root, TAGS[tag])
    }

    /// The notes and their deadlines, both under the first tag.
    pub fn board_keys(&self, board: &str) -> [String; 2] {
        ["notes", "until"].map(|part| format!("{}board:{{{}}}:{board}:{part}", self.root, TAGS[0]))
    }
}

pub fn tag_of(client: Fingerprint) -> usize {
    (client.bits() >> 124) as usize
}

pub fn slot_of(tag: usize) -> u16 {
    fred::util::redis_keyslot(TAGS[tag].as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limit::algorithm::tests::{rule, sliding_window};

    #[test]
    fn each_tag_has_its_own_sixteenth_of_the_slots() {
        assert!((0..TAGS.len()).all(|tag| usize::from(slot_of(tag) / 1024) == tag));
    }

    #[test]
    fn version_1_names_stay_as_released() {
        let mut key = Vec::new();
        let rule = rule(sliding_window(100, 60));
        Layout::new("tidegate:").write_state_key(&mut key, &rule, Fingerprint::of("a"));
        assert_eq!(
            String::from_utf8(key).unwrap(),
            "tidegate:v1:limit:{h9}:l:sw:60000:9aaff293c99a26b660528515015a54a8"
        );
    }
}
