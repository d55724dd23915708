//! Reads cutover's files into one validated model.

mod host;
mod image;
mod names;
mod secret;
mod selector;
mod service;
mod template;

pub use host::{Host, Ssh};
pub use image::{ImageRef, Pull};
pub use names::{Group, Invalid, ReplicaName, Revision, Role, ServiceName, ShortName};
pub use secret::{Secret, SecretSource};
pub use selector::Selector;
pub use service::{MAX_HOSTS, MAX_REPLICAS, RevisionSource, Service};
pub use template::{
    Check, Health, Listen, Mount, MountSource, Port, Protocol, Proxy, Resources, RuntimeKind,
    Signal, Stop, Template,
};
