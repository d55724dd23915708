//! Handles the headers and bodies of HTTP messages, for both the client's side and the app's.

mod body;
mod buffer;
pub mod caching;
mod cookies;
mod error;
mod file_body;
pub mod forwarded;
mod gzip;
pub mod headers;
mod request_body;

pub use body::{BUFFER_SIZE, BodyError, NextFrame, STREAM_WINDOW, is_last};
pub use buffer::{BUFFER_LIMITS, BufferedResponse, Storage};
pub use cookies::{cookies, pair_values};
pub use error::ProxyError;
pub use file_body::{Content, FileBody};
pub use forwarded::Remote;
pub use gzip::Gzip;
pub use headers::{has_token, remove_where, tokens};
pub use request_body::{RequestBody, UploadProgress};
