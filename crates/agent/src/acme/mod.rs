//! Orders and renews TLS certificates by ACME.

mod account;
mod certificates;
mod client;
mod order;
mod record;
mod shared_order;
mod store;
mod temporary_certificate;

pub use self::certificates::Certificates;
pub use self::shared_order::OrderMessage;
