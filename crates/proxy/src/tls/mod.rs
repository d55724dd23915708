//! Terminates TLS. Certificates come in the routes, so they are saved and handed over with them.

mod certificates;
mod listeners;
mod stream;

pub use listeners::TlsListeners;
pub use stream::{Plain, Stream, Tls, accept, into_tcp, tcp};
