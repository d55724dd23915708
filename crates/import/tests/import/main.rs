//! Other tools' files in, and ours out, read back by the real loader.

mod compose;
mod data;
mod direct;
mod folder;
mod fuzz;
mod kamal;
mod limits;
mod manifests;
mod ports;
mod refusals;
mod secrecy;
mod shared_network;
mod values;
mod variables;
