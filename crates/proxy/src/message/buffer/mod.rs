//! Buffers the bodies of requests and responses, so that an app does not wait for a slow client.
//!
//! A `buffered` body reads ahead into a `queue`, whose memory and disk come from the proxy's
//! `storage`. When there is no room, it stops reading ahead, and the rest of the body streams.

mod buffered;
mod queue;
mod response;
mod storage;

pub use buffered::{Buffered, Filled};
pub use response::BufferedResponse;
pub use storage::{BUFFER_LIMITS, Storage};
