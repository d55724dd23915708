//! Translates one Compose service, with any that share its network, into a member of the group.

use super::context::Context;
use super::extension::{self, EXTENSION, Hosts};
use super::kind::{self, Kind};
use super::pod::Pod;
use super::service::Service;
use super::volumes::{self, Mount};
use super::{container, depends_on, healthcheck, image, names, ports, rollout, secrets};
use crate::Result;
use crate::output::{Document, KeyPath, Member, Yaml, to_name};

/// What a member gets where its Compose service has no such key, each with that key. `x-cutover` at
/// the top level wins over these.
const IMPLIED: [(&str, &str); 6] = [
    ("stop.timeout", "stop_grace_period"),
    ("restart", "restart"),
    ("healthcheck.timeout", "healthcheck"),
    ("healthcheck.restart_after", ""),
    ("proxy.limits.app_timeout", ""),
    ("revision", ""),
];

pub(super) fn translate(
    pod: &Pod,
    pods: &[Pod],
    all: &[Service],
    hosts: &Hosts,
    defaults: &Document,
    context: &Context,
) -> Result<Member> {
    let service = pod.main;
    let (node, kind) = (service.node, kind::of(service, all));
    let is_for_cluster = extension::is_for_cluster(node, context);
    let mut member = of_container(service, kind, all, context)?;
    member.needs = depends_on::needs(pod, pods, context.notes);
    container::network(pod.network.node, &mut member.document, context);
    let mut start_time = None;
    for sidecar in &pod.sidecars {
        let mut own = of_container(sidecar, Kind::Service, all, context)?;
        if is_for_cluster || pod.needs(sidecar, all) {
            let time = healthcheck::translate(sidecar.node, None, &mut own, context);
            start_time = start_time.max(time);
        } else {
            own.document.set("essential", Yaml::bare(false), &sidecar.node.place);
            // Nothing waits for its check, and Compose does not act on one.
            sidecar.node.skip_all(&["healthcheck"]);
        }
        if is_for_cluster {
            ignore_image_check(&mut own.document);
        }
        member.add_sidecar(own);
    }

    let document = &mut member.document;
    let mounts = volumes::of_replica(pod, document, context);
    place(service, kind, &mounts, hosts, document, context);
    names::translate(pod, pods, all, document, context);
    rollout::stop(pod, kind, document, context);
    rollout::restart(pod, kind, document, context);
    if kind == Kind::Task || kind::is_scheduled(service) {
        document.copy("kind", (kind == Kind::Task).then_some(("task", &node.place)));
        // Nothing waits for its check or calls its ports.
        node.skip_all(&["healthcheck", "deploy.update_config"]);
    } else {
        let port = ports::translate(pod, kind, all, document, context);
        if kind == Kind::Service {
            rollout::replace(pod, &mounts, document, context);
        }
        let own = healthcheck::translate(node, port, &mut member, context);
        healthcheck::limit_start(node, own, start_time, &mut member);
    }
    if kind != Kind::Accessory {
        let document = &mut member.document;
        // As in Compose, a commit that changes neither its image nor its settings does not replace
        // it. Where replacing it costs nothing, or where it is meant to run again, each does.
        let is_interrupted =
            document.has("ports") || document.has_at(&KeyPath::default().at("rollout.recreate"));
        if kind == Kind::Service && (!document.has("build") || is_interrupted) {
            let source = if document.has("build") { "git_if_changed" } else { "content" };
            document.set("revision", Yaml::from(source), &node.place);
        }
        for (ours, theirs) in IMPLIED {
            let path = KeyPath::default().at(ours);
            if defaults.has_at(&path) && node.peek(theirs).is_none() {
                document.remove(&path);
            }
        }
    }
    if is_for_cluster {
        ignore_image_check(&mut member.document);
    }
    extension::apply(node, hosts, &mut member, context);
    let document = &mut member.document;
    // On several hosts that would be several volumes, so the deploy asks what is meant.
    let is_several = |hosts: &Yaml| matches!(hosts, Yaml::List(all) if all.len() > 1);
    let has_one_host = !is_for_cluster && !document.values("hosts").any(is_several);
    if kind != Kind::Accessory && has_one_host && !document.has("image_volumes") {
        document.set("image_volumes", "keep", &node.place);
    }
    Ok(member)
}

/// Translates the keys that each container of a replica has for itself.
fn of_container(
    service: &Service,
    kind: Kind,
    all: &[Service],
    context: &Context,
) -> Result<Member> {
    let name = to_name(service.name);
    let mut member = Member::new(&name, &name, kind == Kind::Accessory, &service.node.place);
    image::translate(service, all, &mut member, context)?;
    service.environment.translate(&mut member, context);
    container::translate(service, all, &mut member, context);
    volumes::translate(service, &mut member, context);
    secrets::mount(service.node, &mut member, context);
    Ok(member)
}

/// A cluster does not look into an image.
fn ignore_image_check(document: &mut Document) {
    document.remove(&KeyPath::default().at("healthcheck.image"));
}

/// Compose has one machine. So whatever has data, or reads another's, stays on the first host.
fn place(
    service: &Service,
    kind: Kind,
    mounts: &[Mount],
    hosts: &Hosts,
    document: &mut Document,
    context: &Context,
) {
    let (Hosts::Given(names) | Hosts::Listed(names)) = hosts else { return };
    let node = service.node;
    let has_data = kind == Kind::Accessory || mounts.iter().any(Mount::is_on_one_host);
    let has_own = matches!(hosts, Hosts::Listed(_))
        && node.peek(EXTENSION).is_some_and(|own| own.peek("hosts").is_some());
    let mut names = &names[..];
    if has_data && !has_own && names.len() > 1 {
        names = &names[..1];
        let message = format!(
            "it has data, so it runs on {} alone; `x-cutover.hosts` chooses another",
            names[0]
        );
        context.notes.to_check(&node.place, message);
    }
    document.set("hosts", Yaml::list(names), &node.place);
}
