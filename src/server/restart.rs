//! Replacing the process without refusing a connection.
//!
//! A port that is closed and opened again refuses clients in between. So the old process starts the
//! new one, and sends it the listening sockets themselves over a Unix socket that is its standard
//! input. The old one accepts until the new one answers there that it is ready.

use std::env;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::cmsg_space;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

/// Set in a process that another has started to take its place.
const IS_SUCCESSOR: &str = "TIDEGATE_SUCCESSOR";
const LISTEN: [u8; 1] = *b"l";
const ADMIN: [u8; 1] = *b"a";
const READY_WITHIN: Duration = Duration::from_secs(60);

/// A listening socket that goes from one process to the next.
pub struct PassedSocket {
    pub socket: TcpListener,
    pub is_admin: bool,
}

impl PassedSocket {
    /// One byte says what it is for, and carries the socket.
    fn send(&self, channel: &UnixStream) -> io::Result<()> {
        let (sockets, mut space) =
            ([self.socket.as_fd()], [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        let purpose = if self.is_admin { ADMIN } else { LISTEN };
        sendmsg(channel, &[IoSlice::new(&purpose)], &mut control, SendFlags::empty())?;
        Ok(())
    }

    /// `None` after the last.
    fn receive() -> io::Result<Option<Self>> {
        let (mut purpose, mut space) = ([0], [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut purpose)], &mut control, RecvFlags::empty())?;
        let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next() else {
            return Ok(None);
        };
        // Unlike what was received, a copy is closed in any program that this one starts.
        let socket = sockets.next().map(|socket| socket.try_clone()).transpose()?;
        Ok(socket.map(|socket| Self { socket: socket.into(), is_admin: purpose == ADMIN }))
    }
}

/// The listening sockets of the process that this one replaces, if there is one.
pub fn inherited_sockets() -> anyhow::Result<Vec<PassedSocket>> {
    if !is_successor() {
        return Ok(Vec::new());
    }
    let sockets = std::iter::from_fn(|| PassedSocket::receive().transpose());
    sockets.collect::<io::Result<_>>().context("cannot take over the old process's sockets")
}

pub fn is_successor() -> bool {
    env::var_os(IS_SUCCESSOR).is_some()
}

/// Tells the process that started this one, or else systemd, that it serves.
pub fn report_ready() {
    if !is_successor() {
        return notify(&[sd_notify::NotifyState::Ready]);
    }
    // If the old process has gone, there is all the more reason to serve.
    let channel = io::stdin().as_fd().try_clone_to_owned();
    let _ = channel.and_then(|channel| UnixStream::from(channel).write_all(b"\n"));
}

/// Does nothing unless systemd listens.
pub fn notify(states: &[sd_notify::NotifyState]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::warn!(%cause, "cannot notify systemd");
    }
}

/// Starts the binary that is now on disk, and returns its process id once it serves. If that fails,
/// or this future is dropped, the new process is ended.
pub async fn start_successor(sockets: &[PassedSocket]) -> anyhow::Result<u32> {
    ensure!(std::process::id() != 1, "a container ends with its first process; replace the container");
    // The name that it was started by. The running file may have been deleted, or a link moved.
    let mut arguments = env::args_os();
    let program = arguments.next().context("the program's name is unknown")?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    sockets.iter().try_for_each(|socket| socket.send(&ours))?;
    ours.shutdown(Shutdown::Write)?;
    let child = Command::new(&program)
        .args(arguments)
        .env(IS_SUCCESSOR, "1")
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let (id, mut starting) = (child.id(), Starting(Some(child)));

    match timeout(READY_WITHIN, tokio::net::UnixStream::from_std(ours)?.read_u8()).await {
        Ok(Ok(_)) => starting.0 = None,
        Ok(Err(_)) => bail!("the new process ended before it was ready"),
        Err(_) => bail!("the new process was not ready in {READY_WITHIN:?}"),
    }
    Ok(id)
}

/// A process that is not ready yet. Dropping it ends the process.
struct Starting(Option<Child>);

impl Drop for Starting {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            tokio::task::spawn_blocking(move || child.wait());
        }
    }
}
