//! Every socket takes one of the process's open files. If traffic took the last of them, the admin
//! port, Redis, name lookups and reloads would fail too, and one silent upstream or one greedy
//! address could bring that about.
//!
//! So traffic's sockets are counted, and stop short of the limit. An address or an upstream may
//! hold only a multiple of what is still spare. That lets a single busy one use most of the files,
//! and always leaves some for the next.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ipnet::IpNet;

use super::by_address::{ByAddress, Held};

/// An address stops at two thirds of the files. A group stops later, at four fifths, so that an
/// upstream still has room for others when one address has taken all it may.
const ADDRESS_MULTIPLE: usize = 2;
const GROUP_MULTIPLE: usize = 4;
/// An address may always hold this many, however few are spare.
const ADDRESS_FLOOR: usize = 16;

/// The limit on open files less the reserve, as last read.
static USABLE: AtomicUsize = AtomicUsize::new(usize::MAX);
static OPEN: AtomicUsize = AtomicUsize::new(0);
static BY_ADDRESS: ByAddress = ByAddress::new();

/// Counts the files that the process needs in order to run, once they are open.
pub fn count_those_open() {
    OPEN.fetch_add(std::fs::read_dir("/dev/fd").map_or(0, Iterator::count), Relaxed);
}

/// Whether another socket may be opened. Reads the limit afresh, since `prlimit` can change it.
pub fn any_spare() -> bool {
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        let limit = usize::try_from(limit).unwrap_or(usize::MAX);
        let reserve = (limit / 16).clamp(16, 512);
        USABLE.store(limit.saturating_sub(reserve), Relaxed);
    }
    spare() > 0
}

pub fn spare() -> usize {
    USABLE.load(Relaxed).saturating_sub(OPEN.load(Relaxed))
}

/// Charges a socket to the address that it serves, unless that has its share, or `most`, already.
pub fn charge(address: IpNet, most: usize) -> Option<Held> {
    BY_ADDRESS.take(address, spare().saturating_mul(ADDRESS_MULTIPLE).max(ADDRESS_FLOOR).min(most))
}

/// Whether the system refused for want of files or memory.
pub fn ran_out(error: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE)) || error.kind() == io::ErrorKind::OutOfMemory
}

/// Sockets with one purpose, such as those to one upstream.
#[derive(Default)]
pub struct Group(Arc<()>);

impl Group {
    /// Room for one more socket, unless the group has its share already.
    pub fn open(&self) -> Option<OpenFile> {
        let held = Arc::strong_count(&self.0) - 1;
        let has_room = any_spare() && held < spare().saturating_mul(GROUP_MULTIPLE);
        has_room.then(|| OpenFile::in_group(Some(self.0.clone())))
    }
}

/// Counts one socket until it is dropped.
pub struct OpenFile {
    _group: Option<Arc<()>>,
}

impl OpenFile {
    /// For a socket that is open already.
    pub fn count() -> Self {
        Self::in_group(None)
    }

    fn in_group(group: Option<Arc<()>>) -> Self {
        OPEN.fetch_add(1, Relaxed);
        Self { _group: group }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
