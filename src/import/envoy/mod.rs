//! From envoyproxy/ratelimit's files to the `proxy.yaml` that limits the same descriptors.
//!
//! That service walks a tree, and at each level takes the one branch that fits best. Our limits
//! stand side by side. So each `rate_limit` becomes a limit whose `when` is its path through the
//! tree, and whose `unless` is every branch that would have been taken instead.

mod limits;
mod tree;

use std::path::PathBuf;

use anyhow::ensure;

use super::yaml;
use crate::config::DEFAULT_DECIDER;

const PREFACE: &str = "\
# Imported from envoyproxy/ratelimit. Add `redis: URL` to share these limits between replicas.
# For an Envoy on another machine, listen on 0.0.0.0 and list its network in `trusted_proxies`.
";

pub struct Import {
    /// A whole `proxy.yaml`.
    pub yaml: String,
    /// What was left out and changes no decision, each with its file and line.
    pub notes: Vec<String>,
}

/// Files with the same domain are merged.
pub fn import(files: &[PathBuf]) -> anyhow::Result<Import> {
    let mut domains = tree::Domains::default();
    files.iter().try_for_each(|file| domains.read(file))?;
    let limits = limits::of(&domains.all);
    ensure!(!limits.is_empty(), "no descriptor has a `rate_limit`, so there is nothing to import");
    let listen = yaml::map([("address", DEFAULT_DECIDER.into()), ("decide", "envoy".into())]);
    let yaml = yaml::checked_document([("listen", listen), ("limits", limits.into())])?;
    Ok(Import { yaml: format!("{PREFACE}{yaml}"), notes: domains.notes })
}
