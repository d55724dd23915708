//! Reads a text with the escapes of URLs or of JSON undone.
//!
//! Encoders differ in which characters they escape, so the text is decoded, and not the secret encoded.

use std::ops::Range;

/// Decodes the escape at the start of a text, and gives its bytes and its length in the text.
type Decoder = fn(&[u8]) -> Option<(Vec<u8>, usize)>;

pub(super) struct Unescaped {
    pub bytes: Vec<u8>,
    /// For each byte, the part of the text that it came from.
    origins: Vec<Range<usize>>,
}

impl Unescaped {
    fn of(text: &[u8], decode: Decoder) -> Self {
        let (mut bytes, mut origins, mut at) = (Vec::new(), Vec::new(), 0);
        while at < text.len() {
            let length = if let Some((decoded, length)) = decode(&text[at..]) {
                bytes.extend(decoded);
                length
            } else {
                bytes.push(text[at]);
                1
            };
            origins.resize(bytes.len(), at..at + length);
            at += length;
        }
        Self { bytes, origins }
    }

    /// The part of the text that these bytes came from.
    pub fn origin(&self, bytes: Range<usize>) -> Range<usize> {
        self.origins[bytes.start].start..self.origins[bytes.end - 1].end
    }
}

/// One for each kind of escape that the text may have.
pub(super) fn readings(text: &str) -> impl Iterator<Item = Unescaped> {
    let decoders: [(char, Decoder); 3] = [('%', url), ('+', form), ('\\', json)];
    let needed = decoders.into_iter().filter(|(sign, _)| text.contains(*sign));
    needed.map(|(_, decode)| Unescaped::of(text.as_bytes(), decode))
}

fn hex(digits: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn url(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let byte = hex(text.strip_prefix(b"%")?.get(..2)?)?;
    Some((vec![byte as u8], 3))
}

fn form(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    if text.starts_with(b"+") { Some((vec![b' '], 1)) } else { url(text) }
}

fn json(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let unit = |at: usize| hex(text.get(at..at + 6)?.strip_prefix(b"\\u")?);
    match text.strip_prefix(b"\\")?.first()? {
        b'u' => {
            let units = [unit(0)?].into_iter().chain(unit(6));
            let character = char::decode_utf16(units).next()?.ok()?;
            Some((character.to_string().into_bytes(), 6 * character.len_utf16()))
        }
        b't' => Some((vec![b'\t'], 2)),
        sign @ (b'"' | b'\'' | b'\\' | b'/') => Some((vec![*sign], 2)),
        _ => None,
    }
}
