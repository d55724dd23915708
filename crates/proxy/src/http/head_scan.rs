//! Detects a request that has both `Content-Length` and `Transfer-Encoding`.
//!
//! hyper drops the length before anyone can see it, so the raw head is searched. The head of a
//! pipelined request may pass unseen; hyper then reads its chunks and closes the connection.

use std::cell::Cell;

const NAME: &[u8] = b"content-length:";

#[derive(Default)]
pub struct HeadScan(Cell<State>);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    RequestLine,
    /// This many bytes of `NAME` have matched.
    Name(usize),
    OtherLine,
    Found,
    Ended,
}

impl HeadScan {
    pub fn feed(&self, mut bytes: &[u8]) {
        let mut state = self.0.get();
        while let [byte, rest @ ..] = bytes {
            bytes = rest;
            state = match (state, byte.to_ascii_lowercase()) {
                (State::Found | State::Ended, _) => break,
                // Empty lines may come before a request.
                (State::RequestLine, b'\r' | b'\n') => State::RequestLine,
                (State::Name(0), b'\r' | b'\n') => State::Ended,
                (_, b'\n') => State::Name(0),
                (State::Name(matched), byte) if byte == NAME[matched] => match matched + 1 {
                    all if all == NAME.len() => State::Found,
                    more => State::Name(more),
                },
                _ => {
                    bytes = &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..];
                    State::OtherLine
                }
            };
        }
        self.0.set(state);
    }

    /// Whether the head had a length. The next bytes are taken for a new head.
    pub fn take_has_length(&self) -> bool {
        matches!(self.0.take(), State::Found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_found_only_in_the_head_however_that_is_split() {
        for (text, expected) in [
            ("POST / HTTP/1.1\r\nA: b\r\nContent-LENGTH: 1\r\n\r\n", true),
            ("\r\n\r\nPOST / HTTP/1.1\ncontent-length:1\n\n", true),
            ("POST / HTTP/1.1\r\nX-Content-Length: 1\r\nContent-Lengths: 1\r\n\r\n", false),
            ("POST / HTTP/1.1\r\nA: b\r\n\r\n11\r\nContent-Length: 1\r\n", false),
        ] {
            for size in 1..=text.len() {
                let scan = HeadScan::default();
                text.as_bytes().chunks(size).for_each(|part| scan.feed(part));
                assert_eq!(scan.take_has_length(), expected, "{text:?} in parts of {size}");
            }
        }
    }

    #[test]
    fn any_head_that_httparse_reads_has_a_length_for_both_or_for_neither() {
        use cutover_testkit::fuzz;
        let seeds = [
            "POST / HTTP/1.1\r\nA: b\r\nContent-Length: 1\r\n\r\nc",
            "\r\nPOST / HTTP/1.1\nTransfer-Encoding: chunked\n\n1\r\nContent-Length: 1\r\n",
        ];
        fuzz::bytes(1000, &seeds, |input| {
            let scan = HeadScan::default();
            fuzz::pieces(input).into_iter().for_each(|piece| scan.feed(piece));
            let mut room = [httparse::EMPTY_HEADER; 16];
            let mut head = httparse::Request::new(&mut room);
            if head.parse(input).is_ok_and(|status| status.is_complete()) {
                let has_length = head
                    .headers
                    .iter()
                    .any(|header| header.name.eq_ignore_ascii_case("content-length"));
                assert_eq!(scan.take_has_length(), has_length);
            }
        });
    }
}
