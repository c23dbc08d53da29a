//! What a request is charged to get in, under a limit that counts what it uses.

#[cfg(feature = "server")]
use http::header::CONTENT_TYPE;

use super::attributes::Attributes;
use super::rejection::Rejection;
use crate::config::Measure;
#[cfg(feature = "server")]
use crate::measure::Estimate;

impl Attributes<'_> {
    /// `usual` is the cost on the request's route. A log has no bodies, so in a replay that stands.
    #[inline]
    pub(super) fn cost(&self, measure: &Measure, usual: u64) -> Result<u64, Rejection> {
        match *measure {
            #[cfg(feature = "server")]
            Measure::LlmTokens { reserve } if self.is_unlogged.is_none() => {
                Ok(self.token_estimate()?.reservation(reserve))
            }
            _ => Ok(usual),
        }
    }

    #[cfg(feature = "server")]
    pub fn token_estimate(&self) -> Result<&Estimate, Rejection> {
        let body = self.body()?;
        // What cannot be parsed here may yet be understood upstream, and then has no estimate.
        body.fields()?;
        let content_type = self.head.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
        Ok(body.token_estimate.get_or_init(|| Estimate::of(&body.bytes, content_type)))
    }
}
