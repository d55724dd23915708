//! Defines the sizes and types that all bodies share.

use bytes::Bytes;
use hyper::body::{Body, Frame};

/// The most that is read ahead, or waits to be written, on one connection.
pub const BUFFER_SIZE: usize = 128 << 10;
/// The most that an HTTP/2 peer may send on one stream before it is passed on.
pub const STREAM_WINDOW: u32 = 512 << 10;

pub type BodyError = Box<dyn std::error::Error + Send + Sync>;

/// What `Body::poll_frame` gives once it is ready.
pub type NextFrame<E = BodyError> = Option<Result<Frame<Bytes>, E>>;

/// hyper does not poll again after the last frame, so the end must be detected with that frame.
pub fn is_last<E>(frame: &NextFrame<E>, body: &impl Body) -> bool {
    match frame {
        Some(Ok(frame)) => frame.is_trailers() || body.is_end_stream(),
        Some(Err(_)) => false,
        None => true,
    }
}
