//! A limit's `measure` and `reserve`.

use super::prose::amount;
use crate::config::declare::*;
use crate::config::error::suggest;
use crate::config::model::{Limit, MAX_PERMITS, Measure};

const FORMS: [&str; 4] = ["requests", "llm_tokens", "header:NAME", "bytes"];
const USUAL_OUTPUT_CAP: u64 = 1000;

section!(MeasureFields {
    measure: Measure = parsed(measure).or("requests"), format!("What is counted: {}.", FORMS.join(", "));
    reserve: u64 = number(1, MAX_PERMITS), "What a request sets aside until its cost is known.";
});

impl MeasureFields {
    pub fn read(&self) -> Result<Measure> {
        let mut measure = self.measure.get()?;
        match &mut measure {
            Measure::LlmTokens { reserve } | Measure::Header { reserve, .. } => {
                *reserve = self.reserve.read(Ok)?.unwrap_or(*reserve);
            }
            _ => forbid(&[&self.reserve], "without `measure: llm_tokens` or `header:NAME`; remove it")?,
        }
        Ok(measure)
    }
}

fn measure(text: &str) -> Result<Measure, String> {
    let text = text.to_ascii_lowercase();
    match (text.as_str(), text.strip_prefix("header:")) {
        ("requests", _) => Ok(Measure::Requests),
        ("llm_tokens", _) => Ok(Measure::LlmTokens { reserve: USUAL_OUTPUT_CAP }),
        ("bytes", _) => Ok(Measure::Bytes),
        (_, Some(name)) => match name.trim().parse() {
            Ok(name) => Ok(Measure::Header { name, reserve: 1 }),
            Err(_) => Err("does not name a header; write it like header:x-query-cost".into()),
        },
        _ => Err(format!("is not known here; {}", suggest(&text, FORMS.into_iter()))),
    }
}

/// The sentence on how a request is charged, unless that is by its route's cost.
pub fn describe(limit: &Limit) -> Option<String> {
    Some(match &limit.measure {
        Measure::Requests => return None,
        Measure::LlmTokens { reserve } => format!(
            "A request reserves its text and its output cap, or {reserve} for none, and settles at the usage in its response"
        ),
        Measure::Header { name, reserve } => {
            format!(
                "A request reserves {}, and settles at the response's {name}",
                amount(*reserve, &limit.measure)
            )
        }
        Measure::Bytes if limit.budget.is_bucket() => {
            "Bodies and tunnels are slowed to that rate, and none is refused".into()
        }
        Measure::Bytes => {
            "Bodies and tunnels count as they pass; one that is running ends, and the next is refused".into()
        }
    })
}
