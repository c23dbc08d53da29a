//! An HTTP/1.1 client and upstream. They do so little that even a debug build keeps a replica busy.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result, ensure};

use super::load::{Load, PATIENCE};

const LARGE_BYTES: usize = 1 << 20;

/// Serves until the process ends. A path with `large` in it gets a large body.
pub fn start_upstream() -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(thread::spawn(|| serve(it)))));
    Ok(address)
}

fn serve(stream: TcpStream) -> Result<()> {
    let [small, large] = [100, LARGE_BYTES].map(|bytes| {
        let head = "HTTP/1.1 200 OK\r\nServer: training\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
                    Content-Type: text/plain\r\nConnection: keep-alive\r\n";
        message(head, bytes)
    });
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let response = if read_message(&mut stream)?.contains("large") { &large } else { &small };
        stream.get_mut().write_all(response.as_bytes())?;
    }
}

pub fn connect(address: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// `credential` gives a client's header line.
pub fn send<S: Read + Write>(
    load: Load,
    connect: impl Fn() -> Result<S>,
    credential: impl Fn(usize) -> String,
) -> Result<()> {
    let connections = (0..load.parallel).map(|_| connect().map(BufReader::new));
    let mut connections: Vec<_> = connections.collect::<Result<_>>()?;
    let (method, mut seen) = (if load.body_bytes > 0 { "POST" } else { "GET" }, BTreeSet::new());
    for clients in load.rounds() {
        for (connection, client) in connections.iter_mut().zip(clients) {
            let (path, credential) = (load.path, credential(client));
            let head = format!(
                "{method} {path} HTTP/1.1\r\nHost: app.test\r\nUser-Agent: training\r\nAccept: */*\r\n{credential}\r\n"
            );
            connection.get_mut().write_all(message(&head, load.body_bytes).as_bytes())?;
        }
        for connection in &mut connections {
            seen.insert(read_message(connection)?.split(' ').nth(1).context("no status")?.parse()?);
        }
    }
    load.check(&seen)
}

fn message(head: &str, body_bytes: usize) -> String {
    match body_bytes {
        0 => format!("{head}\r\n"),
        _ => format!("{head}Content-Length: {body_bytes}\r\n\r\n{}", "x".repeat(body_bytes)),
    }
}

/// Returns the first line.
fn read_message(stream: &mut impl BufRead) -> Result<String> {
    let (mut first, mut line, mut body_bytes) = (String::new(), String::new(), 0);
    stream.read_line(&mut first)?;
    while line != "\r\n" {
        line.clear();
        ensure!(stream.read_line(&mut line)? > 0, "the connection was closed");
        if let Some(length) = line.strip_prefix("content-length:").or(line.strip_prefix("Content-Length:")) {
            body_bytes = length.trim().parse()?;
        }
    }
    io::copy(&mut stream.take(body_bytes), &mut io::sink())?;
    Ok(first)
}
