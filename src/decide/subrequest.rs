//! The dialects that ask over plain HTTP: `forward_auth` and nginx's `auth_request`.
//!
//! The question has the client's own headers, and a few more that tell the rest of its request.
//! Any 2xx lets that request pass, so nothing but an admission may ever be one.

use std::borrow::Cow;
use std::mem;
use std::rc::Rc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use percent_encoding::{CONTROLS, percent_encode};

use super::body::Body;
use super::view::{UNTRUSTED, View};
use crate::admission::{
    Action, Attributes, Decision, Head, Record, Rejection, Reply, ReplyFormat, RequestId, TemplateValues,
};
use crate::config::{Dialect, Target};
use crate::limit::Caller;
use crate::listen::Peer;

const TRUE_STATUS: HeaderName = HeaderName::from_static("x-tidegate-status");

/// The parts of a request that a question tells in its dialect's headers.
struct Original {
    method: Method,
    target: HeaderValue,
    host: Option<HeaderValue>,
}

impl Original {
    /// The other dialect's headers come from the client, and are never read.
    fn read(dialect: Dialect, question: &Request<Incoming>) -> Result<Self, String> {
        let (method_name, target_name, host_name) = match dialect {
            Dialect::Nginx => ("X-Original-Method", "X-Original-URI", "Host"),
            _ => ("X-Forwarded-Method", "X-Forwarded-Uri", "X-Forwarded-Host"),
        };
        let only = |name| {
            let mut lines = question.headers().get_all(name).into_iter();
            let first = lines.next();
            lines.next().map_or(Ok(first), |_| Err(format!("the question has more than one {name}")))
        };
        let target = only(target_name)?.ok_or_else(|| format!("the question has no {target_name}"))?;
        if !target.as_bytes().starts_with(b"/") && target != "*" {
            return Err(format!("{target_name} is not a path"));
        }
        let method = only(method_name)?.map(|method| Method::from_bytes(method.as_bytes())).transpose();
        let method = method.map_err(|_| format!("{method_name} is not a method"))?;
        let host = only(host_name)?.or_else(|| question.headers().get(HOST));
        if host.is_some_and(|host| !host.to_str().is_ok_and(|host| !host.contains([',', ' ']))) {
            return Err(format!("{host_name} is not one host"));
        }
        let method = method.unwrap_or_else(|| question.method().clone());
        Ok(Self { method, target: target.clone(), host: host.cloned() })
    }
}

pub async fn answer(
    view: Rc<View>,
    dialect: Dialect,
    peer: Peer,
    mut question: Request<Incoming>,
) -> Response<Body> {
    let (config, mut record) = (view.rulebook.config(), Record::begin(view.recorder.clone()));
    // The gRPC form of a refusal has the status 200.
    let format = ReplyFormat::of(&question, false, &config.cors_origins);
    let original = match view.may_ask(peer.address) {
        true => Original::read(dialect, &question).map_err(|why| (StatusCode::BAD_REQUEST, why)),
        false => Err((StatusCode::FORBIDDEN, UNTRUSTED.into())),
    };
    let Original { method, target, host } = match original {
        Ok(original) => original,
        Err((status, why)) => {
            record.failed(&why);
            record.answered(status);
            return format.render(Reply::default().problem(status, &why)).map(Body::from);
        }
    };

    let mut headers = mem::take(question.headers_mut());
    headers.extend(host.map(|host| (HOST, host)));
    let arrival = view.way_in.header_filter.apply(&mut headers, peer.address);
    // nginx passes on raw bytes and a fragment, which it ignores itself.
    let target = Cow::from(percent_encode(target.as_bytes(), CONTROLS));
    let target = target.split('#').next().unwrap_or_default();
    let (path, query) = target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
    let head = Head {
        address: arrival.address,
        method: &method,
        host: arrival.host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or_default(),
        path,
        query,
        headers: &headers,
        tls: false,
        port: config.listen[peer.listener].address.port(),
    };

    let id = RequestId::new(&headers, peer.address, &config.clients);
    record.identify(&head, &id);
    let mut request = view.rulebook.attributes(&head, None);
    let decided = decide(&view, &mut request, &mut record).await;
    let refusal = refusal(&view, &request, &id, decided.as_ref(), &mut record);
    record.answered(refusal.as_ref().map_or(StatusCode::OK, Reply::status));
    drop((request, id));
    let mut response = match refusal {
        Some(reply) => refused(dialect, format.render(reply)),
        None => allowed(dialect, headers),
    };
    if let Ok(decision) = &decided {
        view.responder.write_quota(decision, response.headers_mut());
    }
    response.map(Body::from)
}

/// Finds the request's route, asks that route's limits, and records both. A request needs no route to pass.
async fn decide<'v: 'r, 'r>(
    view: &'v View,
    request: &mut Attributes<'r>,
    record: &mut Record,
) -> Result<Decision<'v>, Rejection> {
    request.is_question = true;
    if let Err(why) = view.inspector.route(request, None, record).await
        && why != Rejection::NoRoute
    {
        return Err(why);
    }
    if request.route.is_some_and(|route| matches!(route.target, Target::Quota(_))) {
        return Err(Rejection::Undecidable("answer a route with `quota`"));
    }
    let caller = Caller { address: Some(request.head.address), arrived: record.arrived.into() };
    let decision = view.inspector.decide(&view.limiter, request, None, caller).await?;
    record.decided(&decision, request);
    Ok(decision)
}

/// The reply for a request that may not pass.
fn refusal(
    view: &View,
    request: &Attributes,
    id: &RequestId,
    decided: Result<&Decision, &Rejection>,
    record: &mut Record,
) -> Option<Reply> {
    let values = || TemplateValues::read(request.route.map_or(&[], |route| &route.placeholders), request, id);
    let decision = match decided {
        Ok(decision) => decision,
        Err(why) => {
            record.failed(why);
            return Some(Reply::default().rejection(why));
        }
    };
    match (decision.action(), request.route.map(|route| &route.target)) {
        (Action::Admit, Some(Target::Respond(respond))) if !respond.status.is_success() => {
            record.responded();
            Some(Reply::default().configured(respond, &values()))
        }
        (Action::Admit, _) => None,
        _ => Some(view.responder.turn_away_plainly(decision, &values())),
    }
}

/// The response reuses the question's `headers`, to save an allocation.
fn allowed(dialect: Dialect, mut headers: HeaderMap) -> Response<Bytes> {
    let mut response = Response::default();
    headers.clear();
    *response.headers_mut() = headers;
    *response.status_mut() = if dialect == Dialect::Nginx { StatusCode::NO_CONTENT } else { StatusCode::OK };
    response
}

/// nginx takes any refusal but 401 and 403 for a fault, and closes the connection after a body.
fn refused(dialect: Dialect, mut response: Response<Bytes>) -> Response<Bytes> {
    if dialect == Dialect::Nginx {
        let status = mem::replace(response.status_mut(), StatusCode::FORBIDDEN);
        response.headers_mut().insert(TRUE_STATUS, status.as_u16().into());
        response.headers_mut().remove(CONTENT_TYPE);
        response.body_mut().clear();
    }
    response
}
