//! What a command asks of the place where services run, and what it is told: the same for SSH hosts
//! and for a cluster.

mod answers;
pub mod check;
mod choice;
mod error;
mod event;
mod forecast;
pub mod group;
mod interface;
pub mod logins;
pub mod operator;
mod outcome;
mod rollback;
pub mod totals;
pub mod watch;
mod words;

pub use answers::{OnHost, Partial};
pub use choice::{not_deployed, refuse_accessory, the_only};
pub use error::{Error, HostFailure};
pub use event::{Event, Place, Sink, StepNews, SupplyNews};
pub use forecast::{
    BatchForecast, Difference, Forecast, HostForecast, Order, Step, StepForecast, shares,
};
pub use interface::{Console, Destination, Each, Feed};
pub use operator::Operator;
pub use outcome::{HostChange, HostReport, Judged, Outcome, Record, Removed, Rolled};
pub use rollback::{AskSecrets, Return, SecretChanges, SecretChoice};
pub use words::{age, listed, word};
