//! The stated limits on one HTTP/2 connection. A proper client keeps within them, so these tests
//! write their own frames (RFC 9113, sections 4 and 6).

use h2::Reason;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::speaking_http2_to;
use crate::support::{Echo, PATIENCE, Proxy, Raw};

const MOST_STREAMS: u32 = 256;
const MOST_EARLY_RESETS: u32 = 256;

const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200`, from HPACK's static table.
const STATUS_200: u8 = 0x88;

/// What the proxy says about the requests, which are numbered from 0.
#[derive(Debug, PartialEq)]
enum Event {
    Served(u32),
    Reset(u32, Reason),
    GoAway(Reason),
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn stream_of(request: u32) -> u32 {
    2 * request + 1
}

fn get(request: u32, path: &str) -> Vec<u8> {
    // In HPACK: GET, http, the authority `a`, and the start of a literal path.
    let fields = [b"\x82\x86\x01\x01a\x04", &[path.len() as u8][..], path.as_bytes()].concat();
    frame(HEADERS, END_STREAM | END_HEADERS, stream_of(request), &fields)
}

fn cancelled_get(request: u32) -> Vec<u8> {
    let reason = u32::from(Reason::CANCEL).to_be_bytes();
    [get(request, "/"), frame(RST_STREAM, 0, stream_of(request), &reason)].concat()
}

struct Client(Raw);

impl Client {
    async fn connect(proxy: &Proxy) -> Self {
        let mut client = Self(Raw::connect(proxy.address).await);
        client.send([PREFACE.into(), frame(SETTINGS, 0, 0, &[])]).await;
        assert_eq!(client.read_frame().await.0, SETTINGS);
        client.send([frame(SETTINGS, ACK, 0, &[])]).await;
        client
    }

    /// In one write, so that the proxy reads them all before it takes up any request.
    async fn send(&mut self, frames: impl IntoIterator<Item = Vec<u8>>) {
        self.0.send(Vec::from_iter(frames).concat()).await;
    }

    /// The next frame's type, stream and payload.
    async fn read_frame(&mut self) -> (u8, u32, Vec<u8>) {
        let Raw(socket) = &mut self.0;
        let mut head = [0; 9];
        timeout(PATIENCE, socket.read_exact(&mut head)).await.expect("silence").unwrap();
        let [l0, l1, l2, kind, _flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, l0, l1, l2]) as usize];
        timeout(PATIENCE, socket.read_exact(&mut payload)).await.expect("half a frame").unwrap();
        (kind, u32::from_be_bytes(stream), payload)
    }

    async fn next_event(&mut self) -> Event {
        let reason = |code: &[u8]| Reason::from(u32::from_be_bytes(code.try_into().unwrap()));
        loop {
            let (kind, stream, payload) = self.read_frame().await;
            match kind {
                HEADERS => {
                    assert_eq!(payload[0], STATUS_200);
                    return Event::Served(stream / 2);
                }
                RST_STREAM => return Event::Reset(stream / 2, reason(&payload)),
                GOAWAY => return Event::GoAway(reason(&payload[4..8])),
                _ => {}
            }
        }
    }
}

#[tokio::test]
async fn a_stream_past_the_limit_is_refused_and_the_connection_serves_on() {
    let echo = Echo::start().await;
    let proxy = speaking_http2_to(&echo.url).await;
    let mut client = Client::connect(&proxy).await;
    client.send((0..MOST_STREAMS).map(|request| get(request, "/?hold"))).await;
    echo.await_requests(MOST_STREAMS as usize).await;

    client.send([get(MOST_STREAMS, "/refused")]).await;
    assert_eq!(client.next_event().await, Event::Reset(MOST_STREAMS, Reason::REFUSED_STREAM));

    echo.release();
    for _ in 0..MOST_STREAMS {
        assert!(matches!(client.next_event().await, Event::Served(..MOST_STREAMS)));
    }
    client.send([get(MOST_STREAMS + 1, "/")]).await;
    assert_eq!(client.next_event().await, Event::Served(MOST_STREAMS + 1));
    assert!(!echo.seen().contains(&"/refused".into()));
}

#[tokio::test]
async fn one_early_reset_past_the_limit_ends_that_connection_alone() {
    let proxy = Proxy::start("workers: 1\nroutes: [{path: /, respond: {status: 200}}]").await;
    let (mut within, mut past) = (Client::connect(&proxy).await, Client::connect(&proxy).await);

    past.send((0..=MOST_EARLY_RESETS).map(cancelled_get)).await;
    assert_eq!(past.next_event().await, Event::GoAway(Reason::ENHANCE_YOUR_CALM));
    past.0.until_closed().await;

    within.send((0..MOST_EARLY_RESETS).map(cancelled_get).chain([get(MOST_EARLY_RESETS, "/")])).await;
    assert_eq!(within.next_event().await, Event::Served(MOST_EARLY_RESETS));
}
