//! Reads cutover's files into one validated model.

mod balancer;
mod certificate;
mod course;
mod deploy;
mod differences;
mod dotenv;
mod engine;
mod excerpt;
pub mod foreign;
mod group;
mod handling;
mod health;
mod host;
mod image;
mod inventory;
mod kubernetes;
mod labels;
mod layers;
mod load;
mod merged;
mod names;
mod notify;
mod origin;
mod pod;
mod policy;
mod pool;
mod problem;
mod redact;
mod rules;
mod schedule;
mod schema;
mod secret;
mod secret_paths;
mod selector;
mod service;
mod source;
mod step;
mod template;
mod tls;
mod units;
mod yaml;

pub use balancer::{Balancer, Haproxy, Probe};
pub use certificate::{Certificate, Flaw};
pub use course::{Batching, Course, OnFailure, Strategy, Tolerance};
pub use deploy::parse_hosts;
pub use engine::Engine;
pub use group::{GroupFile, MAX_MEMBERS, Member};
pub use handling::{AppProtocol, ConnectionLimits, Handling, RequestLimits};
pub use health::{Check, Health, Refinements, Watch};
pub use host::{Host, Login, Ssh};
pub use image::{ImageRef, Pull};
pub use inventory::Inventory;
pub use kubernetes::{Fittings, Issuer, Kubernetes};
pub use labels::{LabelSelector, Labels, Requirement};
pub use load::{
    File, Loaded, LoadedGroup, Options, Purpose, load, load_any, load_group, load_merged,
};
pub use merged::Merged;
pub use names::{Environment, Group, Invalid, ReplicaName, Revision, Role, ServiceName, ShortName};
pub use notify::{Notify, Occasion, Webhook, WebhookFormat};
pub use origin::{Build, Origin, Registry, Username};
pub use pod::{Container, Content, Fixture, FixtureSource, Pod, Restart, RunAs};
pub use policy::{Amount, Policy, Share, Verify};
pub use pool::{Companion, Etcd, Peering, Placement};
pub use problem::{Problem, Problems};
pub use redact::Redactor;
pub use rules::{Assets, Pages, Rules, below};
pub use schedule::Schedule;
pub use schema::{FileKind, schema};
pub use secret::{Secret, SecretSource};
pub use secret_paths::SecretPaths;
pub use selector::Selector;
pub use service::{
    Backup, MAX_HOSTS, MAX_PORTS, MAX_REPLICAS, Membership, RevisionSource, Service,
};
pub use step::{Awaited, Deed, Hook, HttpBody, HttpCall, Step, Steps};
pub use template::{
    Driver, Duty, Listen, Mount, MountSource, Port, Protocol, Proxy, Resources, RuntimeKind,
    Signal, Stop, Template,
};
pub use tls::{Acme, CertificateSource, Tls, crypto};
pub use units::parse_duration;
