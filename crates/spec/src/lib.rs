//! Reads cutover's files into one validated model.

mod deploy;
mod differences;
mod dotenv;
mod excerpt;
mod group;
mod host;
mod image;
mod load;
mod names;
mod policy;
mod problem;
mod schedule;
mod secret;
mod selector;
mod service;
mod source;
mod template;
mod tls;
mod units;
mod yaml;

pub use deploy::parse_hosts;
pub use group::{GroupFile, MAX_MEMBERS, Member};
pub use host::{Host, Ssh};
pub use image::{ImageRef, Pull};
pub use load::{File, Loaded, LoadedGroup, Options, Purpose, load, load_any, load_group};
pub use names::{Group, Invalid, ReplicaName, Revision, Role, ServiceName, ShortName};
pub use policy::{Amount, Policy, Share, Verify};
pub use problem::{Problem, Problems};
pub use schedule::Schedule;
pub use secret::{Secret, SecretSource};
pub use selector::Selector;
pub use service::{Backup, MAX_HOSTS, MAX_REPLICAS, Membership, RevisionSource, Service};
pub use template::{
    Check, Duty, Health, Listen, Mount, MountSource, Port, Protocol, Proxy, Resources, RuntimeKind,
    Signal, Stop, Template,
};
pub use tls::{Acme, Certificate, CertificateSource, Tls, crypto};
pub use units::parse_duration;
