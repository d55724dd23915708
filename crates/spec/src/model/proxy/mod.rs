//! Describes how the proxy serves a service. Hosts store all of it, as part of a spec.

pub(crate) mod certificate;
pub(crate) mod listen;
pub(crate) mod options;
pub(crate) mod route;
pub(crate) mod rules;
pub(crate) mod tls;
