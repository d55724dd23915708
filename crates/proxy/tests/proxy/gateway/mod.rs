//! Tests a gateway on loopback, where only Linux has a whole network of addresses.

mod connections;
mod forwarding;
mod harness;
mod names;
mod restart;
