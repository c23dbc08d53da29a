//! Tokens in the APIs of OpenAI, Anthropic, Gemini and Ollama.
//!
//! `estimate` reads a request and `usage` a response. Both go by the paths that `scanner` finds in
//! JSON, whose members `name` knows.

mod estimate;
mod name;
mod scanner;
#[cfg(test)]
mod tests;
mod usage;

pub use estimate::Estimate;
pub use usage::UsageReader;
