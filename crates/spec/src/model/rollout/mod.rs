//! Describes how a new revision replaces the old one, on one host and across hosts.

pub(crate) mod hooks;
pub(crate) mod load_balancer;
pub(crate) mod policy;
pub(crate) mod shadow;
pub(crate) mod strategy;
