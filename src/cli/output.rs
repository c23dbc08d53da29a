//! Writing to stdout and stderr.

use std::io::{self, Write};

/// Writes a result to stdout. Unlike `print!`, it does not panic under `tidegate ... | head`.
pub fn print(result: impl std::fmt::Display) -> anyhow::Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    write!(stdout, "{result}")?;
    Ok(stdout.flush()?)
}

/// Writes a line to stderr. If that fails there is nowhere left to say so.
pub fn diagnose(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A broken pipe on a socket carries context, so a bare one is stdout's.
pub fn reader_left(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next();
    outermost
        .and_then(|error| error.downcast_ref::<io::Error>())
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
