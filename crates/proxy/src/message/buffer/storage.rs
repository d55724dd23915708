//! Limits the memory and the disk space that all buffers share.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::net::LogThrottle;

/// Bodies are stored in blocks of this many bytes.
pub const BLOCK: usize = 128 << 10;

/// More would take memory, and make the disk no faster.
const DISK_THREADS: usize = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory_per_body: u64,
    pub memory: u64,
    /// For the block that each body is filling, which cannot go to disk yet.
    pub partial_blocks: u64,
    pub disk_per_body: u64,
    pub disk: u64,
    /// Buffers leave at least this much of the disk free, and at least as much as they take.
    pub disk_left_free: u64,
}

pub const BUFFER_LIMITS: Limits = Limits {
    memory_per_body: 1 << 20,
    memory: 32 << 20,
    partial_blocks: 128 << 20,
    disk_per_body: 1 << 30,
    disk: 4 << 30,
    disk_left_free: 256 << 20,
};

pub struct Storage {
    pub(super) limits: Limits,
    /// Threads of its own for the disk, so that no static file queues behind the buffers.
    pub(super) disk_threads: Handle,
    runtime: Option<Runtime>,
    folder: PathBuf,
    memory_used: Arc<AtomicU64>,
    partial_used: Arc<AtomicU64>,
    disk_used: AtomicU64,
    log_throttle: LogThrottle,
}

/// Counts bytes of memory against one of the limits, until it is dropped.
pub struct Claim {
    used: Arc<AtomicU64>,
    limit: u64,
    bytes: u64,
}

/// An unlinked file of blocks, which vanishes however the process ends. Its methods and its drop
/// block on the disk, so they belong on a blocking thread.
pub struct BlockFile {
    storage: Arc<Storage>,
    /// The first write creates it.
    file: OnceLock<File>,
    /// What it counts against the limit on disk.
    size: AtomicU64,
}

impl Storage {
    pub fn new(folder: PathBuf, limits: Limits) -> io::Result<Arc<Self>> {
        let runtime = Builder::new_current_thread().max_blocking_threads(DISK_THREADS).build()?;
        let (disk_threads, runtime) = (runtime.handle().clone(), Some(runtime));
        let (memory_used, partial_used, disk_used) = Default::default();
        Ok(Arc::new(Self {
            limits,
            disk_threads,
            runtime,
            folder,
            memory_used,
            partial_used,
            disk_used,
            log_throttle: LogThrottle::new(),
        }))
    }

    /// Claims the memory for one whole block.
    pub(super) fn claim_block(&self) -> Option<Claim> {
        let mut claim =
            Claim { used: self.memory_used.clone(), limit: self.limits.memory, bytes: 0 };
        claim.grow_to(BLOCK as u64).then_some(claim)
    }

    /// An empty claim, for the block that a body is filling.
    pub(super) fn claim_partial(&self) -> Claim {
        Claim { used: self.partial_used.clone(), limit: self.limits.partial_blocks, bytes: 0 }
    }

    fn claim_disk(&self) -> io::Result<()> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(BLOCK as u64);
        if free < self.limits.disk_left_free {
            return Err(io::Error::other("the disk is nearly full"));
        }
        if !add(&self.disk_used, BLOCK as u64, self.limits.disk.min(free)) {
            return Err(io::Error::other("other bodies take all the room that buffers may have"));
        }
        Ok(())
    }

    pub(super) fn warn(&self, error: &io::Error) {
        if self.log_throttle.allow() {
            let folder = self.folder.display();
            tracing::warn!("a body cannot be buffered in {folder}, so it is streamed: {error}");
        }
    }

    #[cfg(test)]
    pub(super) fn used(&self) -> (u64, u64) {
        (self.memory_used.load(Relaxed), self.disk_used.load(Relaxed))
    }
}

/// Returns false, and adds nothing, where that would pass the limit.
fn add(used: &AtomicU64, bytes: u64, limit: u64) -> bool {
    let add = |used: u64| Some(used + bytes).filter(|sum| *sum <= limit);
    used.fetch_update(Relaxed, Relaxed, add).is_ok()
}

impl Drop for Storage {
    fn drop(&mut self) {
        // A plain drop waits for the threads, and this may be one of them.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Claim {
    /// Returns false where the limit does not allow that many.
    pub fn grow_to(&mut self, bytes: u64) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let has_room = more == 0 || add(&self.used, more, self.limit);
        if has_room {
            self.bytes += more;
        }
        has_room
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}

impl BlockFile {
    pub fn new(storage: Arc<Storage>) -> Self {
        Self { storage, file: OnceLock::new(), size: AtomicU64::new(0) }
    }

    /// `offset` is that of an earlier block, or the file's end. One write runs at a time.
    pub fn write(&self, offset: u64, block: &[u8]) -> io::Result<()> {
        if offset >= self.size.load(Relaxed) {
            self.storage.claim_disk()?;
            self.size.fetch_add(BLOCK as u64, Relaxed);
        }
        let file = match self.file.get() {
            Some(file) => file,
            None => {
                let created = tempfile::tempfile_in(&self.storage.folder)?;
                self.file.get_or_init(|| created)
            }
        };
        file.write_all_at(block, offset)
    }

    pub fn read(&self, offset: u64) -> io::Result<Vec<u8>> {
        let mut block = vec![0; BLOCK];
        self.file.get().ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut block, offset)?;
        Ok(block)
    }
}

impl Drop for BlockFile {
    fn drop(&mut self) {
        drop(self.file.take());
        self.storage.disk_used.fetch_sub(self.size.load(Relaxed), Relaxed);
    }
}
