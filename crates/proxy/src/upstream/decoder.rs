//! Decodes the body of an app's HTTP/1 response into frames.

use bytes::{Buf, Bytes};
use httparse::{EMPTY_HEADER, Header, Status};
use hyper::body::Frame;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use crate::message::BodyError;

pub const MAX_FIELDS: usize = 100;
/// Values of a larger head are copied. HTTP/2 keeps header values for the life of its connection,
/// and a shared one would keep its whole buffer alive.
pub const MAX_SHARED: usize = 2 << 10;
/// The size limit of a chunk's first line, and of all trailers together.
const MAX_LINES: usize = 16 << 10;

/// What the decoder expects next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decoder {
    Length(u64),
    UntilClose,
    ChunkSize,
    /// This many bytes of a chunk, and then its line end.
    Chunk(u64),
    Trailers,
}

pub enum Decoded {
    Frame(Frame<Bytes>),
    NeedsMore,
    End,
}

impl Decoder {
    pub const EMPTY: Self = Self::Length(0);

    pub fn is_done(self) -> bool {
        self == Self::EMPTY
    }

    /// The remaining length, if it is known.
    pub fn length(self) -> Option<u64> {
        if let Self::Length(left) = self { Some(left) } else { None }
    }

    pub fn decode(&mut self, unread: &mut Bytes) -> Result<Decoded, BodyError> {
        let data = |bytes| Ok(Decoded::Frame(Frame::data(bytes)));
        loop {
            match self {
                Self::Length(0) => return Ok(Decoded::End),
                _ if unread.is_empty() => break,
                Self::UntilClose => return data(std::mem::take(unread)),
                Self::Chunk(0) => match unread[..] {
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        *self = Self::ChunkSize;
                    }
                    [b'\r'] => break,
                    _ => return Err("a chunk is longer than it said".into()),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let length = (*left).min(unread.len() as u64);
                    *left -= length;
                    return data(unread.split_to(length as usize));
                }
                Self::ChunkSize => match httparse::parse_chunk_size(unread) {
                    // httparse reads a line with no digit as 0.
                    Ok(Status::Complete((length, size))) if unread[0].is_ascii_hexdigit() => {
                        unread.advance(length);
                        *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                    }
                    Ok(Status::Partial) => break,
                    _ => return Err("a chunk has no size".into()),
                },
                Self::Trailers => return self.trailers(unread),
            }
        }
        needs_more(unread)
    }

    fn trailers(&mut self, unread: &mut Bytes) -> Result<Decoded, BodyError> {
        let mut room = [EMPTY_HEADER; MAX_FIELDS];
        let Status::Complete((length, parsed)) = httparse::parse_headers(unread, &mut room)? else {
            return needs_more(unread);
        };
        let trailers = header_map(unread, parsed)?;
        unread.advance(length);
        *self = Self::EMPTY;
        Ok(if trailers.is_empty() {
            Decoded::End
        } else {
            Decoded::Frame(Frame::trailers(trailers))
        })
    }

    /// The app has closed the connection.
    pub fn handle_eof(&mut self) -> Result<(), BodyError> {
        if *self != Self::UntilClose {
            return Err("the app's body ended early".into());
        }
        *self = Self::EMPTY;
        Ok(())
    }
}

fn needs_more(unread: &Bytes) -> Result<Decoded, BodyError> {
    if unread.len() >= MAX_LINES {
        return Err("a chunk's size or the trailers are too long".into());
    }
    Ok(Decoded::NeedsMore)
}

/// `parsed` must point into `whole`.
pub fn header_map(whole: &Bytes, parsed: &[Header<'_>]) -> Result<HeaderMap, BodyError> {
    let mut fields = HeaderMap::with_capacity(parsed.len());
    for Header { name, value } in parsed {
        let value = if whole.len() <= MAX_SHARED {
            HeaderValue::from_maybe_shared(whole.slice_ref(value))?
        } else {
            HeaderValue::from_bytes(value)?
        };
        fields.append(HeaderName::from_bytes(name.as_bytes())?, value);
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data, the trailers and what is left, when `text` comes in parts and the app then closes.
    fn decode(mut decoder: Decoder, text: &str, size: usize) -> Option<String> {
        let mut parts = text.as_bytes().chunks(size);
        let (mut unread, mut seen) = (Bytes::new(), Vec::new());
        loop {
            match decoder.decode(&mut unread).ok()? {
                Decoded::Frame(frame) => match frame.into_data() {
                    Ok(data) => seen.extend(data),
                    Err(frame) => seen.extend(format!("{:?}", frame.trailers_ref()?).bytes()),
                },
                Decoded::NeedsMore => match parts.next() {
                    Some(part) => unread = [&unread, part].concat().into(),
                    None => decoder.handle_eof().ok()?,
                },
                Decoded::End => break,
            }
        }
        seen.extend([b'|'].iter().chain(&unread).chain(parts.flatten()));
        String::from_utf8(seen).ok()
    }

    #[test]
    fn a_body_reads_the_same_however_it_is_split() {
        use Decoder::{ChunkSize, Length, UntilClose};
        for (decoder, text, expected) in [
            (Length(3), "abcde", Some("abc|de")),
            (Length(6), "abcde", None),
            (UntilClose, "abcde", Some("abcde|")),
            (
                ChunkSize,
                "2\r\nab\r\nA;x=y\r\n0\r\n\r\n56789\r\n0\r\n\r\nz",
                Some("ab0\r\n\r\n56789|z"),
            ),
            (ChunkSize, "1\r\na\r\n0\r\nSum: 1\r\n\r\n", Some(r#"a{"sum": "1"}|"#)),
            (ChunkSize, "1\r\na\r\n", None),
            (ChunkSize, "1\r\na\r\n0\r\n", None),
            (ChunkSize, "1\r\nab\r\n0\r\n\r\n", None),
            (ChunkSize, "1\r\na\r\n\r\n\r\n", None),
            (ChunkSize, "-1\r\na\r\n0\r\n\r\n", None),
            (ChunkSize, "10000000000000001\r\na\r\n0\r\n\r\n", None),
        ] {
            for size in 1..=text.len() {
                assert_eq!(decode(decoder, text, size).as_deref(), expected, "{text:?} by {size}");
            }
        }
    }

    #[test]
    fn a_line_without_end_is_not_gathered() {
        for start in ["1;", "0\r\na: "] {
            let mut unread = Bytes::from(start.to_owned() + &"x".repeat(MAX_LINES));
            assert!(Decoder::ChunkSize.clone().decode(&mut unread).is_err());
        }
    }
}
