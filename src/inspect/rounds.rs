//! Asks a request's limits, in two rounds if some of them need its body.
//!
//! To read a body costs time and memory, so a client that is over a limit on its address must be
//! refused first. The first round only reserves its charges, and a refusal in the second gives them
//! back. But they stand if the body itself is at fault, or else bad bodies would be free.

use std::time::Instant;

use http_body::Body as _;

use super::inspector::Inspector;
use crate::admission::{Action, Attributes, Decision, Rejection, Reserved, Source};
use crate::boxed::boxed;
use crate::client_body::ClientBody;
use crate::limit::{Caller, Limiter};

impl Inspector {
    /// The decision on a request that has its route. No `body` is an empty one.
    pub async fn decide(
        &self,
        limiter: &Limiter,
        request: &Attributes<'_>,
        body: Option<&ClientBody>,
        caller: Caller,
    ) -> Result<Decision<'_>, Rejection> {
        let rulebook = &self.rulebook;
        let claims = match rulebook.claims(request) {
            Err(Rejection::Unread(source)) => {
                return boxed(|| self.read_and_decide(source, limiter, request, body, caller)).await;
            }
            claims => claims?,
        };
        Ok(Decision::ask(limiter, rulebook.limits(), claims, caller).await)
    }

    /// The same, for a request whose claims are known to need `unread`: its token or its body.
    async fn read_and_decide(
        &self,
        unread: Source,
        limiter: &Limiter,
        request: &Attributes<'_>,
        body: Option<&ClientBody>,
        caller: Caller,
    ) -> Result<Decision<'_>, Rejection> {
        let (rulebook, limits) = (&self.rulebook, self.rulebook.limits());
        if unread == Source::Token {
            self.supply(unread, request, body).await?;
        }
        // Time spent on a client's token or body is no time spent waiting for a limit.
        let from_now = || Caller { arrived: Instant::now().into(), ..caller };
        let has_body = body.is_some_and(|body| !body.is_end_stream());
        let in_one_round = || match rulebook.claims(request) {
            Err(Rejection::Unread(Source::Body)) if has_body => Ok(None),
            claims => claims.map(Some),
        };
        if let Some(claims) = self.answer(request, body, in_one_round).await? {
            return Ok(Decision::ask(limiter, limits, claims, from_now()).await);
        }

        let early = self.answer(request, body, || rulebook.claims_before_body(request)).await?;
        let first = Decision::reserve(limiter, limits, early.clone(), from_now()).await;
        match first.action() {
            Action::Admit => {}
            Action::TurnAway => return Ok(first),
            // It has been charged nothing, and would be forwarded. So every limit must have its say.
            Action::Divert(_) => {
                let all = self.answer(request, body, || rulebook.claims(request)).await?;
                return Ok(Decision::ask(limiter, limits, all, from_now()).await);
            }
        }
        let first = Reserved::new(first);
        let mut late = match self.answer(request, body, || rulebook.claims(request)).await {
            Ok(claims) => claims,
            Err(why) => {
                first.rejected(&why);
                return Err(why);
            }
        };
        late.retain(|claim| early.iter().all(|earlier| earlier.limit != claim.limit));
        Ok(first.followed_by(Decision::ask(limiter, limits, late, from_now()).await))
    }
}
