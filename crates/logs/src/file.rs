//! Reads and writes one log file. This is a released format.
//!
//! A file is zstd frames, so `zstdcat` prints its lines. The first is a skippable frame with a
//! [`Header`] as JSON. Each block is then a skippable frame of five little-endian numbers of 64 bits
//! (earliest and latest time, the cursor's time, its count, and the lines and compressed bytes as
//! two halves of one), and a frame of text with a checksum. Times are in nanoseconds.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use cutover_spec::{ReplicaName, Revision};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use crate::Cursor;
use crate::block::{Block, Extent, clamped};

const FORMAT: u32 = 1;
const SKIPPABLE: [u8; 4] = 0x184D_2A50_u32.to_le_bytes();
const MAX_HEADER: usize = 4096;
/// No block is larger, compressed or not.
const MAX_BLOCK: usize = 1 << 20;
const LEVEL: i32 = 1;

/// The container or process that printed a line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub name: ReplicaName,
    pub revision: Revision,
    /// That of its replica. A job has none.
    pub index: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    format: u32,
    pub source: Source,
    pub is_probes: bool,
}

/// Where a block is in its file.
pub struct Frame {
    offset: u64,
    length: usize,
    pub extent: Extent,
    /// How far the source had been read when this was written.
    pub cursor: Cursor,
}

fn skippable(content: &[u8]) -> Vec<u8> {
    [&SKIPPABLE[..], &(content.len() as u32).to_le_bytes()[..], content].concat()
}

/// Reads a skippable frame, and moves `offset` past it.
fn read_skippable(file: &File, offset: &mut u64) -> Option<Vec<u8>> {
    let (mut head, start) = ([0; 8], *offset + 8);
    file.read_exact_at(&mut head, *offset).ok()?;
    let length = u32::from_le_bytes(head.strip_prefix(&SKIPPABLE[..])?.try_into().ok()?) as usize;
    if length > MAX_HEADER {
        return None;
    }
    let mut content = vec![0; length];
    file.read_exact_at(&mut content, start).ok()?;
    *offset = start + length as u64;
    Some(content)
}

pub fn encode_header(source: &Source, is_probes: bool) -> io::Result<Vec<u8>> {
    let header = Header { format: FORMAT, source: source.clone(), is_probes };
    Ok(skippable(&serde_json::to_vec(&header)?))
}

/// The compressor lasts for one block, so a host at rest has none in memory.
pub fn encode_block(Block { text, extent }: &Block, cursor: Cursor) -> io::Result<Vec<u8>> {
    let mut compressor = Compressor::new(LEVEL)?;
    compressor.set_parameter(CParameter::ChecksumFlag(true))?;
    let compressed = compressor.compress(text)?;
    let [earliest, latest, read] = [extent.earliest, extent.latest, cursor.time]
        .map(|time| clamped(time).as_nanosecond() as u64);
    let sizes = (extent.lines << 32) | compressed.len() as u64;
    let numbers = [earliest, latest, read, u64::from(cursor.count), sizes];
    Ok([skippable(numbers.map(u64::to_le_bytes).as_flattened()), compressed].concat())
}

/// Adds to a file of `length` bytes, or creates it if that is 0. A failed write is taken back.
pub fn append(path: &Path, length: u64, bytes: &[u8]) -> io::Result<()> {
    let mut file =
        OpenOptions::new().append(true).create_new(length == 0).mode(0o600).open(path)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_data());
    match written {
        Err(_) if length == 0 => drop(std::fs::remove_file(path)),
        Err(_) => drop(file.set_len(length)),
        Ok(()) => {}
    }
    written
}

/// Lists the whole frames within `length` bytes, and numbers their lines from `start`. None for a
/// file that is damaged, gone or of a later format.
pub fn list(path: &Path, length: u64, mut start: u64) -> Option<(Header, Vec<Frame>)> {
    let (file, mut offset) = (File::open(path).ok()?, 0);
    let header: Header = serde_json::from_slice(&read_skippable(&file, &mut offset)?).ok()?;
    let next = || {
        let numbers = read_skippable(&file, &mut offset)?;
        let numbers: [[u8; 8]; 5] = numbers.as_chunks::<8>().0.try_into().ok()?;
        let [earliest, latest, read, count, sizes] = numbers.map(u64::from_le_bytes);
        let time = |nanos: u64| Timestamp::from_nanosecond(nanos.into()).ok();
        let frame = Frame {
            offset,
            length: sizes as u32 as usize,
            extent: Extent {
                start,
                lines: sizes >> 32,
                earliest: time(earliest)?,
                latest: time(latest)?,
            },
            cursor: Cursor { time: time(read)?, count: count.try_into().ok()? },
        };
        (offset, start) = (offset + frame.length as u64, frame.extent.end());
        (frame.length <= MAX_BLOCK && offset <= length).then_some(frame)
    };
    (header.format == FORMAT).then(|| (header, std::iter::from_fn(next).collect()))
}

/// Decompresses one block after another, into the same memory.
#[derive(Default)]
pub struct BlockReader {
    decompressor: Decompressor<'static>,
    compressed: Vec<u8>,
    text: Vec<u8>,
}

impl BlockReader {
    pub fn read(&mut self, path: &Path, frame: &Frame) -> io::Result<&[u8]> {
        self.compressed.resize(frame.length, 0);
        File::open(path)?.read_exact_at(&mut self.compressed, frame.offset)?;
        self.text.clear();
        self.text.reserve(MAX_BLOCK);
        self.decompressor.decompress_to_buffer(&self.compressed, &mut self.text)?;
        Ok(&self.text)
    }
}
