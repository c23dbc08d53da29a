//! Reads a whole body into memory, within bounds on its size and its pace.

use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http_body::Body as _;
use tokio::time::{Instant, timeout_at};

use super::memory::{Memory, Share};
use crate::admission::{Attributes, Rejection, Rulebook};
use crate::client_body::ClientBody;

static MEMORY: Memory = Memory::new();

/// A sender starts with this much time, and can never save up more.
const PATIENCE: Duration = Duration::from_secs(20);
/// Each byte earns this much more, so a body must keep up 1000 bytes a second.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);
/// A large body that comes in small pieces skips the first steps of growth.
const FIRST_CAPACITY: usize = 16 * 1024;

/// Bytes, and the memory that they are charged to.
struct Buffer {
    bytes: Vec<u8>,
    share: Share,
}

/// Refuses what the head alone shows cannot be inspected. Returns how large the body may be.
pub fn check_head(request: &Attributes, length: u64, rulebook: &Rulebook) -> Result<u64, Rejection> {
    let most = rulebook.largest_inspected_body(request.route_index);
    let mut codings = request.head.headers.get_all(CONTENT_ENCODING).iter();
    if codings.any(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity")) {
        return Err(Rejection::BodyEncoded);
    }
    if length > most { Err(Rejection::BodyTooLarge(most)) } else { Ok(most) }
}

/// Whatever comes of it, `body` can still be forwarded from its first byte. Not cancel safe.
pub async fn read_ahead(
    body: &ClientBody,
    request: &Attributes<'_>,
    rulebook: &Rulebook,
) -> Result<Bytes, Rejection> {
    let declared = body.size_hint();
    let most = check_head(request, declared.lower(), rulebook)?;
    if request.route_index.is_some_and(|route| rulebook.counts_llm_tokens(route)) {
        body.ask_for_small_reads();
    }
    let largest = usize::try_from(declared.exact().unwrap_or(most)).unwrap_or(usize::MAX);
    let share = MEMORY.share(rulebook.config().clients.network_of(request.head.address), largest);
    let mut buffer = Buffer { bytes: Vec::new(), share };
    let mut deadline = Instant::now() + PATIENCE;
    let (next, outcome) = loop {
        let Ok(next) = timeout_at(deadline, poll_fn(|cx| body.poll_ahead(cx))).await else {
            break (None, Err(Rejection::BodyTooSlow));
        };
        let data = match &next {
            Some(Ok(frame)) if let Some(data) = frame.data_ref() => data,
            Some(Err(_)) => break (Some(next), Err(Rejection::BodyMalformed("it broke off"))),
            _ => break (Some(next), Ok(())),
        };
        if data.len() > largest - buffer.bytes.len() {
            break (Some(next), Err(Rejection::BodyTooLarge(most)));
        }
        if !buffer.push(data, largest) {
            break (Some(next), Err(Rejection::NoRoomForBody));
        }
        let earned = TIME_PER_BYTE * u32::try_from(data.len()).unwrap_or(u32::MAX);
        deadline = (deadline + earned).min(Instant::now() + PATIENCE);
    };
    let bytes = Bytes::from_owner(buffer);
    body.put_back(bytes.clone(), next);
    outcome.map(|()| bytes)
}

impl Buffer {
    /// Whether there was room. The bytes are copied, as a small frame may pin a large read buffer.
    fn push(&mut self, data: &[u8], largest: usize) -> bool {
        let needed = self.bytes.len() + data.len();
        if needed > self.bytes.capacity() {
            let capacity = (self.bytes.capacity() * 2).max(FIRST_CAPACITY).clamp(needed, largest);
            if !self.share.grow_to(capacity) {
                return false;
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        true
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::path::Path;

    use http::{Request, Response};
    use hyper::body::Incoming;
    use hyper::server::conn::http1;
    use hyper::service::service_fn;
    use hyper_util::rt::TokioIo;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::admission::Head;
    use crate::config::Config;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_gets_408_after_twenty_seconds() {
        let config = Config::parse("routes: {respond: {}}", Path::new("proxy.yaml")).unwrap().config;
        let rulebook = &Rulebook::new(config).unwrap();
        let service = service_fn(|request: Request<Incoming>| async move {
            let request = request.map(|body| ClientBody::new(body, &Default::default()));
            let head = Head::of(&request, [127, 0, 0, 1].into());
            let read = read_ahead(request.body(), &rulebook.attributes(&head, None), rulebook).await;
            let response = Response::builder().status(read.unwrap_err().status()).body(String::new());
            Ok::<_, Infallible>(response.unwrap())
        });
        let (mut client, server) = tokio::io::duplex(1024);
        client.write_all(b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nabc").await.unwrap();
        let (began, mut answer) = (Instant::now(), String::new());
        let served = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(server), service);
        let _ = tokio::join!(served, client.read_to_string(&mut answer));
        assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
        assert_eq!(began.elapsed().as_secs(), 20);
    }
}
