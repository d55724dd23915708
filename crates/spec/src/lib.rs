//! Reads cutover's files into one validated model.

mod balancer;
mod certificate;
mod deploy;
mod differences;
mod dotenv;
mod engine;
mod excerpt;
pub mod foreign;
mod group;
mod health;
mod host;
mod image;
mod inventory;
mod is_default;
mod kubernetes;
mod labels;
mod layers;
mod load;
mod merged;
mod names;
mod notify;
mod origin;
mod policy;
mod pool;
mod problem;
mod proxy_options;
mod redact;
mod replica;
mod rules;
mod schedule;
mod schema;
mod secret;
mod secret_paths;
mod selector;
mod service;
mod source;
mod step;
mod strategy;
mod tls;
mod units;
mod yaml;

pub use balancer::{Balancer, BalancerProbe, Haproxy};
pub use certificate::{Certificate, CertificateFault};
pub use deploy::{container_option_keys, parse_hosts};
pub use engine::Engine;
pub use group::{GroupFile, MAX_MEMBERS, Member};
pub use health::{Check, HealthSpec, ProbeSpec, Probes};
pub use host::{Host, Ssh, SshLogin};
pub use image::{ImageRef, Pull};
pub use inventory::Inventory;
pub use kubernetes::{Issuer, Kubernetes, KubernetesOptions};
pub use labels::{LabelSelector, Labels, Requirement};
pub use load::{
    File, Loaded, LoadedGroup, Options, Purpose, load, load_any, load_group, load_merged,
};
pub use merged::Merged;
pub use names::{Environment, Group, Invalid, ReplicaName, Revision, Role, ServiceName, ShortName};
pub use notify::{Notify, NotifyEvent, Webhook, WebhookFormat};
pub use origin::{ArtifactSource, Build, Registry, Username};
pub use policy::{Amount, RolloutPolicy, TrafficShare, Verify};
pub use pool::{Etcd, GroupMember, Peering, Placement};
pub use problem::{Problem, Problems};
pub use proxy_options::{AppProtocol, ConnectionLimits, ProxyOptions, RequestLimits};
pub use redact::Redactor;
pub use replica::{
    ContainerOptions, ContainerSpec, Driver, EphemeralMount, EphemeralSource, FileContent, Listen,
    Mount, MountSource, NamedContainer, Port, Protocol, Proxy, ReplicaSpec, Resources,
    RestartPolicy, RunAs, RuntimeKind, Signal, StopSpec, WorkloadKind,
};
pub use rules::{Assets, ErrorPages, ProxyRules, below};
pub use schedule::Schedule;
pub use schema::{FileKind, schema};
pub use secret::{Secret, SecretSource};
pub use secret_paths::SecretPaths;
pub use selector::Selector;
pub use service::{
    Backup, MAX_HOSTS, MAX_PORTS, MAX_REPLICAS, Membership, RevisionSource, Service,
};
pub use step::{Hook, HttpBody, HttpCall, Step, StepAction, Steps, WaitCondition};
pub use strategy::{BatchStrategy, Batching, FailureLimits, OnFailure, RolloutStrategy};
pub use tls::{Acme, CertificateSource, Tls, crypto};
pub use units::parse_duration;
