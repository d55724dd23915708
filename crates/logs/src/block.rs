//! Defines a block: lines of plain text, each after its time, that are compressed together.

use std::io::Write;

use jiff::Timestamp;

/// A block is written once it has this many bytes.
pub const FULL: usize = 256 << 10;
/// The length of `2026-01-31T12:00:00.000000000Z`. Times of this form sort as text.
pub const STAMP: usize = 30;
/// A longer line is cut.
const MAX_TEXT: usize = 256 << 10;

/// A time that a stamp and a frame's header can both hold.
pub fn clamped(time: Timestamp) -> Timestamp {
    time.clamp(Timestamp::UNIX_EPOCH, Timestamp::constant(9_000_000_000, 0))
}

pub fn stamp(time: Timestamp) -> Vec<u8> {
    format!("{:.9}", clamped(time)).into_bytes()
}

/// Splits a line into its stamp and its text.
pub fn split(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (stamp, rest) = line.split_at_checked(STAMP)?;
    Some((stamp, rest.strip_prefix(b" ")?))
}

/// Which lines of a stream something holds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Extent {
    /// The position of its first line in the stream.
    pub start: u64,
    pub lines: u64,
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

impl Extent {
    pub fn at(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn end(&self) -> u64 {
        self.start + self.lines
    }

    pub fn extend(&mut self, next: &Self) {
        self.earliest =
            if self.lines == 0 { next.earliest } else { self.earliest.min(next.earliest) };
        self.latest = self.latest.max(next.latest);
        self.lines += next.lines;
    }
}

#[derive(Default)]
pub struct Block {
    pub text: Vec<u8>,
    pub extent: Extent,
}

impl Block {
    pub fn at(start: u64) -> Self {
        Self { text: Vec::new(), extent: Extent::at(start) }
    }

    pub fn push(&mut self, time: Timestamp, text: &str) {
        let time = clamped(time);
        let text = text[..text.floor_char_boundary(MAX_TEXT)].replace('\n', " ");
        writeln!(self.text, "{time:.9} {text}").ok();
        self.extent.extend(&Extent { start: 0, lines: 1, earliest: time, latest: time });
    }

    /// Replaces all but about the last `bytes` by one line, which says `why`.
    pub fn keep_last(&mut self, bytes: usize, why: &str) {
        let cut = self.text.len().saturating_sub(bytes);
        let Some(end) = memchr::memchr(b'\n', &self.text[cut..]).map(|at| cut + at) else { return };
        let start = memchr::memrchr(b'\n', &self.text[..end]).map_or(0, |at| at + 1);
        let dropped = memchr::memchr_iter(b'\n', &self.text[..start]).count() as u64;
        self.text = [&self.text[start..=start + STAMP], why.as_bytes(), &self.text[end..]].concat();
        self.extent.start += dropped;
        self.extent.lines -= dropped;
    }
}
