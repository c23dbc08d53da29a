//! Adds to a reply of ours what the SDKs of LLM providers read.

use serde_json::{Map, Value, json};

use super::quota::number;
use super::reply::{Reply, text};

/// The SDKs ignore a longer wait, and would try again at once.
const LONGEST_WAIT_MS: u64 = 60_000;

impl Reply {
    pub fn for_llm_sdks(mut self) -> Self {
        if let Some(wait_ms) = self.wait_ms {
            let headers = self.response.headers_mut();
            headers.insert("retry-after-ms", number(wait_ms));
            if wait_ms > LONGEST_WAIT_MS {
                headers.insert("x-should-retry", text("false"));
            }
        }
        if self.is_problem
            && let Ok(mut problem) = serde_json::from_slice::<Map<_, _>>(self.response.body())
        {
            let error = json!({"message": self.message(&problem), "type": self.error_type()});
            problem.insert("error".into(), error);
            *self.response.body_mut() = format!("{}\n", Value::Object(problem)).into();
        }
        self
    }

    fn message(&self, problem: &Map<String, Value>) -> String {
        let Some(limits) = problem.get("violated-policies").and_then(Value::as_array) else {
            return problem.get("detail").and_then(Value::as_str).unwrap_or_default().into();
        };
        let names = Vec::from_iter(limits.iter().filter_map(Value::as_str)).join(", ");
        format!("Rate limit reached: {names}. Try again in {} s.", self.wait_ms.unwrap_or(0).div_ceil(1000))
    }

    fn error_type(&self) -> &'static str {
        match self.status().as_u16() {
            429 => "rate_limit_error",
            401 => "authentication_error",
            403 => "permission_error",
            ..500 => "invalid_request_error",
            _ => "api_error",
        }
    }
}
