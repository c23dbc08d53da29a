//! Reads envoyproxy/ratelimit's files into a tree of descriptors for each domain.

use std::collections::HashSet;
use std::path::Path;

use indexmap::IndexMap;

use crate::config::declare::*;
use crate::config::{ANY_DOMAIN, foreign_yaml};

section!(FileFields {
    domain: String = word(), "";
    descriptors: Vec<Node> = items(), "";
});

section!(DescriptorFields {
    key: String = word(), "";
    value: String = text().read_by(value).or(""), "";
    rate_limit: Node = text(), "";
    descriptors: Vec<Node> = items(), "";
    shadow_mode: bool = flag(), "";
    share_threshold: bool = flag(), "";
    quota_mode: bool = flag(), "";
    metadata: Node = text(), "";
    detailed_metric: bool = flag(), "";
    value_to_metric: bool = flag(), "";
});

section!(RateLimitFields {
    unit: &'static str = parsed(window), "";
    requests_per_unit: u32 = number(0, u32::MAX.into()).or(0), "";
    unlimited: bool = flag(), "";
    name: Option<String> = word().optional(), "";
    replaces: Vec<Node> = items(), "";
});

section!(ReplacedFields {
    name: String = word(), "";
});

pub struct Descriptor {
    pub key: String,
    /// Empty for any value. A `*` in it stands for any text.
    pub value: String,
    /// All the values that the wildcard matches count as one.
    pub share_threshold: bool,
    pub limit: Option<RateLimit>,
    pub children: Vec<Descriptor>,
}

pub struct RateLimit {
    /// As `proxy.yaml` spells it. `None` is unlimited.
    pub rate: Option<String>,
    pub shadow: bool,
    pub name: Option<String>,
    pub replaces: Vec<String>,
}

#[derive(Default)]
pub struct Domains {
    pub all: IndexMap<String, Vec<Descriptor>>,
    pub notes: Vec<String>,
}

impl Domains {
    pub fn read(&mut self, file: &Path) -> Result<()> {
        let mut notes = Vec::new();
        let read = foreign_yaml(file).and_then(|root| {
            let fields = FileFields::mapping().read(&root)?;
            let domain = fields.domain.get()?;
            if domain == ANY_DOMAIN {
                return Err(fields.domain.error("would stand for every domain here; rename it"));
            }
            add_descriptors(&fields.descriptors.get()?, self.all.entry(domain).or_default(), &mut notes)
        });
        self.notes.extend(notes.into_iter().map(|note| note.in_file(file).to_string()));
        read.map_err(|error| error.in_file(file))
    }
}

fn add_descriptors(nodes: &[Node], level: &mut Vec<Descriptor>, notes: &mut Vec<ConfigError>) -> Result<()> {
    let identity = |descriptor: &Descriptor| (descriptor.key.clone(), descriptor.value.clone());
    let mut seen: HashSet<_> = level.iter().map(identity).collect();
    for node in nodes {
        let descriptor = descriptor(&DescriptorFields::mapping().read(node)?, notes)?;
        if !seen.insert(identity(&descriptor)) {
            return Err(node.error("an earlier descriptor has this key and value; keep one"));
        }
        level.push(descriptor);
    }
    Ok(())
}

fn descriptor(fields: &DescriptorFields, notes: &mut Vec<ConfigError>) -> Result<Descriptor> {
    let (key, value) = (fields.key.get()?, fields.value.get()?);
    if key.contains('*') {
        return Err(fields.key.error("cannot be carried over: only a value can have a wildcard"));
    }
    if fields.quota_mode.get()? {
        return Err(fields
            .quota_mode
            .error("cannot be carried over: a call is refused if any of its limits is"));
    }
    if fields.metadata.written.is_some() {
        return Err(fields.metadata.error("cannot be carried over: answers have no dynamic metadata"));
    }
    let share_threshold = fields.share_threshold.get()?;
    if share_threshold && !value.contains('*') {
        return Err(fields.share_threshold.error("needs a `value` with a `*`"));
    }
    for metric in [&fields.detailed_metric, &fields.value_to_metric] {
        if metric.get()? {
            notes.push(
                metric.error("left out: metrics are by limit, and the dashboard lists the most refused"),
            );
        }
    }
    let limit = fields.rate_limit.written.as_ref().filter(|node| !node.is_null());
    let limit = limit.map(|node| rate_limit(node, fields.shadow_mode.get()?)).transpose()?;
    let mut children = Vec::new();
    add_descriptors(&fields.descriptors.get()?, &mut children, notes)?;
    Ok(Descriptor { key, value, share_threshold, limit, children })
}

fn rate_limit(node: &Node, shadow: bool) -> Result<RateLimit> {
    let fields = RateLimitFields::mapping().read(node)?;
    let rate = if fields.unlimited.get()? {
        forbid(&[&fields.unit], "beside `unlimited`; keep one")?;
        None
    } else {
        Some(format!("{}/{}", fields.requests_per_unit.get()?, fields.unit.get()?))
    };
    let name = fields.name.get()?;
    let replaced = |node: &Node| match ReplacedFields::mapping().read(node)?.name.get()? {
        other if name.as_ref() == Some(&other) => Err(node.error("a limit cannot replace itself")),
        other => Ok(other),
    };
    let replaces = fields.replaces.get()?.iter().map(replaced).collect::<Result<_>>()?;
    Ok(RateLimit { rate, shadow, name, replaces })
}

/// That service's month and year have these fixed lengths.
fn window(unit: &str) -> Result<&'static str, &'static str> {
    Ok(match unit.to_ascii_lowercase().as_str() {
        "second" => "s",
        "minute" => "min",
        "hour" => "hour",
        "day" => "day",
        "week" => "week",
        "month" => "30d",
        "year" => "365d",
        _ => return Err("is not a unit; write second, minute, hour, day, week, month or year"),
    })
}

fn value(node: &Node) -> Result<String> {
    if node.is_null() || node.text()?.is_empty() { Ok(String::new()) } else { word().read(node) }
}

fn word() -> Type<String> {
    text().read_by(|node| match node.text()? {
        word if word.is_empty() || word.trim() != word || word.contains(char::is_control) => {
            Err(node.error("is empty, or has a control character or a space at one end"))
        }
        word => Ok(word.into()),
    })
}

/// A list, which may be left blank.
fn items() -> Type<Vec<Node>> {
    let items = |node: &Node| Ok(if node.is_null() { Vec::new() } else { node.items().to_vec() });
    text().read_by(items).or_value(Vec::new())
}
