//! Reads cutover's files into one validated model.

mod deploy;
mod dotenv;
mod excerpt;
mod host;
mod image;
mod names;
mod problem;
mod schedule;
mod secret;
mod selector;
mod service;
mod source;
mod template;
mod units;
mod yaml;

pub use deploy::{Loaded, Options, Purpose, load, parse_hosts};
pub use host::{Host, Ssh};
pub use image::{ImageRef, Pull};
pub use names::{Group, Invalid, ReplicaName, Revision, Role, ServiceName, ShortName};
pub use problem::{Problem, Problems};
pub use schedule::Schedule;
pub use secret::{Secret, SecretSource};
pub use selector::Selector;
pub use service::{Backup, MAX_HOSTS, MAX_REPLICAS, Membership, RevisionSource, Service};
pub use template::{
    Check, Duty, Health, Listen, Mount, MountSource, Port, Protocol, Proxy, Resources, RuntimeKind,
    Signal, Stop, Template,
};
pub use units::parse_duration;
