//! Queues bytes in memory, and spills them to a file without blocking the worker.

use std::collections::VecDeque;
use std::io;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::Storage;
use super::storage::{BLOCK, BlockFile, Claim};

/// From the oldest to the newest, its bytes are in `blocks`, `unplaced`, `tail` and `pushed`. One
/// task may push while another pops.
#[derive(Default)]
pub struct Queue {
    blocks: VecDeque<Block>,
    /// A full block with no place yet. It stays until it is written, so a failed write loses
    /// nothing.
    unplaced: Bytes,
    /// The block that is being filled. Frames are copied into it, since a small frame can keep a
    /// large read buffer alive.
    tail: Vec<u8>,
    /// For `tail` and `unplaced`, of which only one has bytes at a time.
    partial_claim: Option<Claim>,
    /// The last frame. A body of one frame is thus never copied.
    pushed: Bytes,
    len: u64,
    bytes_in_memory: u64,
    spill: Option<Spill>,
}

enum Block {
    Memory { bytes: Bytes, _claim: Claim },
    Disk { offset: u64 },
}

/// The blocks on disk. The offset of a block that has been read is reused, so an app whose response
/// has reached a limit continues at the client's pace, and does not wait until the file is empty.
struct Spill {
    file: Arc<BlockFile>,
    threads: Handle,
    size: u64,
    free_offsets: Vec<u64>,
    writing: Option<(u64, JoinHandle<io::Result<()>>)>,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl Queue {
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Call it only after [`Self::poll_make_room`] has returned true.
    pub fn push(&mut self, frame: Bytes) {
        self.len += frame.len() as u64;
        self.pushed = frame;
    }

    /// Stores the last frame. Returns false if a limit or the disk does not allow that.
    pub fn poll_make_room(&mut self, cx: &mut Context<'_>, storage: &Arc<Storage>) -> Poll<bool> {
        loop {
            if let Err(error) = ready!(self.poll_write(cx)) {
                storage.warn(&error);
                return Poll::Ready(false);
            }
            if !self.unplaced.is_empty() {
                if !self.place(storage) {
                    return Poll::Ready(false);
                }
            } else if self.pushed.is_empty() {
                return Poll::Ready(true);
            } else if !self.fill_tail(storage) {
                return Poll::Ready(false);
            }
        }
    }

    /// Returns `None` if the queue is empty.
    pub fn poll_pop(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        if self.len == 0 {
            return Poll::Ready(Ok(None));
        }
        let bytes = match (self.blocks.front_mut(), &mut self.spill) {
            (Some(Block::Memory { bytes, .. }), _) => {
                self.bytes_in_memory -= BLOCK as u64;
                take(bytes)
            }
            (Some(Block::Disk { offset }), Some(spill)) => ready!(spill.poll_read(cx, *offset))?,
            (Some(Block::Disk { .. }), None) => {
                return Poll::Ready(Err(io::ErrorKind::NotFound.into()));
            }
            (None, _) if !self.unplaced.is_empty() => take(&mut self.unplaced),
            (None, _) if !self.tail.is_empty() => take(&mut self.tail).into(),
            (None, _) => take(&mut self.pushed),
        };
        self.blocks.pop_front();
        self.len -= bytes.len() as u64;
        // A stream that once fell behind must not keep its disk for as long as it lasts.
        if self.len == 0 {
            self.close_file();
            self.partial_claim = None;
        }
        Poll::Ready(Ok(Some(bytes)))
    }

    /// Returns false if the memory for partial blocks is used up.
    fn fill_tail(&mut self, storage: &Arc<Storage>) -> bool {
        let length = self.pushed.len().min(BLOCK - self.tail.len());
        let capacity = (self.tail.len() + length).next_power_of_two();
        let claim = self.partial_claim.get_or_insert_with(|| storage.claim_partial());
        if !claim.grow_to(capacity as u64) {
            return false;
        }
        let part = self.pushed.split_to(length);
        self.tail.reserve_exact(capacity - self.tail.len());
        self.tail.extend_from_slice(&part);
        if self.tail.len() == BLOCK {
            self.unplaced = take(&mut self.tail).into();
        }
        true
    }

    /// Keeps `unplaced` in memory, or begins to write it. Returns false if neither is allowed.
    fn place(&mut self, storage: &Arc<Storage>) -> bool {
        if self.bytes_in_memory < storage.limits.memory_per_body
            && let Some(claim) = storage.claim_block()
        {
            self.bytes_in_memory += BLOCK as u64;
            self.blocks.push_back(Block::Memory { bytes: take(&mut self.unplaced), _claim: claim });
            return true;
        }
        let spill = self.spill.get_or_insert_with(|| Spill::new(storage));
        spill.begin_write(self.unplaced.clone(), storage.limits.disk_per_body)
    }

    /// Waits for the write that has begun, if any has.
    fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(spill) = &mut self.spill else { return Poll::Ready(Ok(())) };
        let Some((offset, job)) = &mut spill.writing else { return Poll::Ready(Ok(())) };
        let (offset, written) = (*offset, ready!(poll_job(job, cx)));
        spill.writing = None;
        // The block may have been popped while it was being written.
        if written.is_ok() && !self.unplaced.is_empty() {
            self.unplaced = Bytes::new();
            self.blocks.push_back(Block::Disk { offset });
        } else {
            spill.free_offsets.push(offset);
        }
        Poll::Ready(written)
    }

