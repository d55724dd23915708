//! Reads cutover's files into one validated model.

mod deploy;
mod dotenv;
mod excerpt;
mod host;
mod image;
mod names;
mod problem;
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
pub use secret::{Secret, SecretSource};
pub use selector::Selector;
pub use service::{MAX_HOSTS, MAX_REPLICAS, RevisionSource, Service};
pub use template::{
    Check, Health, Listen, Mount, MountSource, Port, Protocol, Proxy, Resources, RuntimeKind,
    Signal, Stop, Template,
};
pub use units::parse_duration;
