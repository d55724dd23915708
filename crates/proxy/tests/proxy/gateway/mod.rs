//! A gateway on loopback, where only Linux has a whole network of addresses.

mod connections;
mod forwarding;
mod names;
mod restart;
mod rig;
