//! Reading a text file that a person saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The text of a UTF-8 file, without its byte order mark.
pub fn text_file(path: &Path, max_mib: u64) -> io::Result<String> {
    String::from_utf8(capped_file(path, max_mib)?)
        .map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

/// The same in any encoding.
pub fn capped_file(path: &Path, max_mib: u64) -> io::Result<Vec<u8>> {
    let max_bytes = max_mib << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is larger than {max_mib} MiB")));
    }
    if bytes.starts_with(BYTE_ORDER_MARK) {
        bytes.drain(..BYTE_ORDER_MARK.len());
    }
    Ok(bytes)
}
