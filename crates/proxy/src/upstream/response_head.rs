//! Parses the head of an app's HTTP/1 response, and how its body is framed (RFC 9112, section 6.3).

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes};
use httparse::{ParserConfig, Status};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderMap, TRANSFER_ENCODING};
use hyper::http::response::Parts;
use hyper::{Method, StatusCode, Version};

use super::decoder::{Decoder, MAX_FIELDS, header_map};
use crate::message::{BUFFER_SIZE, BodyError, has_token, tokens};

pub struct ParsedResponse {
    pub head: Parts,
    pub body: Decoder,
    pub keeps_alive: bool,
}

/// Takes the final head off `unread`, once it is whole. Interim ones are dropped.
pub fn take(unread: &mut Bytes, method: &Method) -> Result<Option<ParsedResponse>, BodyError> {
    while let Some(head) = take_head(unread)? {
        if !head.status.is_informational() || head.status == StatusCode::SWITCHING_PROTOCOLS {
            return with_framing(head, method).map(Some);
        }
    }
    Ok(None)
}

fn take_head(unread: &mut Bytes) -> Result<Option<Parts>, BodyError> {
    let mut room = [const { MaybeUninit::uninit() }; MAX_FIELDS];
    let mut parsed = httparse::Response::new(&mut []);
    let parser = ParserConfig::default();
    let length = match parser.parse_response_with_uninit_headers(&mut parsed, unread, &mut room)? {
        Status::Complete(length) if length <= BUFFER_SIZE => length,
        Status::Partial if unread.len() < BUFFER_SIZE => return Ok(None),
        _ => return Err("its head is too large".into()),
    };
    let mut head = hyper::Response::new(()).into_parts().0;
    head.status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
    head.version = if parsed.version == Some(0) { Version::HTTP_10 } else { Version::HTTP_11 };
    head.headers = header_map(unread, parsed.headers)?;
    if let Some(reason) =
        parsed.reason.filter(|reason| Some(*reason) != head.status.canonical_reason())
    {
        head.extensions.insert(ReasonPhrase::try_from(reason.as_bytes())?);
    }
    unread.advance(length);
    Ok(Some(head))
}

fn with_framing(mut head: Parts, method: &Method) -> Result<ParsedResponse, BodyError> {
    let is_http10 = head.version == Version::HTTP_10;
    let mut keeps_alive = !has_token(&head.headers, &CONNECTION, "close")
        && (!is_http10 || has_token(&head.headers, &CONNECTION, "keep-alive"));
    let is_chunked = is_chunked(&head.headers)?;
    let body = match head.status.as_u16() {
        101 | 204 | 304 => Decoder::EMPTY,
        _ if method == Method::HEAD => Decoder::EMPTY,
        _ if is_chunked && is_http10 => return Err("HTTP/1.0 has no Transfer-Encoding".into()),
        _ if is_chunked => {
            keeps_alive &= !head.headers.contains_key(CONTENT_LENGTH);
            Decoder::ChunkSize
        }
        _ => length(&mut head.headers)?.map_or(Decoder::UntilClose, Decoder::Length),
    };
    keeps_alive &= body != Decoder::UntilClose;
    Ok(ParsedResponse { head, body, keeps_alive })
}

