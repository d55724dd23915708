//! Tracks WebSocket frame boundaries (RFC 6455, section 5.2), to know where a close frame fits.

/// A server's close frame with status 1001.
pub const GOING_AWAY: [u8; 4] = [0x88, 2, 0x03, 0xe9];

#[derive(Default)]
pub struct FrameTracker {
    /// As much of the next frame's header as has passed.
    header: Vec<u8>,
    payload_left: u64,
}

impl FrameTracker {
    pub fn is_at_boundary(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0
    }

    pub fn follow(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if self.payload_left > 0 {
                let passed = self.payload_left.min(bytes.len() as u64);
                self.payload_left -= passed;
                bytes = &bytes[passed as usize..];
                continue;
            }
            self.header.push(*first);
            bytes = rest;
            if let Some(length) = payload_length(&self.header) {
                self.payload_left = length;
                self.header.clear();
            }
        }
    }
}

/// `None` until the header is whole. A server's frames have no mask.
fn payload_length(header: &[u8]) -> Option<u64> {
    let [_, short, long @ ..] = header else { return None };
    match short & 0x7f {
        126 => Some(u16::from_be_bytes(long.try_into().ok()?).into()),
        127 => Some(u64::from_be_bytes(long.try_into().ok()?)),
        short => Some(short.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_ends_after_its_payload_however_it_is_split() {
        let headers: [(&[u8], usize); 4] = [
            (&[0x89, 0], 0),
            (&[0x81, 125], 125),
            (&[0x82, 126, 1, 0], 256),
            (&[0x82, 127, 0, 0, 0, 0, 0, 1, 0, 0], 65536),
        ];
        for (header, length) in headers {
            let frame = [header, &vec![0x7e; length]].concat();
            for size in [1, 3, 1000] {
                let mut frames = FrameTracker::default();
                let mut left = frame.len();
                for piece in frame.chunks(size) {
                    frames.follow(piece);
                    left -= piece.len();
                    assert_eq!(frames.is_at_boundary(), left == 0);
                }
            }
        }
    }

    #[test]
    fn any_bytes_are_followed_alike_however_they_are_split() {
        use cutover_testkit::fuzz;
        let seed = b"\x81\x02ab\x82\x7e\0\x03abc\x82\x7f\0\0\0\0\0\0\0\x01a\x89\0";
        fuzz::bytes(500, &[seed], |input| {
            let (mut whole, mut split) = (FrameTracker::default(), FrameTracker::default());
            whole.follow(input);
            fuzz::pieces(input).into_iter().for_each(|piece| split.follow(piece));
            assert_eq!((whole.header, whole.payload_left), (split.header, split.payload_left));
        });
    }
}
