//! Gives pods their group's internal names, and waits for a route's certificate.

pub mod aliases;
pub mod certificate;
