//! Finds lines in the stores of services, and merges them by time.
//!
//! Files and blocks are skipped by their times. Each stream that is being read holds one block.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use cutover_spec::{ReplicaName, Revision};
use jiff::Timestamp;

use crate::block::{self, Extent};
use crate::file::{self, BlockReader, Frame};
use crate::stream::Stream;
use crate::{Pattern, Source, pattern};

/// A batch ends at about this many bytes of lines, or after so many blocks.
const BATCH_BYTES: usize = 64 << 10;
const BATCH_BLOCKS: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// Only later lines. One that is stamped with just that whole second may be later, and passes.
    pub after: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub pattern: Option<Pattern>,
    pub revision: Option<Revision>,
    /// Only these revisions, and the one of the others that has written last.
    pub running: Option<BTreeSet<Revision>>,
    pub index: Option<u32>,
    pub has_probes: bool,
    /// Only the last so many that pass, of each stream.
    pub tail: Option<u32>,
}

impl Query {
    pub fn selects(&self, source: &Source) -> bool {
        self.revision.as_ref().is_none_or(|revision| *revision == source.revision)
            && self.index.is_none_or(|index| Some(index) == source.index)
    }

    fn whole_second(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.after?.as_second()).ok()
    }

    fn overlaps(&self, extent: &Extent, from: u64) -> bool {
        extent.end() > from.max(extent.start)
            && self.whole_second().is_none_or(|second| extent.latest >= second)
            && self.until.is_none_or(|until| extent.earliest <= until)
    }

    /// The lines of a block that pass, each with its newline.
    fn select(&self, text: &[u8]) -> Vec<u8> {
        let [after, second, until] =
            [self.after, self.whole_second(), self.until].map(|time| time.map(block::stamp));
        let passes = |(stamp, text): (&[u8], &[u8])| {
            (after.as_deref().is_none_or(|after| stamp > after) || second.as_deref() == Some(stamp))
                && until.as_deref().is_none_or(|until| stamp <= until)
                && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(text))
        };
        let mut selected = Vec::new();
        for line in pattern::candidates(text, self.pattern.as_ref()) {
            if block::split(line).is_some_and(passes) {
                selected.extend_from_slice(line);
                selected.push(b'\n');
            }
        }
        selected
    }
}

/// How far a follower has read each stream.
#[derive(Default)]
pub struct Positions(HashMap<u64, u64>);

#[derive(Debug, Clone, PartialEq)]
pub struct Line {
    /// The place of its snapshot among those of the search.
    pub snapshot: usize,
    pub time: Timestamp,
    pub name: ReplicaName,
    pub text: String,
}

enum Part {
    File { path: Arc<Path>, length: u64, start: u64 },
    Frame(Arc<Path>, Frame),
    Pending { text: Vec<u8>, start: u64 },
}

/// A store's lines at one instant. Those of a file that is removed meanwhile are left out.
#[derive(Default)]
pub struct Snapshot(Vec<Reader>);

impl Snapshot {
    pub(crate) fn add(
        &mut self,
        source: &Source,
        stream: &Stream,
        query: &Query,
        positions: &mut Positions,
    ) {
        if !query.selects(source) || (stream.is_probes && !query.has_probes) {
            return;
        }
        let pending = &stream.pending;
        let from = positions.0.insert(stream.id, pending.extent.end()).unwrap_or(0);
        let (mut parts, mut earliest) = (VecDeque::new(), Timestamp::MAX);
        for file in stream.files.iter().filter(|file| query.overlaps(&file.extent, from)) {
            let (path, length, start) = (file.path.clone(), file.length, file.extent.start);
            parts.push_back(Part::File { path, length, start });
            earliest = earliest.min(file.extent.earliest);
        }
        if query.overlaps(&pending.extent, from) {
            let (text, start) = (pending.text.clone(), pending.extent.start);
            parts.push_back(Part::Pending { text, start });
            earliest = earliest.min(pending.extent.earliest);
        }
        if !parts.is_empty() {
            let (name, tail) = (source.name.clone(), query.tail.map(|count| count as usize));
            self.0.push(Reader { name, earliest, from, tail, parts, lines: Vec::new(), offset: 0 });
        }
    }
}

/// Reads one stream.
struct Reader {
    name: ReplicaName,
    earliest: Timestamp,
    /// The position of the first line that is wanted.
    from: u64,
    /// None once the start of the tail has been found.
    tail: Option<usize>,
    parts: VecDeque<Part>,
    /// Those of the present block that passed, and how far they have been handed on.
    lines: Vec<u8>,
    offset: usize,
}

fn after_lines(text: &[u8], count: usize) -> usize {
    memchr::memchr_iter(b'\n', text).take(count).last().map_or(0, |at| at + 1)
}

