//! The demo's identity provider, and the route on which its tokens choose a plan.

use std::time::{Duration, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use serde_json::json;

pub const ACCOUNT_PATH: &str = "/account";
const LIFETIME: Duration = Duration::from_hours(24);

pub struct SampleIssuer {
    secret: String,
}

impl SampleIssuer {
    pub fn new() -> Self {
        Self { secret: std::iter::repeat_with(fastrand::alphabetic).take(48).collect() }
    }

    /// In the shipped file, `limits` comes just before `routes`.
    pub fn added_to(&self, shipped: &str) -> String {
        let addition = format!(
            "
  per-user:
    key: claim:sub
    rate: 3/min
    on_missing_key: reject
    overrides: [{{name: pro, when: {{claim:plan: pro}}, rate: 6/min}}]
jwt: {{secret: {}}}
routes:
  - {{name: account, path: {ACCOUNT_PATH}, upstream: api, limits: per-user}}
",
            self.secret
        );
        shipped.replacen("\nroutes:\n", &addition, 1)
    }

    pub fn token(&self, user: &str, plan: &str) -> String {
        let expires = (UNIX_EPOCH.elapsed().unwrap_or_default() + LIFETIME).as_secs();
        let parts = [json!({"alg": "HS256"}), json!({"sub": user, "plan": plan, "exp": expires})];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes()), signed.as_bytes());
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
    }
}
