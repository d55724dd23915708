//! Other tools' files in, and ours out, read back by the real loader.

mod compose;
mod data;
mod folder;
mod fuzz;
mod kamal;
mod limits;
mod manifests;
mod refusals;
mod secrecy;
mod values;
mod variables;
