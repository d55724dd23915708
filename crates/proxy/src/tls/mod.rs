//! Ending TLS. Certificates come in the routes, so they are saved and handed over with them.

mod certificates;
mod front;
mod stream;

pub use front::Front;
pub use stream::Stream;
