//! Supplies a request's token or body when a question about the request turns out to need it.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http_body::Body as _;

use super::body;
use super::token::{Issuers, Verifier};
use crate::admission::{Attributes, Record, Rejection, Routed, Rulebook, Source, WholeBody};
use crate::client_body::ClientBody;
use crate::config::Attribute;
use crate::jwt::Fault;

/// One worker's. It remembers the tokens that it has seen.
pub struct Inspector {
    pub(super) rulebook: Arc<Rulebook>,
    verifier: Verifier,
    /// The names of all `body:` attributes.
    body_names: Rc<[String]>,
}

impl Inspector {
    /// Must be called in a runtime, where it starts to fetch the issuers' keys unless that has begun.
    pub fn new(rulebook: Arc<Rulebook>, issuers: Arc<Issuers>) -> Self {
        let (mut claim_names, mut body_names) = (Vec::new(), Vec::new());
        for attribute in &rulebook.config().attributes {
            match attribute {
                Attribute::Claim(name) => claim_names.push(name.clone()),
                Attribute::Body(name) => body_names.push(name.clone()),
                _ => {}
            }
        }
        Self { rulebook, verifier: Verifier::new(issuers, claim_names), body_names: body_names.into() }
    }

    /// Finds the request's route and records it, reading what that needs. No `body` is an empty one.
    pub async fn route<'a>(
        &'a self,
        request: &mut Attributes<'a>,
        body: Option<&ClientBody>,
        record: &mut Record,
    ) -> Result<Routed<'a>, Rejection> {
        let routed = loop {
            match self.rulebook.route(request) {
                Err(Rejection::Unread(source)) => Box::pin(self.supply(source, request, body)).await?,
                routed => break routed,
            }
        };
        if self.rulebook.logs_by_claims() {
            Box::pin(self.supply(Source::Token, request, body)).await?;
        }
        record.routed(routed.as_ref().ok().map(|routed| routed.route), request);
        routed
    }

    /// Asks `question` until it has all that it needs.
    pub async fn answer<T>(
        &self,
        request: &Attributes<'_>,
        body: Option<&ClientBody>,
        question: impl Fn() -> Result<T, Rejection>,
    ) -> Result<T, Rejection> {
        loop {
            match question() {
                Err(Rejection::Unread(source)) => self.supply(source, request, body).await?,
                answer => return answer,
            }
        }
    }

    /// A failure to read is supplied too, as it matters only to what needs that source.
    pub(super) async fn supply(
        &self,
        source: Source,
        request: &Attributes<'_>,
        body: Option<&ClientBody>,
    ) -> Result<(), Rejection> {
        match (source, body.filter(|body| !body.is_end_stream())) {
            (Source::Token, _) if request.has_claims() => {}
            (Source::Token, _) => _ = self.verify_token(request).await,
            (Source::Body, None) => self.supply_body(request, Bytes::new()),
            (Source::Body, Some(body)) => {
                let read = Box::pin(body::read_ahead(body, request, &self.rulebook)).await;
                request.supply_body(read.map(|bytes| self.whole(request, bytes)));
            }
            (Source::Log, _) => return Err(Rejection::Unread(source)),
        }
        Ok(())
    }

    /// Supplies the claims of the request's token, and says what is wrong with it if it has none.
    pub async fn verify_token(&self, request: &Attributes<'_>) -> Result<Option<Fault>, Rejection> {
        let found = self.verifier.claims(request, &self.rulebook.config().clients).await;
        request.supply_claims(found.clone().map(Result::ok));
        found.map(Result::err)
    }

    /// Supplies a body that is at hand.
    pub fn supply_body(&self, request: &Attributes<'_>, bytes: Bytes) {
        let checked = body::check_head(request, bytes.len() as u64, &self.rulebook);
        let checked = checked.map(drop).or_else(|why| if bytes.is_empty() { Ok(()) } else { Err(why) });
        request.supply_body(checked.map(|()| self.whole(request, bytes)));
    }

    fn whole(&self, request: &Attributes<'_>, bytes: Bytes) -> WholeBody {
        let (format, names) = (body::Format::of(request.head.headers), self.body_names.clone());
        WholeBody::new(bytes.clone(), move || body::fields(format, &bytes, &names))
    }
}
