//! Calls to the API server, in one namespace. Objects stay JSON, so that no field is ever lost.

use std::error::Error as _;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_spec::Kubernetes;
use futures_util::stream::BoxStream;
use futures_util::{AsyncBufReadExt, StreamExt, stream};
use hyper::{Method, Request};
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, KubeconfigError};
use kube::{Client, Config};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{names, replacement};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONFLICTS: u32 = 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    ConfigMap,
    CronJob,
    DaemonSet,
    Deployment,
    Event,
    Ingress,
    IngressClass,
    Job,
    Lease,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    Secret,
    Service,
    StatefulSet,
    StorageClass,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl Kind {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::DaemonSet | Self::Deployment | Self::ReplicaSet | Self::StatefulSet => "apps/v1",
            Self::CronJob | Self::Job => "batch/v1",
            Self::Ingress | Self::IngressClass => "networking.k8s.io/v1",
            Self::StorageClass => "storage.k8s.io/v1",
            Self::Lease => "coordination.k8s.io/v1",
            Self::PodDisruptionBudget => "policy/v1",
            _ => "v1",
        }
    }

    fn plural(self) -> String {
        let name = self.to_string().to_lowercase();
        if name.ends_with('s') { name + "es" } else { name + "s" }
    }

    fn has_namespace(self) -> bool {
        ![Self::IngressClass, Self::Node, Self::PersistentVolume, Self::StorageClass]
            .contains(&self)
    }
}

/// One that is to be sent.
#[derive(Debug, Clone)]
pub struct Object {
    pub kind: Kind,
    pub body: Value,
}

impl Object {
    pub fn name(&self) -> &str {
        names::name(&self.body)
    }
}

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub namespace: String,
}

fn escaped(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

impl Api {
    pub async fn connect(
        Kubernetes { context, namespace, .. }: &Kubernetes,
    ) -> Result<Self, Failure> {
        // Another part of the process may have come first.
        rustls::crypto::CryptoProvider::clone(&cutover_spec::crypto()).install_default().ok();
        let options = KubeConfigOptions { context: context.clone(), ..Default::default() };
        let mut config = match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            // In a pod, as a CI job may be, its service account stands in for a file that is absent.
            Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath))
                if context.is_none() && std::env::var_os("KUBECONFIG").is_none() =>
            {
                Config::incluster().map_err(|_| unconfigured(error))?
            }
            Err(error) => return Err(unconfigured(error)),
        };
        (config.connect_timeout, config.read_timeout) = (Some(CONNECT_TIMEOUT), None);
        let namespace = namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        Ok(Self { client: Client::try_from(config).map_err(|it| failed("log in", it))?, namespace })
    }

    fn path(&self, kind: Kind, rest: &str) -> String {
        let version = kind.api_version();
        let root = if version.contains('/') { "apis" } else { "api" };
        let namespace = if kind.has_namespace() {
            format!("/namespaces/{}", self.namespace)
        } else {
            String::new()
        };
        format!("/{root}/{version}{namespace}/{}{rest}", kind.plural())
    }

    /// None where the answer has the status `absent`.
    async fn call(
        &self,
        what: &str,
        method: Method,
        path: String,
        body: Option<&Value>,
        absent: &[u16],
    ) -> Result<Option<Value>, Failure> {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/json");
        let request = request.body(body.map(|body| body.to_string().into()).unwrap_or_default());
        let request = request.map_err(|it| Failure::new(Code::Internal, it.to_string()))?;
        match timeout(TIMEOUT, self.client.request(request)).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(kube::Error::Api(status))) if absent.contains(&status.code) => Ok(None),
            Ok(Err(error)) => Err(failed(what, error)),
            Err(_) => Err(unreachable(what, format!("no answer within {TIMEOUT:?}"))),
        }
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>, Failure> {
        let (what, path) =
            (format!("read the {kind} {name}"), self.path(kind, &format!("/{name}")));
        self.call(&what, Method::GET, path, None, &[404]).await
    }

    /// What is at a path of the server's. None where there is nothing, or it may not be read.
    pub async fn peek(&self, path: String) -> Option<Value> {
        self.call("read", Method::GET, path, None, &[]).await.ok().flatten()
    }

    /// Whether the server says that nothing is at this path of its.
    pub async fn is_absent(&self, path: String) -> bool {
        matches!(self.call("read", Method::GET, path, None, &[404]).await, Ok(None))
    }

    /// All of a kind. None where they may not be read.
    pub async fn list_if_allowed(&self, kind: Kind) -> Result<Option<Vec<Value>>, Failure> {
        match self.list(kind, "").await {
            Err(failure) if failure.code == Code::ClusterDenied => Ok(None),
            listed => listed.map(Some),
        }
    }

    /// Those with these labels.
    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<Value>, Failure> {
        self.list_by(kind, "labelSelector", labels).await
    }

    pub async fn list_by(
        &self,
        kind: Kind,
        by: &str,
        selector: &str,
    ) -> Result<Vec<Value>, Failure> {
        let path = self.path(kind, &format!("?{by}={}", escaped(selector)));
        let list =
            self.call(&format!("list the {}", kind.plural()), Method::GET, path, None, &[]).await?;
        Ok(match list.unwrap_or_default()["items"].take() {
            Value::Array(items) => items,
            _ => Vec::new(),
        })
    }

    /// Creates it, or replaces all that the live one has, whoever has set that.
    pub async fn apply(&self, object: &Object) -> Result<Value, Failure> {
        self.put(object, "&fieldValidation=Strict").await
    }

    /// Has the server and its admission rules judge it, and stores nothing.
    pub async fn try_out(&self, object: &Object) -> Result<Value, Failure> {
        self.put(object, "&fieldValidation=Strict&dryRun=All").await
    }

    /// Its controller may write to it between the read and the write, and then both are repeated.
    async fn put(&self, object: &Object, query: &str) -> Result<Value, Failure> {
        let (kind, name) = (object.kind, object.name());
        for _ in 0..MAX_CONFLICTS {
            let body = match self.get(kind, name).await? {
                Some(live) => replacement::of(&live, &object.body),
                None => object.body.clone(),
            };
            if let Some(written) = self.send(&Object { kind, body }, query).await? {
                return Ok(written);
            }
        }
        let message = format!("could not write the {kind} {name}: somebody else keeps changing it");
        Err(Failure::new(Code::ClusterRefused, message).hint("let only one tool manage it"))
    }

    /// Creates it; or where it has a `resourceVersion`, replaces that version. None where another
    /// writer has come first.
    pub async fn write(&self, object: &Object) -> Result<Option<Value>, Failure> {
        self.send(object, "").await
    }

    async fn send(&self, object: &Object, query: &str) -> Result<Option<Value>, Failure> {
        let (kind, name) = (object.kind, object.name());
        let (method, rest, absent): (_, _, &[_]) = match object.body["metadata"]["resourceVersion"]
        {
            Value::Null => (Method::POST, String::new(), &[409]),
            _ => (Method::PUT, format!("/{name}"), &[404, 409]),
        };
        let path = self.path(kind, &format!("{rest}?fieldManager=cutover{query}"));
        self.call(&format!("write the {kind} {name}"), method, path, Some(&object.body), absent)
            .await
    }

    /// Only that very object, and not a later one of its name. Its pods go after it.
    pub async fn delete(&self, kind: Kind, object: &Value) -> Result<(), Failure> {
        self.delete_if(kind, names::name(object), json!({"uid": object["metadata"]["uid"]})).await
    }

    pub async fn delete_if(
        &self,
        kind: Kind,
        name: &str,
        preconditions: Value,
    ) -> Result<(), Failure> {
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let (what, path) =
            (format!("delete the {kind} {name}"), self.path(kind, &format!("/{name}")));
        self.call(&what, Method::DELETE, path, Some(&options), &[404, 409]).await.map(drop)
    }

    /// Each line starts with its time. A container that has not started has none.
    pub async fn log(
        &self,
        pod: &str,
        container: &str,
        query: &str,
    ) -> Result<BoxStream<'static, String>, Failure> {
        let path = self
            .path(Kind::Pod, &format!("/{pod}/log?container={container}&timestamps=true&{query}"));
        let request = Request::get(path).body(Vec::new());
        let request = request.map_err(|it| Failure::new(Code::Internal, it.to_string()))?;
        let what = format!("read the log of {pod}");
        let reader = match timeout(TIMEOUT, self.client.request_stream(request)).await {
            Ok(Ok(reader)) => Box::pin(reader),
            Ok(Err(kube::Error::Api(it))) if [400, 404].contains(&it.code) => {
                return Ok(stream::empty().boxed());
            }
            Ok(Err(error)) => return Err(failed(&what, error)),
            Err(_) => return Err(unreachable(&what, format!("no answer within {TIMEOUT:?}"))),
        };
        // An app may print what is not text.
        let lines = stream::unfold(reader, |mut reader| async move {
            let mut line = Vec::new();
            reader.read_until(b'\n', &mut line).await.ok().filter(|read| *read > 0)?;
            Some((String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned(), reader))
        });
        Ok(lines.boxed())
    }
}

