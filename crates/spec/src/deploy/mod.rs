//! deploy.yml, read into a [`Service`].

mod command;
mod env;
mod health;
mod hosts;
mod keys;
mod ports;
mod proxy;
mod volumes;
mod workload;

use std::path::Path;

pub use hosts::parse_hosts;

use crate::problem::Report;
use crate::source::{Source, Unreadable};
use crate::units::{parse_count, parse_duration};
use crate::yaml::{self, Block, Field, Reader};
use crate::{
    Group, Host, ImageRef, MAX_REPLICAS, Problem, Problems, Revision, RevisionSource, Service,
    ServiceName, Template,
};

const DEFAULT_KEEP: u32 = 3;
const MAX_KEEP: u32 = 100;

/// What the command line adds. `image` and `hosts` win over the file.
#[derive(Debug, Clone)]
pub struct Options {
    pub image: Option<ImageRef>,
    pub hosts: Option<Vec<Host>>,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The file is to be deployed.
    Release,
    /// The file only says which service and hosts are meant. `env.file` is not read, and the image
    /// may be missing, so the template must not be run.
    Address,
}

#[derive(Debug, Clone)]
pub struct Loaded {
    pub service: Service,
    pub warnings: Vec<Problem>,
}

/// Reads a service's file and the files that it names. It runs nothing and fetches no secret.
pub fn load(path: &Path, options: &Options) -> Result<Loaded, Problems> {
    let source = Source::read(path).map_err(|unreadable| match unreadable {
        Unreadable::Content(problem) => Problems(vec![*problem]),
        Unreadable::Path(it) => {
            Problems(vec![Problem::new(path, format!("the file {}", it.problem), it.mend)])
        }
    })?;
    let report = Report::default();
    let service = service(source, options, &report);
    report.finish(path, service).map(|(service, warnings)| Loaded { service, warnings })
}

fn service(source: Source, options: &Options, report: &Report) -> Option<Service> {
    let folder = source.folder.clone();
    let content_revision = Revision::of_content(source.text.as_bytes());
    let root = yaml::parse(source, report)?;
    let file = top_level(&Reader { report, vocabulary: &keys::VOCABULARY }.root(&root))?;

    // Nothing below returns early: every part must get to report its errors.
    let name = name(&file);
    file.choice("kind", &[("service", ())]);
    file.choice("placement", &[("each", ())]);
    let revisions = [("git", RevisionSource::Git), ("content", RevisionSource::Content)];
    let revision = file.choice("revision", &revisions).unwrap_or(RevisionSource::Git);
    let replicas = file.parse("replicas", |text| parse_count(text, 0..=MAX_REPLICAS)).unwrap_or(1);
    let rollout = file.block("rollout");
    let keep = rollout.as_ref().and_then(|it| it.parse("keep", |n| parse_count(n, 0..=MAX_KEEP)));
    let min_ready = rollout.and_then(|it| it.parse("min_ready", parse_duration));
    let (hosts, ssh) = hosts::read(&file, options.hosts.as_deref());
    let workload = workload::read(&file, options);
    let env = env::read(&file, workload.runtime, options.purpose);
    let (proxy, app_port) = proxy::read(&file);

    let template = Template {
        runtime: workload.runtime,
        image: workload.image,
        command: workload.command,
        workdir: None,
        vars: env.vars,
        secrets: env.secrets,
        mounts: volumes::read(&file),
        ports: ports::read(&file, replicas, &proxy::listen_ports(proxy.as_ref(), &hosts)),
        resources: workload.resources,
        stop: workload.stop,
        health: health::read(&file, proxy.is_some(), app_port),
        proxy,
        min_ready: min_ready.unwrap_or_default(),
        duty: crate::Duty::Replicated,
    };
    Some(Service {
        name: name?,
        folder,
        hosts,
        ssh,
        replicas,
        pull: workload.pull,
        revision,
        content_revision,
        keep: keep.unwrap_or(DEFAULT_KEEP),
        template,
        secret_sources: env.sources,
        membership: crate::Membership::default(),
        backup: None,
    })
}

/// A file of another kind gets one error, and not one for each of its keys.
fn top_level<'a>(root: &Field<'a>) -> Option<Block<'a>> {
    if !root.is_map() {
        let mend = "a service's file has lines such as `version: 2` and `service: NAME`";
        root.error("the file is not a block of `key: value` lines", mend);
        return None;
    }
    let entries = root.entries()?;
    if !entries.iter().any(|(key, _)| *key == "service")
        && let Some((key, field)) =
            entries.iter().find(|(key, _)| ["group", "services", "apiVersion"].contains(key))
        && field.refuse_if_unsupported(key)
    {
        return None;
    }
    let file = root.block("")?;
    if let Some(version) = file.require("version", "add `version: 2`") {
        version.choice(&[("2", ())]);
    }
    Some(file)
}

fn name(file: &Block) -> Option<ServiceName> {
    let role = file.parse("role", str::parse).unwrap_or_default();
    let service = file.require("service", "add `service: NAME`")?.parse(str::parse)?;
    Some(ServiceName { group: Group::default(), service, role: Some(role) })
}
