//! Turns the client library's errors into failures that quote no credential.

use std::error::Error as _;

use cutover_protocol::{Code, Failure};
use kube::client::AuthError;
use kube::config::KubeconfigError;

/// A parser's own words quote the file, which holds credentials.
pub fn unconfigured(error: KubeconfigError) -> Failure {
    let why = match error {
        KubeconfigError::Parse(_) => "it is not valid".to_owned(),
        KubeconfigError::LoadContext(name) => format!("it has no context `{name}`"),
        other => other.to_string(),
    };
    Failure::new(Code::ClusterUnreachable, format!("your kubeconfig cannot be used: {why}"))
        .hint("check `kubectl config get-contexts`, $KUBECONFIG and `kubernetes.context`")
}

pub fn unreachable(what: &str, why: String) -> Failure {
    Failure::new(Code::ClusterUnreachable, format!("could not {what}: {why}"))
        .hint("check that `kubectl get pods` works with this context")
}

pub fn failed(what: &str, error: kube::Error) -> Failure {
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    if let Some(auth) = causes().find_map(|cause| cause.downcast_ref::<AuthError>()) {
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
    let lacks_namespace =
        status.details.as_ref().is_some_and(|details| details.kind == "namespaces");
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