/// A parser's own words quote the file, which holds credentials.
fn unconfigured(error: KubeconfigError) -> Failure {
    let why = match error {
        KubeconfigError::Parse(_) => "it is not valid".to_owned(),
        KubeconfigError::LoadContext(name) => format!("it has no context `{name}`"),
        other => other.to_string(),
    };
    Failure::new(Code::ClusterUnreachable, format!("your kubeconfig cannot be used: {why}"))
        .hint("check `kubectl config get-contexts`, $KUBECONFIG and `kubernetes.context`")
}

fn unreachable(what: &str, why: String) -> Failure {
    Failure::new(Code::ClusterUnreachable, format!("could not {what}: {why}"))
        .hint("check that `kubectl get pods` works with this context")
}

pub fn failed(what: &str, error: kube::Error) -> Failure {
    let causes = || std::iter::successors(error.source(), |it| (*it).source());
    if let Some(auth) = causes().find_map(|it| it.downcast_ref::<AuthError>()) {
        // The plug-in's command line and output may hold a token.
        let why = match auth {
            AuthError::AuthExecRun { out, .. } => {
                format!("its credential plug-in ended with {}", out.status)
            }
            AuthError::AuthExecParse(_) => {
                "its credential plug-in printed no credential".to_owned()
            }
            other => other.to_string(),
        };
        return Failure::new(Code::ClusterDenied, format!("your kubeconfig gives no login: {why}"))
            .hint("run `kubectl get pods` to see what it says, and log in again");
    }
    let kube::Error::Api(status) = &error else {
        return unreachable(what, causes().last().map_or(error.to_string(), ToString::to_string));
    };
    let message = format!("could not {what}: {}", status.message);
    let lacks_namespace = status.details.as_ref().is_some_and(|it| it.kind == "namespaces");
    match status.code {
        401 => Failure::new(Code::ClusterDenied, message).hint("log in to the cluster again"),
        403 => Failure::new(Code::ClusterDenied, message)
            .hint("ask the cluster's administrator for that"),
        404 if lacks_namespace => Failure::new(Code::ClusterRefused, message)
            .hint("create it with `kubectl create namespace`, or change `kubernetes.namespace`"),
        429 | 502..=504 => unreachable(what, status.message.clone()),
        _ => Failure::new(Code::ClusterRefused, message),
    }
}
