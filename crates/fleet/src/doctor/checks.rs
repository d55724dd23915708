//! Checks all that a deploy needs of each host, and changes nothing.

use std::collections::BTreeSet;
use std::net::IpAddr;

use cutover_build::Engine;
use cutover_protocol::Failure;
use cutover_protocol::bridge::Access;
use cutover_spec::{ArtifactSource, Host, Service};
use futures_util::future::{join, join_all};
use serde::Serialize;

use super::finding::{Finding, Level, Topic};
use super::outside::{self, Names};
use super::peers::Ways;
use super::survey::{Carrier, Survey};
use super::{engine, machine, ports, targets_by_host};
use crate::ssh::{Connector, direct_addresses};
use crate::{Error, SshBackend, Target};

#[derive(Debug, Serialize)]
pub struct Examined {
    pub host: Host,
    pub findings: Vec<Finding>,
}

/// A host that answered.
struct Seen {
    survey: Survey,
    /// Where this machine reaches it with no jump host.
    direct: BTreeSet<IpAddr>,
}

impl Seen {
    async fn of(connector: &Connector, targets: &[&Target]) -> Result<Self, Failure> {
        let (survey, target) = (Survey::take(connector, targets).await?, targets[0]);
        Ok(Self { survey, direct: direct_addresses(&target.host, &target.ssh).await })
    }

    /// Only `local` is the machine that a loopback address means to us.
    fn addresses(&self, host: &Host) -> BTreeSet<IpAddr> {
        let own = self.survey.addresses().filter(|it| *host == Host::Local || !it.is_loopback());
        own.chain(self.direct.iter().copied()).collect()
    }
}

pub async fn doctor(backend: &SshBackend, services: &[&Service]) -> Result<Vec<Examined>, Error> {
    let connector = Connector::new(Access::Look, &backend.hosts())?;
    let hosts = targets_by_host(backend);
    let visits = join_all(hosts.iter().map(|targets| Seen::of(&connector, targets)));
    let (visits, names) = join(visits, Names::resolve(services)).await;
    let answered =
        hosts.iter().zip(&visits).filter_map(|(it, seen)| Some((it, seen.as_ref().ok()?)));
    let whereabouts = answered.clone().map(|(targets, seen)| {
        let own: Vec<_> = seen.survey.addresses().filter(|it| !it.is_loopback()).collect();
        (targets[0].host.clone(), own, seen.direct.clone())
    });
    let ways = Ways::of(services, whereabouts);
    let fleet = answered.flat_map(|(targets, seen)| seen.addresses(&targets[0].host)).collect();
    let builder = match services.iter().copied().any(needs_builder) {
        false => None,
        true => Some(match Engine::check().await {
            Ok(program) => Topic::Builder.ok(format!("`{program}` works on this machine")),
            Err(failure) => Topic::Builder.failed(failure),
        }),
    };
    let doctor = Doctor { connector, names, ways, fleet, builder };

    let examine = async |(targets, visit): (&Vec<&Target>, Result<Seen, Failure>)| {
        let runs_here = |service: &&Service| targets.iter().any(|target| target.serves(service));
        let services: Vec<_> = services.iter().copied().filter(runs_here).collect();
        let findings = match visit {
            Ok(seen) => doctor.examine(targets, &services, &seen).await,
            Err(failure) => vec![Topic::Ssh.failed(failure)],
        };
        Examined { host: targets[0].host.clone(), findings }
    };
    Ok(join_all(hosts.iter().zip(visits).map(examine)).await)
}

fn needs_builder(service: &Service) -> bool {
    matches!(service.origin, ArtifactSource::Build { .. } | ArtifactSource::Local)
}

struct Doctor {
    connector: Connector,
    names: Names,
    ways: Ways,
    /// The addresses of all hosts.
    fleet: BTreeSet<IpAddr>,
    builder: Option<Finding>,
}

impl Doctor {
    async fn examine(
        &self,
        targets: &[&Target],
        services: &[&Service],
        seen: &Seen,
    ) -> Vec<Finding> {
        let (host, survey) = (&targets[0].host, &seen.survey);
        let (platform, public) = (survey.text("platform"), seen.direct.first().copied());
        let mut findings = vec![machine::folder(survey)];
        findings
            .extend(self.builder.clone().filter(|_| services.iter().copied().any(needs_builder)));
        if *host != Host::Local {
            findings.push(Topic::Ssh.ok(format!("logged in as {}", survey.text("user"))));
            findings.push(machine::clock(survey));
        }
        findings.push(match self.connector.has_binary_for(platform).await {
            Ok(()) => Topic::Architecture.ok(platform),
            Err(failure) => Topic::Architecture.failed(failure),
        });
        findings.extend(targets.iter().flat_map(|it| engine::findings(survey, survey.carrier(it))));
        findings.extend(machine::disks(survey));

        let check_port = async |need: ports::Need| {
            let inside = ports::finding(survey, &need);
            match public.filter(|_| inside.level == Level::Ok && need.is_public()) {
                Some(address) => {
                    outside::firewall(address, need.listen.port).await.unwrap_or(inside)
                }
                None => inside,
            }
        };
        let is_on_docker = targets.iter().any(|it| survey.carrier(it) == Carrier::Docker);
        let needs = ports::needs(services, host, is_on_docker);
        findings.extend(join_all(needs.into_iter().map(check_port)).await);

        findings.extend(self.ways.findings(&self.connector, targets[0]).await);
        let own = seen.addresses(host);
        for service in services {
            let mut new = self.names.findings(service, &own, public, &self.fleet);
            new.retain(|finding| !findings.contains(finding));
            findings.append(&mut new);
        }
        findings.sort_by_key(|finding| finding.check);
        findings
    }
}
