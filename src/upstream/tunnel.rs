//! After a 101 the two connections carry another protocol, and bytes are simply copied.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, copy_bidirectional, join, split};
use tokio_util::io::InspectReader;

use super::dial::Socket;
use super::endpoint_pool::Connection;
use super::response::ResponseBody;
use super::watchdog::Watchdog;
use crate::measure::{MeteredWriter, Transfer};

/// Given the body of a 101, joins the client to the server and holds `guard` until the tunnel ends.
pub fn tunnel(body: &mut ResponseBody, transfer: Option<Rc<Transfer>>, guard: impl Sized + 'static) {
    if let Some(client) = body.upgrade.take()
        && let Some((Connection::Http1(server), pool)) = body.carrier.take()
    {
        tokio::task::spawn_local(async move {
            if let Err(cause) = copy(client, server.into_parts(), transfer.as_ref(), pool.timeout()).await {
                tracing::debug!(%cause, "a tunnel broke off");
            }
            drop(guard);
        });
    }
}

async fn copy(
    client: OnUpgrade,
    (server, early): (Socket, Bytes),
    transfer: Option<&Rc<Transfer>>,
    timeout: Duration,
) -> io::Result<()> {
    let moved = Cell::new(false);
    let note = |_: &[u8]| moved.set(true);
    let copying = async {
        let (from_client, to_client) = split(TokioIo::new(client.await.map_err(io::Error::other)?));
        let (from_server, to_server) = split(server.into_inner());
        let from_server = InspectReader::new(early.as_ref().chain(from_server), note);
        let mut client = join(InspectReader::new(from_client, note), MeteredWriter::new(to_client, transfer));
        copy_bidirectional(&mut client, &mut join(from_server, MeteredWriter::new(to_server, transfer))).await
    };
    let mut watchdog = Watchdog::new(timeout);
    let silence = poll_fn(|cx| {
        if moved.take() {
            watchdog.feed();
        }
        watchdog.poll_silence(cx, timeout)
    });
    tokio::select! {
        biased;
        copied = copying => copied.map(drop),
        () = silence => Err(io::ErrorKind::TimedOut.into()),
    }
}