/// Fails for any other coding. The header does not reach the client, which would take the coded bytes
/// for the content.
fn is_chunked(headers: &HeaderMap) -> Result<bool, BodyError> {
    let mut codings = tokens(headers, &TRANSFER_ENCODING).filter(|coding| !coding.is_empty());
    match (codings.next(), codings.next()) {
        (None, _) if !headers.contains_key(TRANSFER_ENCODING) => Ok(false),
        (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => Ok(true),
        _ => Err("its Transfer-Encoding is not `chunked`; compress with Content-Encoding".into()),
    }
}

/// A length that is repeated is left only once.
fn length(headers: &mut HeaderMap) -> Result<Option<u64>, BodyError> {
    let number = |text: &[u8]| {
        let digits = Some(text).filter(|text| text.iter().all(u8::is_ascii_digit))?;
        str::from_utf8(digits).ok()?.parse::<u64>().ok()
    };
    let (mut length, mut count) = (None, 0);
    for given in tokens(headers, &CONTENT_LENGTH).map(number) {
        if given.is_none() || (count > 0 && given != length) {
            return Err("its Content-Length is not one number".into());
        }
        (length, count) = (given, count + 1);
    }
    if let Some(length) = length.filter(|_| count > 1) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::super::decoder::MAX_SHARED;
    use super::*;

    fn read(method: &Method, text: &str) -> Option<(Decoder, bool)> {
        let text = format!("HTTP/{}\n\nrest", text).replace('\n', "\r\n");
        for end in 0..text.len() - 4 {
            let early = take(&mut Bytes::copy_from_slice(&text.as_bytes()[..end]), method);
            assert!(!matches!(early, Ok(Some(_))), "{text:?} was whole after {end} bytes");
        }
        let mut unread = Bytes::from(text);
        let response = take(&mut unread, method).ok()?.unwrap();
        assert_eq!(unread, "rest");
        Some((response.body, response.keeps_alive))
    }

    #[test]
    fn a_head_decides_the_bodys_end_and_whether_the_connection_is_kept() {
        use Decoder::{ChunkSize, Length, UntilClose};
        for (text, expected) in [
            ("1.1 200 OK\nContent-Length: 4", Some((Length(4), true))),
            ("1.1 200\nContent-Length: 4, 4\ncontent-length: 4", Some((Length(4), true))),
            ("1.1 200 OK\nContent-Length: 4\nConnection: a, Close", Some((Length(4), false))),
            ("1.0 200 OK\nContent-Length: 4", Some((Length(4), false))),
            ("1.0 200 OK\nContent-Length: 4\nConnection: keep-alive", Some((Length(4), true))),
            ("1.1 200 OK", Some((UntilClose, false))),
            ("1.1 200 OK\nTransfer-Encoding: Chunked", Some((ChunkSize, true))),
            ("1.1 200 OK\nTransfer-Encoding: chunked\nContent-Length: 4", Some((ChunkSize, false))),
            ("1.1 200 OK\nTransfer-Encoding: chunked, gzip", None),
            ("1.1 200 OK\nTransfer-Encoding: gzip, chunked", None),
            ("1.1 200 OK\nTransfer-Encoding: gzip\nTransfer-Encoding: chunked", None),
            ("1.1 200 OK\nTransfer-Encoding: chunked, chunked", None),
            ("1.1 200 OK\nTransfer-Encoding: deflate\nContent-Length: 4", None),
            ("1.1 200 OK\nTransfer-Encoding:", None),
            ("1.1 304 Not Modified\nContent-Length: 4", Some((Length(0), true))),
            ("1.1 103 Early Hints\nLink: </a>\n\nHTTP/1.1 204 No Content", Some((Length(0), true))),
            ("1.0 200 OK\nTransfer-Encoding: chunked", None),
            ("1.1 200 OK\nContent-Length: 4\nContent-Length: 5", None),
            ("1.1 200 OK\nContent-Length: +4", None),
            ("1.1 200 OK\nContent-Length:", None),
            ("1.1 200 OK\nContent-Length: 99999999999999999999", None),
            ("1.1 200 OK\nContent-Length : 4", None),
            ("1.1 200 OK\nA: b\n folded", None),
            ("1.1 099 Low", None),
            ("2 200 OK", None),
        ] {
            assert_eq!(read(&Method::GET, text), expected, "{text}");
        }
        assert_eq!(read(&Method::HEAD, "1.1 200 OK\nContent-Length: 4"), Some((Length(0), true)));
    }

    #[test]
    fn a_header_does_not_keep_a_large_body_in_memory() {
        let mut unread = Bytes::from(format!("HTTP/1.1 200 OK\r\na: b\r\n\r\n{:MAX_SHARED$}", ""));
        let response = take(&mut unread, &Method::GET).unwrap().unwrap();
        assert!(unread.is_unique() && response.head.headers["a"] == "b");
    }

    #[test]
    fn a_head_has_limits() {
        let is_read = |fields: String| {
            take(&mut format!("HTTP/1.1 200 OK\r\n{fields}\r\n").into(), &Method::GET).is_ok()
        };
        assert!(is_read("a: b\r\n".repeat(MAX_FIELDS)));
        assert!(!is_read("a: b\r\n".repeat(MAX_FIELDS + 1)));
        assert!(!is_read(format!("a: {}", "b".repeat(BUFFER_SIZE))));
    }

    /// All that the proxy takes from an app that sends these pieces and closes. None for an error.
    fn outcome(pieces: Vec<&[u8]>) -> Option<(String, Vec<u8>, Vec<u8>)> {
        use super::super::decoder::Decoded;
        let (mut pieces, mut unread) = (pieces.into_iter(), Bytes::new());
        let ParsedResponse { head, mut body, keeps_alive } = loop {
            match take(&mut unread, &Method::GET).ok()? {
                Some(response) => break response,
                None => unread = [&unread, pieces.next()?].concat().into(),
            }
        };
        assert!(!keeps_alive || body != Decoder::UntilClose);
        let (mut fields, mut data, length) =
            (format!("{head:?} {keeps_alive}"), Vec::new(), body.length());
        loop {
            match body.decode(&mut unread).ok()? {
                Decoded::Frame(frame) => match frame.into_data() {
                    Ok(bytes) => data.extend(bytes),
                    Err(trailers) => fields += &format!("{:?}", trailers.trailers_ref()),
                },
                Decoded::NeedsMore => match pieces.next() {
                    Some(piece) => unread = [&unread, piece].concat().into(),
                    None => body.handle_eof().ok()?,
                },
                Decoded::End => break,
            }
        }
        assert!(length.is_none_or(|length| length == data.len() as u64));
        Some((fields, data, unread.iter().chain(pieces.flatten()).copied().collect()))
    }

    #[test]
    fn any_response_reads_the_same_however_it_is_split() {
        use cutover_testkit::fuzz;
        let seeds = [
            "HTTP/1.1 200 OK\r\nContent-Length: 4, 4\r\nA: b\r\n\r\nbodyrest",
            "HTTP/1.1 200 Fine\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\nA;x=y\r\n0123456789\r\n0\r\nSum: 1\r\n\r\nrest",
            "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204\r\nConnection: close\r\n\r\n",
            "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n\r\nuntil the close",
        ];
        fuzz::bytes(1000, &seeds, |input| {
            assert_eq!(outcome(fuzz::pieces(input)), outcome(vec![input]))
        });
    }
}
