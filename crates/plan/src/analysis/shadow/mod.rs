//! The shadow step: tests a new revision with requests whose answers reach no user.
//!
//! It goes in rounds. In each, a host's proxy starts the requests that its [`Schedule`] picks, and
//! reports the comparisons that have ended. The CLI adds those to its [`ShadowAnalysis`], which gives
//! the verdict, or else each host's [`Focus`] for the next round.

mod comparison;
mod path_record;
mod schedule;
mod verdict;

pub use comparison::{Answer, Comparison, Focus, RoundReport, Source};
pub use schedule::{Schedule, Ticket};
pub use verdict::{Finding, FindingKind, ShadowAnalysis, ShadowVerdict};