    /// Freeing a large file's pages is slow, so that is left to a blocking thread too.
    fn close_file(&mut self) {
        if let Some(spill) = self.spill.take() {
            spill.threads.clone().spawn_blocking(move || drop(spill));
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.close_file();
    }
}

impl Spill {
    fn new(storage: &Arc<Storage>) -> Self {
        let file = Arc::new(BlockFile::new(storage.clone()));
        let threads = storage.disk_threads.clone();
        Self { file, threads, size: 0, free_offsets: Vec::new(), writing: None, reading: None }
    }

    /// Returns false where the file has no free place, and may not grow.
    fn begin_write(&mut self, block: Bytes, max_size: u64) -> bool {
        let offset = match self.free_offsets.pop() {
            Some(offset) => offset,
            None if self.size >= max_size => return false,
            None => self.size,
        };
        self.size = self.size.max(offset + BLOCK as u64);
        let file = self.file.clone();
        self.writing =
            Some((offset, self.threads.spawn_blocking(move || file.write(offset, &block))));
        true
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, offset: u64) -> Poll<io::Result<Bytes>> {
        let job = self.reading.get_or_insert_with(|| {
            let file = self.file.clone();
            self.threads.spawn_blocking(move || file.read(offset))
        });
        let read = ready!(poll_job(job, cx));
        self.reading = None;
        let block =
            read.inspect_err(|error| tracing::error!("failed to read a buffer: {error}"))?;
        self.free_offsets.push(offset);
        Poll::Ready(Ok(block.into()))
    }
}

fn poll_job<T>(job: &mut JoinHandle<io::Result<T>>, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
    Poll::Ready(ready!(Pin::new(job).poll(cx))?)
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::super::storage::Limits;
    use super::*;

    const UNIT: u64 = BLOCK as u64;
    const SMALL: Limits = Limits {
        memory_per_body: 2 * UNIT,
        memory: 3 * UNIT,
        partial_blocks: 3 * UNIT,
        disk_per_body: 4 * UNIT,
        disk: 6 * UNIT,
        disk_left_free: 0,
    };

    /// Pushes blocks until there is no room, and returns how many.
    async fn fill(queue: &mut Queue, storage: &Arc<Storage>) -> usize {
        let mut count = 0;
        while poll_fn(|cx| queue.poll_make_room(cx, storage)).await {
            queue.push(vec![0; BLOCK].into());
            count += 1;
        }
        count
    }

    #[tokio::test]
    async fn each_limit_holds_and_what_is_popped_or_dropped_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::new(folder.path().to_owned(), SMALL).unwrap();
        let [mut first, mut second, mut third] = std::array::from_fn(|_| Queue::default());
        // Each queue holds one more block, which has no place.
        assert_eq!(fill(&mut first, &storage).await, 2 + 4 + 1);
        assert_eq!(fill(&mut second, &storage).await, 1 + 2 + 1);
        assert_eq!(fill(&mut third, &storage).await, 1);
        assert_eq!(storage.used(), (SMALL.memory, SMALL.disk));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);

        for _ in 0..20 {
            poll_fn(|cx| first.poll_pop(cx)).await.unwrap();
            assert_eq!(fill(&mut first, &storage).await, 1);
        }
        drop((first, second, third));
        cutover_testkit::until("all is given back", || storage.used() == (0, 0));
    }

    #[tokio::test]
    async fn many_stalled_bodies_share_a_limit_on_their_partial_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::new(folder.path().to_owned(), SMALL).unwrap();
        let has_room =
            async |queue: &mut Queue| poll_fn(|cx| queue.poll_make_room(cx, &storage)).await;
        let mut queues: [Queue; 4] = Default::default();
        for (index, queue) in queues.iter_mut().enumerate() {
            queue.push(vec![0; BLOCK - 1].into());
            assert_eq!(has_room(queue).await, index < 3);
        }
        poll_fn(|cx| queues[0].poll_pop(cx)).await.unwrap();
        assert!(has_room(&mut queues[3]).await);
    }

    #[tokio::test]
    async fn bytes_keep_their_order_however_pushes_and_pops_mix_and_whatever_the_disk_does() {
        let folder = tempfile::tempdir().unwrap();
        let source: Bytes = (0..6u32 << 20).map(|index| (index % 251) as u8).collect();
        for (seed, (path, disk_left_free)) in
            [("", 0), ("", 0), ("", 0), ("", u64::MAX), ("missing", 0)].into_iter().enumerate()
        {
            let limits = Limits { disk_left_free, ..SMALL };
            let storage = Storage::new(folder.path().join(path), limits).unwrap();
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let (mut queue, mut unsent, mut popped) =
                (Queue::default(), source.clone(), Vec::new());
            while popped.len() < source.len() {
                // Each is polled once, so pops meet writes in progress, and the reverse.
                for _ in 0..random.usize(..30) {
                    let room = poll_fn(|cx| Poll::Ready(queue.poll_make_room(cx, &storage))).await;
                    if room == Poll::Ready(true) {
                        queue.push(unsent.split_to(random.usize(..2 * BLOCK).min(unsent.len())));
                    }
                    std::thread::yield_now();
                }
                for _ in 0..random.usize(..6) {
                    if let Poll::Ready(bytes) = poll_fn(|cx| Poll::Ready(queue.poll_pop(cx))).await
                    {
                        popped.extend_from_slice(&bytes.unwrap().unwrap_or_default());
                    }
                }
                tokio::task::yield_now().await;
            }
            assert!(popped == source, "seed {seed}");
        }
    }
}
