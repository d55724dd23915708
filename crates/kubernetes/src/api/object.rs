//! Reads the API server's JSON into types, and holds the JSON that is sent to it.

use std::collections::BTreeMap;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Labels, Revision, ServiceName};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::kind::Kind;
use crate::names;

/// Declares the fields that cutover reads of some API types. One that is absent has its default.
macro_rules! api_types {
    ($($type:item)*) => {$(
        #[derive(Debug, Clone, Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $type
    )*};
}
pub(crate) use api_types;

api_types! {
    pub struct Metadata {
        pub name: String,
        pub uid: String,
        pub resource_version: String,
        pub generation: u64,
        pub labels: Labels,
        pub annotations: BTreeMap<String, String>,
        pub creation_timestamp: Option<Timestamp>,
        pub deletion_timestamp: Option<Timestamp>,
        pub owner_references: Vec<OwnerReference>,
    }
}

/// A live object. With no type arguments, only its metadata and its `data` are read.
#[derive(Debug, Clone)]
pub struct Object<Spec = IgnoredAny, Status = IgnoredAny> {
    pub kind: Kind,
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
    /// The contents of a ConfigMap, or in Base64 of a Secret.
    pub data: BTreeMap<String, String>,
    /// The whole object, for comparing it and for writing it back with no field lost.
    pub json: Value,
}

pub trait Fields: DeserializeOwned + Default {}

impl<T: DeserializeOwned + Default> Fields for T {}

fn read_field<T: Fields>(kind: Kind, json: &Value, key: &str) -> Result<T, Failure> {
    Option::deserialize(&json[key]).map(Option::unwrap_or_default).map_err(|error| {
        Failure::new(Code::ClusterRefused, format!("could not read the {key} of a {kind}: {error}"))
    })
}

impl<Spec: Fields, Status: Fields> Object<Spec, Status> {
    pub fn read(kind: Kind, json: Value) -> Result<Self, Failure> {
        Ok(Self {
            kind,
            metadata: read_field(kind, &json, "metadata")?,
            spec: read_field(kind, &json, "spec")?,
            status: read_field(kind, &json, "status")?,
            data: read_field(kind, &json, "data")?,
            json,
        })
    }

    pub fn typed<S: Fields, T: Fields>(self) -> Result<Object<S, T>, Failure> {
        Object::read(self.kind, self.json)
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Compares the whole `spec`, also the fields that cutover does not read.
    pub fn has_same_spec(&self, other: &Self) -> bool {
        self.json["spec"] == other.json["spec"]
    }

    pub fn revision(&self) -> Option<Revision> {
        self.label(names::REVISION)?.parse().ok()
    }

    pub fn has_revision(&self, revision: &Revision) -> bool {
        self.label(names::REVISION) == Some(revision.as_str())
    }

    /// The service that its labels name.
    pub fn owner(&self) -> Option<ServiceName> {
        Some(ServiceName {
            group: self.label(names::GROUP)?.parse().ok()?,
            service: self.label(names::SERVICE)?.parse().ok()?,
            role: self.label(names::ROLE).map(str::parse).transpose().ok()?,
        })
    }

    pub fn belongs_to(&self, service: &ServiceName) -> bool {
        self.owner().as_ref() == Some(service)
    }

    /// Refuses to touch what cutover did not create for this service.
    pub fn check_owner(&self, service: &ServiceName) -> Result<(), Failure> {
        let (whose, hint) = match self.owner() {
            Some(owner) if owner == *service => return Ok(()),
            Some(owner) => (format!("belongs to {owner}"), "rename one of the two services"),
            None => ("is not cutover's".into(), "delete it, or use another `service` or namespace"),
        };
        let message = format!("{service} needs the name of the {self}, which {whose}");
        Err(Failure::new(Code::NameTaken, message).hint(hint))
    }
}

impl<Spec, Status> std::fmt::Display for Object<Spec, Status> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.metadata.name)
    }
}

/// An object that is to be sent.
#[derive(Debug, Clone)]
pub struct Manifest {
    pub kind: Kind,
    pub body: Value,
}

impl Manifest {
    pub fn name(&self) -> &str {
        self.body["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn typed<Spec: Fields, Status: Fields>(&self) -> Result<Object<Spec, Status>, Failure> {
        Object::read(self.kind, self.body.clone())
    }
}
