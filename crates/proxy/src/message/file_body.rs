//! Streams a range of a file as a body.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes, BytesMut};
use hyper::body::{Body, Frame, SizeHint};
use tokio_util::io::poll_read_buf;

use super::{BUFFER_SIZE, BodyError, NextFrame};

pub struct FileBody {
    file: tokio::fs::File,
    left: u64,
}

/// A file's content, as a blocking thread passes it to a worker.
pub enum Content {
    Read(Vec<u8>),
    Open(Box<FileBody>),
}

impl Content {
    pub const NONE: Self = Self::Read(Vec::new());

    /// A small part is read at once, and holds no file open for a slow client.
    pub fn read(mut file: File, part: Range<u64>) -> io::Result<Content> {
        file.seek(SeekFrom::Start(part.start))?;
        let left = part.end - part.start;
        if left > BUFFER_SIZE as u64 {
            return Ok(Content::Open(Box::new(FileBody { file: file.into(), left })));
        }
        let mut bytes = vec![0; left as usize];
        file.read_exact(&mut bytes)?;
        Ok(Content::Read(bytes))
    }
}

impl Body for FileBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<NextFrame> {
        if self.left == 0 {
            return Poll::Ready(None);
        }
        let room = self.left.min(BUFFER_SIZE as u64) as usize;
        let mut chunk = BytesMut::with_capacity(room).limit(room);
        let count = ready!(poll_read_buf(Pin::new(&mut self.file), cx, &mut chunk))?;
        if count == 0 {
            return Poll::Ready(Some(Err("a static file ended early".into())));
        }
        self.left -= count as u64;
        Poll::Ready(Some(Ok(Frame::data(chunk.into_inner().freeze()))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
