//! Checks the ingress class, the storage class and the issuer that objects name. The API server takes
//! any name, and nothing then happens.
//!
//! They belong to no namespace, so the role `edit` may not read them. What cannot be read passes.

use cutover_backend::listed;
use cutover_protocol::{Code, Failure};
use cutover_spec::Issuer;
use serde_json::{Value, json};

use crate::api::{Api, Kind, Object};
use crate::pods::{items, text};
use crate::release::Release;
use crate::{manifest, names};

fn is_default(class: &Value) -> bool {
    let annotations = class["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations
        .into_iter()
        .any(|(key, value)| key.ends_with("/is-default-class") && value == "true")
}

/// `key` is that of the file.
fn refusal(message: String, key: &str, classes: &[Value]) -> Failure {
    let hint = if classes.is_empty() {
        format!("the cluster has none; have one installed, or change `kubernetes.{key}`")
    } else {
        format!("set `kubernetes.{key}` to one of: {}", listed(classes.iter().map(names::name)))
    };
    Failure::new(Code::ClusterRefused, message).hint(hint)
}

/// Some controllers say so in its status when they have taken it up.
fn has_address(ingress: &Value) -> bool {
    items(&ingress["status"]["loadBalancer"]["ingress"]).next().is_some()
}

/// Why no controller would take up this Ingress, among these classes.
pub fn unserved(ingress: &Value, classes: &[Value]) -> Option<Failure> {
    let message = match ingress["spec"]["ingressClassName"].as_str() {
        _ if has_address(ingress) => return None,
        Some(name) if classes.iter().any(|class| names::name(class) == name) => return None,
        Some(name) => {
            format!("there is no ingress class `{name}`, so nothing would serve the route")
        }
        // Traefik and some clouds serve an Ingress where there are no classes at all.
        None if classes.is_empty() || classes.iter().any(is_default) => return None,
        None => "the cluster has no default ingress class, and the file names none".to_owned(),
    };
    Some(refusal(message, "ingress_class", classes))
}

pub async fn check_ingress(api: &Api, release: &Release) -> Result<(), Failure> {
    let Some(wanted) = manifest::ingress(release) else { return Ok(()) };
    if let Some(classes) = api.list_if_allowed(Kind::IngressClass).await? {
        let class = &wanted.body["spec"]["ingressClassName"];
        let live = api.get(Kind::Ingress, wanted.name()).await?;
        let live = live.filter(|live| live["spec"]["ingressClassName"] == *class);
        if let Some(failure) = unserved(live.as_ref().unwrap_or(&wanted.body), &classes) {
            return Err(failure);
        }
    }
    match release.issuer() {
        Some(issuer) => check_issuer(api, issuer).await,
        None => Ok(()),
    }
}

/// A warning for an Ingress that is in the cluster, where nothing shows that it is served.
pub async fn doubt_ingress(api: &Api, release: &Release) -> Option<Failure> {
    let name = manifest::ingress(release)?.name().to_owned();
    let live = api.get(Kind::Ingress, &name).await.ok()??;
    let class = live["spec"]["ingressClassName"].as_str();
    let is_known = has_address(&live)
        || match class {
            None => false,
            Some(_) if api.list_if_allowed(Kind::IngressClass).await.ok()?.is_some() => true,
            Some(_) => default_ingress_class(api).await.ok()?.as_deref() == class,
        };
    let why = class
        .map_or("it has no class".to_owned(), |it| format!("you may not read its class `{it}`"));
    let message =
        format!("nothing shows that the Ingress {name} is served: {why}, and it has no address");
    let hint = "request a page of it; if none comes, correct `kubernetes.ingress_class`";
    (!is_known).then(|| Failure::new(Code::Degraded, message).hint(hint))
}

/// The server gives it to any new Ingress, also in a dry run, which needs no more than `edit`.
async fn default_ingress_class(api: &Api) -> Result<Option<String>, Failure> {
    let backend = json!({"service": {"name": "none", "port": {"number": 80}}});
    let spec = json!({"spec": {"defaultBackend": backend}});
    let sample = manifest::object(Kind::Ingress, "default-class.cutover", Default::default(), spec);
    Ok(api.try_out(&sample).await?["spec"]["ingressClassName"].as_str().map(str::to_owned))
}

/// The server sets the default class only when it creates an Ingress, so a replacement must bring it.
pub async fn with_default_class(api: &Api, mut object: Object) -> Result<Object, Failure> {
    if object.kind == Kind::Ingress
        && object.body["spec"]["ingressClassName"].is_null()
        && let Some(live) = api.get(object.kind, object.name()).await?
    {
        // A policy of the cluster may refuse the sample.
        object.body["spec"]["ingressClassName"] = match default_ingress_class(api).await {
            Ok(class) => json!(class),
            Err(_) => live["spec"]["ingressClassName"].clone(),
        };
    }
    Ok(object)
}

async fn check_issuer(api: &Api, issuer: &Issuer) -> Result<(), Failure> {
    let root = "/apis/cert-manager.io/v1";
    let (path, what) = match issuer {
        Issuer::OfCluster(name) => {
            (format!("{root}/clusterissuers/{name}"), format!("ClusterIssuer `{name}`"))
        }
        Issuer::OfNamespace(name) => (
            format!("{root}/namespaces/{}/issuers/{name}", api.namespace),
            format!("Issuer `{name}`"),
        ),
    };
    let message = if api.is_absent(root.to_owned()).await {
        "the cluster has no cert-manager, so no certificate would be ordered".to_owned()
    } else if api.is_absent(path).await {
        format!("there is no {what}, so no certificate would be ordered")
    } else {
        return Ok(());
    };
    let hint = "correct `kubernetes.tls_issuer`, or give `cert` and `key` under `proxy.tls`";
    Err(Failure::new(Code::ClusterRefused, message).hint(hint))
}

/// For a claim that is to be created. A disk that was made by hand needs no class to exist.
pub async fn check_storage(api: &Api, claim: &Object) -> Result<(), Failure> {
    let (Some(classes), Some(disks)) = tokio::try_join!(
        api.list_if_allowed(Kind::StorageClass),
        api.list_if_allowed(Kind::PersistentVolume)
    )?
    else {
        return Ok(());
    };
    let named = text(&claim.body["spec"]["storageClassName"]);
    let fits = |class: &Value| {
        if named.is_empty() { is_default(class) } else { names::name(class) == named }
    };
    let is_free = |disk: &Value| {
        let holder = &disk["spec"]["claimRef"];
        text(&disk["spec"]["storageClassName"]) == named
            && (holder.is_null() || (holder["name"] == claim.name() && holder["uid"].is_null()))
    };
    if classes.iter().any(fits) || disks.iter().any(is_free) {
        return Ok(());
    }
    let lacks = match named {
        "" => "no default storage class".to_owned(),
        name => format!("no storage class `{name}`"),
    };
    let message = format!("the claim {} would get no disk: there is {lacks}", claim.name());
    Err(refusal(message, "storage_class", &classes))
}
