//! Reads, writes and deletes objects through the API server, in one namespace.

use std::io::IsTerminal;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use cutover_spec::Kubernetes;
use futures_util::stream::BoxStream;
use futures_util::{AsyncBufReadExt, StreamExt, stream};
use hyper::{Method, Request};
use kube::config::{ExecInteractiveMode, KubeConfigOptions, KubeconfigError};
use kube::{Client, Config};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::errors::{failed, unconfigured, unreachable};
use super::kind::Kind;
use super::object::{Fields, Manifest, Object};
use super::replacement;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONFLICTS: u32 = 30;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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
        // A login plugin would read the calling script's input.
        if let Some(plugin) = &mut config.auth_info.exec
            && !std::io::stdin().is_terminal()
        {
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        (config.connect_timeout, config.read_timeout) = (Some(CONNECT_TIMEOUT), None);
        let namespace = namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).map_err(|error| failed("log in", error))?;
        Ok(Self { client, namespace })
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
        let request = request.map_err(|error| Failure::new(Code::Internal, error.to_string()))?;
        match timeout(TIMEOUT, self.client.request(request)).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(kube::Error::Api(status))) if absent.contains(&status.code) => Ok(None),
            Ok(Err(error)) => Err(failed(what, error)),
            Err(_) => Err(unreachable(what, format!("no answer within {TIMEOUT:?}"))),
        }
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, Failure> {
        let what = format!("read the {kind} {name}");
        let path = self.path(kind, &format!("/{name}"));
        let json = self.call(&what, Method::GET, path, None, &[404]).await?;
        json.map(|json| Object::read(kind, json)).transpose()
    }

    /// Reads any path of the server. None where there is nothing, or it may not be read.
    pub async fn get_path<T: DeserializeOwned>(&self, path: String) -> Option<T> {
        T::deserialize(&self.call("read", Method::GET, path, None, &[]).await.ok()??).ok()
    }

    /// Whether the server says that nothing is at this path of its.
    pub async fn is_absent(&self, path: String) -> bool {
        matches!(self.call("read", Method::GET, path, None, &[404]).await, Ok(None))
    }

    /// None where the user may not list that kind.
    pub async fn list_if_allowed(
        &self,
        kind: Kind,
        labels: &str,
    ) -> Result<Option<Vec<Object>>, Failure> {
        match self.list(kind, labels).await {
            Err(failure) if failure.code == Code::ClusterDenied => Ok(None),
            listed => listed.map(Some),
        }
    }

    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<Object>, Failure> {
        let items = self.list_json(kind, "labelSelector", labels).await?;
        items.into_iter().map(|json| Object::read(kind, json)).collect()
    }

    pub async fn list_json(
        &self,
        kind: Kind,
        by: &str,
        value: &str,
    ) -> Result<Vec<Value>, Failure> {
        let what = format!("list the {}", kind.plural());
        let path = self.path(kind, &format!("?{by}={}", escaped(value)));
        let list = self.call(&what, Method::GET, path, None, &[]).await?;
        Ok(match list.unwrap_or_default()["items"].take() {
            Value::Array(items) => items,
            _ => Vec::new(),
        })
    }

    /// Creates the object, or replaces all that the live one has, whoever has set that.
    pub async fn apply(&self, manifest: &Manifest) -> Result<Object, Failure> {
        self.put(manifest, "&fieldValidation=Strict").await
    }

    /// Has the server and its admission rules validate the object, and stores nothing.
    pub async fn dry_run(&self, manifest: &Manifest) -> Result<Object, Failure> {
        self.put(manifest, "&fieldValidation=Strict&dryRun=All").await
    }

    /// A controller may write to the object between the read and the write. Then both are repeated.
    async fn put(&self, manifest: &Manifest, query: &str) -> Result<Object, Failure> {
        let (kind, name) = (manifest.kind, manifest.name());
        for _ in 0..MAX_CONFLICTS {
            let body = match self.get(kind, name).await? {
                Some(live) => replacement::of(&live.json, &manifest.body),
                None => manifest.body.clone(),
            };
            if let Some(written) = self.send(&Manifest { kind, body }, query).await? {
                return Ok(written);
            }
        }
        let message = format!("could not write the {kind} {name}: somebody else keeps changing it");
        Err(Failure::new(Code::ClusterRefused, message).hint("let only one tool manage it"))
    }

    /// Creates the object, or replaces the version that the manifest names. None where another writer
    /// has come first.
    pub async fn write(&self, manifest: &Manifest) -> Result<Option<Object>, Failure> {
        self.send(manifest, "").await
    }

    async fn send(&self, manifest: &Manifest, query: &str) -> Result<Option<Object>, Failure> {
        let (kind, name, body) = (manifest.kind, manifest.name(), &manifest.body);
        let (method, rest, absent): (_, _, &[_]) = match body["metadata"]["resourceVersion"] {
            Value::Null => (Method::POST, String::new(), &[409]),
            _ => (Method::PUT, format!("/{name}"), &[404, 409]),
        };
        let what = format!("write the {kind} {name}");
        let path = self.path(kind, &format!("{rest}?fieldManager=cutover{query}"));
        let json = self.call(&what, method, path, Some(body), absent).await?;
        json.map(|json| Object::read(kind, json)).transpose()
    }

    /// Deletes that very object, and not a later one of its name. Its pods are deleted after it.
    pub async fn delete<S, T>(&self, object: &Object<S, T>) -> Result<(), Failure> {
        self.delete_if(object.kind, &object.metadata.name, json!({"uid": object.metadata.uid}))
            .await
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
        let request = request.map_err(|error| Failure::new(Code::Internal, error.to_string()))?;
        let what = format!("read the log of {pod}");
        let reader = match timeout(TIMEOUT, self.client.request_stream(request)).await {
            Ok(Ok(reader)) => Box::pin(reader),
            Ok(Err(kube::Error::Api(status))) if [400, 404].contains(&status.code) => {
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

/// The text of a line from [`Api::log`].
pub fn without_timestamp(line: &str) -> &str {
    line.split_once(' ').unwrap_or_default().1
}

/// An object type that only one kind is read into.
pub trait HasKind {
    const KIND: Kind;
}

impl<Spec: Fields, Status: Fields> Object<Spec, Status>
where
    Self: HasKind,
{
    pub async fn get(api: &Api, name: &str) -> Result<Option<Self>, Failure> {
        api.get(Self::KIND, name).await?.map(Object::typed).transpose()
    }

    pub async fn list(api: &Api, labels: &str) -> Result<Vec<Self>, Failure> {
        api.list(Self::KIND, labels).await?.into_iter().map(Object::typed).collect()
    }
}
