//! Runs every preflight check on each host. It changes nothing.

use std::collections::BTreeSet;
use std::net::IpAddr;

use cutover_build::Engine;
use cutover_protocol::Failure;
use cutover_protocol::bridge::Access;
use cutover_spec::{ArtifactSource, Host, Service};
use futures_util::future::{join, join_all};
use serde::Serialize;

use super::facts::{Facts, HostRuntime};
use super::finding::{Finding, Level, Topic};
use super::peers::PeerCheck;
use super::reachability::{self, Names};
use super::{engine, machine, ports, targets_by_host};
use crate::ssh::{Connector, direct_addresses};
use crate::{Error, SshBackend, Target};

#[derive(Debug, Serialize)]
pub struct HostFindings {
    pub host: Host,
    pub findings: Vec<Finding>,
}

/// A host that answered.
struct ReachedHost {
    facts: Facts,
    /// Where this machine reaches it with no jump host.
    direct: BTreeSet<IpAddr>,
}

impl ReachedHost {
    async fn of(connector: &Connector, targets: &[&Target]) -> Result<Self, Failure> {
        let (facts, target) = (Facts::gather(connector, targets).await?, targets[0]);
        Ok(Self { facts, direct: direct_addresses(&target.host, &target.ssh).await })
    }

    /// Only `local` is the machine that a loopback address means to us.
    fn addresses(&self, host: &Host) -> BTreeSet<IpAddr> {
        let own = self.facts.addresses().filter(|ip| *host == Host::Local || !ip.is_loopback());
        own.chain(self.direct.iter().copied()).collect()
    }
}

pub async fn doctor(
    backend: &SshBackend,
    services: &[&Service],
) -> Result<Vec<HostFindings>, Error> {
    let connector = Connector::new(Access::Look, &backend.hosts())?;
    let hosts = targets_by_host(backend);
    let logins = join_all(hosts.iter().map(|targets| ReachedHost::of(&connector, targets)));
    let (logins, names) = join(logins, Names::resolve(services)).await;
    let answered = hosts
        .iter()
        .zip(&logins)
        .filter_map(|(targets, reached)| Some((targets, reached.as_ref().ok()?)));
    let addresses = answered.clone().map(|(targets, reached)| {
        let own: Vec<_> = reached.facts.addresses().filter(|ip| !ip.is_loopback()).collect();
        (targets[0].host.clone(), own, reached.direct.clone())
    });
    let peers = PeerCheck::of(services, addresses);
    let fleet =
        answered.flat_map(|(targets, reached)| reached.addresses(&targets[0].host)).collect();
    let mut builder = None;
    if services.iter().copied().any(needs_builder) {
        builder = Some(match Engine::check().await {
            Ok(program) => Topic::Builder.ok(format!("`{program}` works on this machine")),
            Err(failure) => Topic::Builder.failed(failure),
        });
    }
    let doctor = Doctor { connector, names, peers, fleet, builder };

    let examine = async |(targets, login): (&Vec<&Target>, Result<ReachedHost, Failure>)| {
        let runs_here = |service: &&Service| targets.iter().any(|target| target.serves(service));
        let services: Vec<_> = services.iter().copied().filter(runs_here).collect();
        let findings = match login {
            Ok(reached) => doctor.examine(targets, &services, &reached).await,
            Err(failure) => vec![Topic::Ssh.failed(failure)],
        };
        HostFindings { host: targets[0].host.clone(), findings }
    };
    Ok(join_all(hosts.iter().zip(logins).map(examine)).await)
}

fn needs_builder(service: &Service) -> bool {
    matches!(service.origin, ArtifactSource::Build { .. } | ArtifactSource::Local)
}

struct Doctor {
    connector: Connector,
    names: Names,
    peers: PeerCheck,
    /// The addresses of all hosts.
    fleet: BTreeSet<IpAddr>,
    builder: Option<Finding>,
}

impl Doctor {
    async fn examine(
        &self,
        targets: &[&Target],
        services: &[&Service],
        reached: &ReachedHost,
    ) -> Vec<Finding> {
        let (host, facts) = (&targets[0].host, &reached.facts);
        let (platform, public) = (facts.text("platform"), reached.direct.first().copied());
        let mut findings = vec![machine::folder(facts)];
        if services.iter().copied().any(needs_builder) {
            findings.extend(self.builder.clone());
        }
        if *host != Host::Local {
            findings.push(Topic::Ssh.ok(format!("logged in as {}", facts.text("user"))));
            findings.push(machine::clock(facts));
        }
        findings.push(match self.connector.has_binary_for(platform).await {
            Ok(()) => Topic::Architecture.ok(platform),
            Err(failure) => Topic::Architecture.failed(failure),
        });
        findings.extend(
            targets.iter().flat_map(|target| engine::findings(facts, facts.runtime_for(target))),
        );
        findings.extend(machine::disks(facts));

        let check_port = async |need: ports::PortNeed| {
            let inside = ports::finding(facts, &need);
            match public {
                Some(address) if inside.level == Level::Ok && need.is_public() => {
                    reachability::firewall(address, need.listen.port).await.unwrap_or(inside)
                }
                _ => inside,
            }
        };
        let is_on_docker =
            targets.iter().any(|target| facts.runtime_for(target) == HostRuntime::Docker);
        let needs = ports::needs(services, host, is_on_docker);
        findings.extend(join_all(needs.into_iter().map(check_port)).await);

        findings.extend(self.peers.findings(&self.connector, targets[0]).await);
        let own = reached.addresses(host);
        for service in services {
            let mut new = self.names.findings(service, &own, public, &self.fleet);
            new.retain(|finding| !findings.contains(finding));
            findings.append(&mut new);
        }
        findings.sort_by_key(|finding| finding.check);
        findings
    }
}
