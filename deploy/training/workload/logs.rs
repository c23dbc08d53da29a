//! An access log for `tidegate replay`, which no request to a replica would train.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::replica::command;

const CONFIG: &str = "limits: {each: {rate: 5/min}}\nroutes: {respond: {}, limits: each}";

/// Replays a combined log of 1,000 clients, at 1,000 requests a second.
pub fn replay(binary: &Path, folder: &Path, lines: usize) -> Result<()> {
    let line = |number: usize| {
        let (client, second) = (number * 7919 % 1000, number / 1000);
        let address = format!("10.0.{}.{}", client / 256, client % 256);
        let time = format!("01/Jan/2026:00:{:02}:{:02} +0000", second / 60, second % 60);
        format!("{address} - - [{time}] \"GET /items/{number}?page=2 HTTP/1.1\" 200 512 \"-\" \"training\"\n")
    };
    fs::write(folder.join("access.log"), String::from_iter((0..lines).map(line)))?;
    fs::write(folder.join("proxy.yaml"), CONFIG)?;
    let output = command(binary, folder).args(["replay", "access.log"]).output()?;
    ensure!(output.stdout.starts_with(format!("{lines} requests").as_bytes()), "replay failed: {output:?}");
    Ok(())
}