impl Reader {
    fn frames(&self, path: &Arc<Path>, length: u64, start: u64, query: &Query) -> Vec<Part> {
        let frames = file::list(path, length, start).into_iter().flat_map(|(_, frames)| frames);
        let frames = frames.filter(|frame| query.overlaps(&frame.extent, self.from));
        frames.map(|frame| Part::Frame(path.clone(), frame)).collect()
    }

    /// A damaged block has no lines.
    fn select(&self, part: &Part, query: &Query, blocks: &mut BlockReader) -> Vec<u8> {
        let (text, start) = match part {
            Part::File { .. } => return Vec::new(),
            Part::Frame(path, frame) => {
                (blocks.read(path, frame).unwrap_or_default(), frame.extent.start)
            }
            Part::Pending { text, start } => (text.as_slice(), *start),
        };
        query.select(&text[after_lines(text, self.from.saturating_sub(start) as usize)..])
    }

    /// Goes back from the end until `count` lines have passed, and keeps only the blocks with those.
    fn seek_tail(&mut self, mut count: usize, query: &Query, blocks: &mut BlockReader) {
        let mut earlier = std::mem::take(&mut self.parts);
        while count > 0
            && let Some(part) = earlier.pop_back()
        {
            if let Part::File { path, length, start } = &part {
                earlier.extend(self.frames(path, *length, *start, query));
                continue;
            }
            let lines = self.select(&part, query, blocks);
            let found = memchr::memchr_iter(b'\n', &lines).count();
            if found >= count {
                self.lines = lines[after_lines(&lines, found - count)..].to_vec();
            } else if found > 0 {
                self.parts.push_front(part);
            }
            count = count.saturating_sub(found);
        }
    }

    /// Takes one step towards more lines. False at the end of the stream.
    fn load(&mut self, query: &Query, blocks: &mut BlockReader) -> bool {
        (self.lines, self.offset) = (Vec::new(), 0);
        if let Some(count) = self.tail.take() {
            self.seek_tail(count, query, blocks);
            return true;
        }
        match self.parts.pop_front() {
            None => return false,
            Some(Part::File { path, length, start }) => {
                for frame in self.frames(&path, length, start, query).into_iter().rev() {
                    self.parts.push_front(frame);
                }
            }
            Some(part) => self.lines = self.select(&part, query, blocks),
        }
        true
    }

    /// The next line that is loaded, without its newline.
    fn peek(&self) -> Option<&[u8]> {
        let rest = &self.lines[self.offset..];
        Some(&rest[..memchr::memchr(b'\n', rest)?])
    }
}

/// Gives the lines in batches, oldest first. A batch is little work, and may be empty.
pub struct Search {
    query: Query,
    readers: Vec<(usize, Reader)>,
    /// Each reader that has not ended, by a stamp that its next line is not before.
    queue: BinaryHeap<Reverse<(Vec<u8>, usize)>>,
    blocks: BlockReader,
}

impl Search {
    pub fn new(snapshots: Vec<Snapshot>, query: Query) -> Self {
        let (mut readers, mut queue) = (Vec::new(), BinaryHeap::new());
        for (place, snapshot) in snapshots.into_iter().enumerate() {
            for reader in snapshot.0 {
                queue.push(Reverse((block::stamp(reader.earliest), readers.len())));
                readers.push((place, reader));
            }
        }
        Self { query, readers, queue, blocks: BlockReader::default() }
    }
}

impl Iterator for Search {
    type Item = Vec<Line>;

    fn next(&mut self) -> Option<Vec<Line>> {
        self.queue.peek()?;
        let (mut batch, mut bytes, mut loads) = (Vec::new(), 0, 0);
        while bytes < BATCH_BYTES
            && loads < BATCH_BLOCKS
            && let Some(Reverse((mut stamp, at))) = self.queue.pop()
        {
            let (snapshot, reader) = &mut self.readers[at];
            if let Some(line) = reader.peek() {
                let length = line.len() + 1;
                batch.extend(parse(line, *snapshot, &reader.name));
                bytes += length;
                reader.offset += length;
            } else if reader.load(&self.query, &mut self.blocks) {
                loads += 1;
            } else {
                continue;
            }
            if let Some((next, _)) = reader.peek().and_then(block::split) {
                next.clone_into(&mut stamp);
            }
            self.queue.push(Reverse((stamp, at)));
        }
        Some(batch)
    }
}

fn parse(line: &[u8], snapshot: usize, name: &ReplicaName) -> Option<Line> {
    let (stamp, text) = block::split(line)?;
    let time = str::from_utf8(stamp).ok()?.parse().ok()?;
    Some(Line { snapshot, time, name: name.clone(), text: String::from_utf8_lossy(text).into() })
}
