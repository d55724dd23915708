//! Undos that must run, whatever becomes of the CLI.

mod accounts;
mod ledger;
mod payment;
mod recovery;

pub use accounts::Accounts;
pub use ledger::Ledger;
pub use recovery::{recover, wind_up};
