//! Reads and writes the framing of every stream: one JSON value on each line.

use std::io;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{FramedRead, LinesCodec};

const MAX_LINE: usize = 16 << 20;

pub struct Reader<R>(FramedRead<R, LinesCodec>);

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(stream: R) -> Self {
        Self(FramedRead::new(stream, LinesCodec::new_with_max_length(MAX_LINE)))
    }

    /// The next message, or `None` at the end of the stream. Cancelling it loses nothing.
    pub async fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some(line) = self.0.next().await.transpose().map_err(io::Error::other)? else {
            return Ok(None);
        };
        // The parser's own message may quote a secret.
        let unreadable = |_| io::Error::new(io::ErrorKind::InvalidData, "an unreadable message");
        serde_json::from_str(&line).map(Some).map_err(unreadable)
    }

    /// The raw bytes that a message has announced, which follow its line.
    pub async fn bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let buffer = self.0.read_buffer_mut();
        let buffered = buffer.split_to(length.min(buffer.len()));
        let mut bytes = vec![0; length];
        bytes[..buffered.len()].copy_from_slice(&buffered);
        self.0.get_mut().read_exact(&mut bytes[buffered.len()..]).await?;
        Ok(bytes)
    }
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub async fn send(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    stream.write_all(&encode(message)?).await?;
    stream.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    use cutover_testkit::fuzz;
    use futures_util::FutureExt;

    /// Each line is a number, and announces so many bytes.
    fn read(pieces: Vec<&[u8]>) -> Vec<Vec<u8>> {
        let mut stream: Box<dyn AsyncRead + Unpin + '_> = Box::new(tokio::io::empty());
        for blob in pieces.into_iter().rev() {
            stream = Box::new(blob.chain(stream));
        }
        let (mut reader, mut all) = (Reader::new(stream), Vec::new());
        while let Ok(Some(length)) = reader.next::<u8>().now_or_never().unwrap() {
            let Ok(bytes) = reader.bytes(length.into()).now_or_never().unwrap() else { break };
            all.push(bytes);
        }
        all
    }

    #[test]
    fn any_stream_reads_the_same_however_it_is_split() {
        let seed = b"3\na\nb0\r\n10\n\xff\x0023456789 1 \nz";
        assert_eq!(read(vec![seed]).len(), 4);
        fuzz::bytes(500, &[seed], |input| assert_eq!(read(fuzz::pieces(input)), read(vec![input])));
    }
}
