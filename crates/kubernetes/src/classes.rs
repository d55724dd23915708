//! Checks the ingress class, the storage class and the issuer that objects name. The API server takes
//! any name, and nothing then happens.
//!
//! They belong to no namespace, so the role `edit` may not read them. What cannot be read passes.

use cutover_backend::listed;
use cutover_protocol::{Code, Failure};
use cutover_spec::Issuer;
use serde_json::json;

use crate::api::{Api, Kind, Manifest, Object};
use crate::manifest;
use crate::resources::{Ingress, PersistentVolume, PersistentVolumeClaim};
use crate::state::Release;

fn is_default(class: &Object) -> bool {
    let mut annotations = class.metadata.annotations.iter();
    annotations.any(|(key, value)| key.ends_with("/is-default-class") && value == "true")
}

/// `key` is the file's key that names the class.
fn refusal(message: String, key: &str, classes: &[Object]) -> Failure {
    let hint = if classes.is_empty() {
        format!("the cluster has none; have one installed, or change `kubernetes.{key}`")
    } else {
        format!("set `kubernetes.{key}` to one of: {}", listed(classes.iter().map(Object::name)))
    };
    Failure::new(Code::ClusterRefused, message).hint(hint)
}

/// Some controllers write an address into the status of an Ingress that they serve.
fn has_address(ingress: &Ingress) -> bool {
    let addresses =
        ingress.status.load_balancer.as_ref().and_then(|status| status.ingress.as_ref());
    addresses.is_some_and(|addresses| !addresses.is_empty())
}

/// Why no controller would take up this Ingress, among these classes.
pub fn unserved(ingress: &Ingress, classes: &[Object]) -> Option<Failure> {
    let message = match ingress.spec.ingress_class_name.as_deref() {
        _ if has_address(ingress) => return None,
        Some(name) if classes.iter().any(|class| class.name() == name) => return None,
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
    if let Some(classes) = api.list_if_allowed(Kind::IngressClass, "").await? {
        let wanted: Ingress = wanted.typed()?;
        let live = Ingress::get(api, wanted.name()).await?;
        let live =
            live.filter(|live| live.spec.ingress_class_name == wanted.spec.ingress_class_name);
        if let Some(failure) = unserved(&live.unwrap_or(wanted), &classes) {
            return Err(failure);
        }
    }
    match release.issuer() {
        Some(issuer) => check_issuer(api, issuer).await,
        None => Ok(()),
    }
}

/// A warning for an Ingress that is in the cluster, where nothing shows that it is served.
pub async fn ingress_warning(api: &Api, release: &Release) -> Option<Failure> {
    let name = manifest::ingress(release)?.name().to_owned();
    let live = Ingress::get(api, &name).await.ok()??;
    let class = live.spec.ingress_class_name.as_deref();
    let is_known = has_address(&live)
        || match class {
            None => false,
            Some(_) if api.list_if_allowed(Kind::IngressClass, "").await.ok()?.is_some() => true,
            Some(_) => default_ingress_class(api).await.ok()?.as_deref() == class,
        };
    let why = class.map_or("it has no class".to_owned(), |name| {
        format!("you may not read its class `{name}`")
    });
    let message =
        format!("nothing shows that the Ingress {name} is served: {why}, and it has no address");
    let hint = "request a page of it; if none comes, correct `kubernetes.ingress_class`";
    (!is_known).then(|| Failure::new(Code::Degraded, message).hint(hint))
}

/// The server gives the class to any new Ingress, also in a dry run, which needs no more than `edit`.
async fn default_ingress_class(api: &Api) -> Result<Option<String>, Failure> {
    let backend = json!({"service": {"name": "none", "port": {"number": 80}}});
    let spec = json!({"spec": {"defaultBackend": backend}});
    let sample = manifest::object(Kind::Ingress, "default-class.cutover", Default::default(), spec);
    let created: Ingress = api.dry_run(&sample).await?.typed()?;
    Ok(created.spec.ingress_class_name)
}

/// The server sets the default class only when it creates an Ingress, so a replacement must bring it.
pub async fn with_default_class(api: &Api, mut object: Manifest) -> Result<Manifest, Failure> {
    if object.kind == Kind::Ingress
        && object.body["spec"]["ingressClassName"].is_null()
        && let Some(live) = Ingress::get(api, object.name()).await?
    {
        // A policy of the cluster may refuse the sample.
        let class = default_ingress_class(api).await.unwrap_or(live.spec.ingress_class_name);
        object.body["spec"]["ingressClassName"] = json!(class);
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

/// Fails if a new claim would get no disk. A disk that was made by hand needs no class to exist.
pub async fn check_storage(api: &Api, claim: &PersistentVolumeClaim) -> Result<(), Failure> {
    let (Some(classes), Some(disks)) = tokio::try_join!(
        api.list_if_allowed(Kind::StorageClass, ""),
        api.list_if_allowed(Kind::PersistentVolume, "")
    )?
    else {
        return Ok(());
    };
    let named = claim.spec.storage_class_name.as_deref().unwrap_or_default();
    let fits =
        |class: &Object| if named.is_empty() { is_default(class) } else { class.name() == named };
    let is_free = |disk: &PersistentVolume| {
        disk.spec.storage_class_name == named
            && disk.spec.claim_ref.as_ref().is_none_or(|holder| {
                holder.name.as_deref() == Some(claim.name()) && holder.uid.is_none()
            })
    };
    if classes.iter().any(fits)
        || disks.into_iter().flat_map(Object::typed).any(|disk| is_free(&disk))
    {
        return Ok(());
    }
    let lacks = match named {
        "" => "no default storage class".to_owned(),
        name => format!("no storage class `{name}`"),
    };
    let message = format!("the claim {} would get no disk: there is {lacks}", claim.name());
    Err(refusal(message, "storage_class", &classes))
}
