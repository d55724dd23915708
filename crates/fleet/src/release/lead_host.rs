//! Chooses the one host that runs a singleton or a scheduled job.

use super::Release;
use crate::placement::data_left_behind;
use crate::rollout::LeasedService;
use crate::{Error, Partial, ProgressEvent, SshBackend, Target};
use cutover_protocol::agent::Status;
use cutover_protocol::bridge::Access;
use cutover_protocol::status::Health;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;

impl Release<'_> {
    /// The host for a singleton or a schedule: the one that has it, or else the first. It never moves
    /// while the old one may still run it.
    /// It also fails where the service would come to a new host in place of one that has its data.
    pub async fn lead(
        &self,
        leased: &LeasedService<'_>,
        backend: &SshBackend,
    ) -> Result<Option<Host>, Error> {
        let known = leased.before().find_map(|status| status.lead.as_ref());
        let lead = self.choose_lead(known, leased.leases.len(), backend).await?;
        let new_host = if !self.template.kind.runs_on_one_host() {
            let absent = leased.leases.iter().find(|lease| lease.current().is_none());
            absent.map(|lease| lease.client.host())
        } else {
            let mut known = leased.before().filter_map(|status| status.lead.as_ref());
            lead.as_ref().filter(|lead| !known.any(|known| self.service.is_same_host(known, lead)))
        };
        if let Some(host) = new_host {
            data_left_behind::check_service(self.service, leased, host, backend).await?;
        }
        Ok(lead)
    }

    /// `known` is the lead according to the `host_count` hosts of the command. It changes nothing.
    pub async fn choose_lead(
        &self,
        known: Option<&Host>,
        host_count: usize,
        backend: &SshBackend,
    ) -> Result<Option<Host>, Error> {
        let service = self.service;
        let listed = known
            .and_then(|known| service.hosts.iter().find(|host| service.is_same_host(host, known)));
        if listed.is_some() || !self.template.kind.runs_on_one_host() {
            return Ok(listed.or(service.hosts.first()).cloned());
        }
        if host_count < service.hosts.len() {
            let message = format!(
                "{} runs on one host, and those of --limit do not know which",
                service.name
            );
            return Err(Failure::new(Code::Usage, message)
                .hint("deploy it without `--limit`")
                .into());
        }
        if let Some(old) = known {
            let target = Target::on(old.clone(), service);
            let Partial { answers, failures } =
                backend.with(vec![target]).connect(Access::Look).await?;
            if let Some(silent) = failures.first().filter(|_| !backend.assumes_gone) {
                let message = format!(
                    "{} may still run on {old}, which the file no longer lists",
                    service.name
                );
                let hint =
                    "delete it there first; if that host is down for good, add `--assume-gone`";
                return Err(Failure::new(Code::SingletonElsewhere, message)
                    .details([silent.failure.message.clone()])
                    .hint(hint)
                    .into());
            }
            for client in answers {
                let statuses = client.ask(Status { selector: (&service.name).into() }).await?;
                if statuses
                    .iter()
                    .any(|status| status.is_deployed && status.health != Health::Stopped)
                {
                    let message = format!(
                        "{} still runs on {old}, which the file no longer lists",
                        service.name
                    );
                    let hint = format!(
                        "remove it there first: cutover delete {} --hosts {old} --yes",
                        service.name
                    );
                    return Err(Failure::new(Code::SingletonElsewhere, message).hint(hint).into());
                }
            }
        }
        let first = service.hosts.first().cloned();
        first.iter().for_each(|host| {
            (backend.sink)(ProgressEvent::Placed {
                service: service.name.clone(),
                host: host.clone(),
            })
        });
        Ok(first)
    }
}
