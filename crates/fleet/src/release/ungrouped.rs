//! Lets a group's members take the traffic and the volumes of what they were before they joined it.
//!
//! `default.blog.web` serves until `shop.blog.web` is live beside it, and is deleted only then. So a
//! deploy can stop anywhere, and the next one finds what is left to do.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::agent::{Delete, Status};
use cutover_protocol::status::{Health, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{GroupFile, Host, MountSource, Selector, Service, ServiceName};

use crate::agent_client::AgentClient;
use crate::lease::{Lease, LockRequest};
use crate::placement::dropped;
use crate::release::drift::template_on;
use crate::rollout::LeasedService;
use crate::{Error, Partial, ProgressEvent, SshBackend, listed};

/// A member as it runs on one host outside the group.
struct Predecessor<'a> {
    member: &'a Service,
    client: &'a AgentClient,
    status: ServiceStatus,
}

/// What one member inherits.
#[derive(Debug, Clone, Default)]
pub struct Inheritance {
    /// The service whose route it may share.
    pub replaces: Option<ServiceName>,
    /// For each host, the volumes of the default group that stand for its group's of the same names.
    pub volumes: BTreeMap<Host, BTreeSet<String>>,
}

#[derive(Default)]
pub struct Predecessors<'a> {
    found: Vec<Predecessor<'a>>,
    /// Namesakes of new members, which the address of a role outside the command may show to be the app's.
    undecided: Vec<Predecessor<'a>>,
    /// All that is deployed in the default group on the command's hosts.
    outside: Vec<(&'a Host, ServiceStatus)>,
}

/// Whether any container of the member mounts it.
fn mounts(member: &Service, source: &MountSource) -> bool {
    let mut all = member.template.containers().flat_map(|container| &container.mounts);
    // Each replica's own volume has a name that the lone service did not use.
    all.any(|mount| mount.source == *source && !mount.per_replica)
}

/// How a member of another group names what `old` mounts.
fn as_external(source: &MountSource, old: &ServiceStatus) -> MountSource {
    match source {
        MountSource::Volume(_) => MountSource::External(source.on_host(&old.service.group)),
        _ => source.clone(),
    }
}

impl Predecessor<'_> {
    /// Two apps may each have a service `web`, but they cannot have one address. `*` is no address of an
    /// app's own, so it counts only for a file that, deployed by itself, would have replaced this service.
    fn has_same_address(&self) -> bool {
        let template = template_on(self.client.host(), &self.member.template, self.member);
        let is_evidence = |route: &&String| {
            !self.member.is_inline || !route.starts_with('*') || route.starts_with("*.")
        };
        template.proxy.as_ref().is_some_and(|proxy| proxy.listen == self.status.listen)
            && template
                .routes()
                .iter()
                .filter(is_evidence)
                .any(|route| self.status.routes.contains(route))
    }

    /// Another role of the member's `service` in its group, on whichever hosts.
    fn other_role(&self) -> Option<&ServiceName> {
        self.member.membership.other_roles.first()
    }

    /// The command that works on it alone.
    fn command(&self, words: &str) -> String {
        let hosts = listed(&self.member.hosts).replace(", ", ",");
        format!("`cutover {words} {} --hosts {}`", self.status.service, shell_words::quote(&hosts))
    }

    /// Its volumes of the default group, by their bare names.
    fn volumes(&self) -> impl Iterator<Item = &String> {
        self.status.data.iter().filter_map(|source| match source {
            MountSource::Volume(name) => Some(name),
            _ => None,
        })
    }

    fn check(&self, holds: bool, allows_empty: bool) -> Result<(), Failure> {
        let (member, old) = (self.member, &self.status);
        let refuse = |why: &str, hint: String| {
            let message =
                format!("{} cannot take the place of {}: {why}", member.name, old.service);
            Err(Failure::new(Code::Usage, message).hint(hint))
        };
        let is_exclusive = old.is_singleton
            || old.next_run.is_some()
            || old.policy.recreates
            || member.template.is_exclusive()
            || member.policy.recreates;
        let is_kept = |source: &MountSource| {
            matches!(source, MountSource::Path(_))
                || mounts(member, source)
                || mounts(member, &as_external(source, old))
        };
        if holds {
            refuse("a hold would keep both", "deploy without `--hold` this once".to_owned())
        } else if old.maintenance.is_some() {
            refuse(
                "that would end its maintenance",
                format!("run {} first", self.command("maintenance off")),
            )
        } else if is_exclusive && old.health != Health::Stopped {
            refuse("the two must not run at once", format!("run {} first", self.command("stop")))
        } else if let Some(source) = old.data.iter().find(|it| !allows_empty && !is_kept(it)) {
            let name = source.name();
            let how = if matches!(source, MountSource::External(_)) {
                " with `external: true`"
            } else {
                ""
            };
            let hint = format!(
                "list `{name}` under its `volumes`{how}; to go on without it, add `--allow-empty`"
            );
            refuse(&format!("it would leave the volume `{name}` behind"), hint)
        } else {
            Ok(())
        }
    }
}

impl<'a> Predecessors<'a> {
    /// Finds them for these members of one group, and refuses any that cannot be replaced safely.
    pub async fn find(
        clients: &'a [AgentClient],
        members: &[&'a Service],
        holds: bool,
        backend: &SshBackend,
    ) -> Result<Self, Error> {
        let named = members.iter().filter_map(|member| {
            Some((*member, member.name.outside_group(member.template.environment.as_ref())?))
        });
        let named: Vec<_> = named.collect();
        let Some((_, first)) = named.first() else { return Ok(Self::default()) };
        let ask = async |client: &'a AgentClient| {
            Ok((client, client.ask(Status { selector: Selector::of_group(&first.group) }).await?))
        };
        let (mut found, mut outside) = (Vec::new(), Vec::new());
        for (client, statuses) in Partial::of(clients.iter().map(ask)).await.whole()? {
            for status in statuses.into_iter().filter(|status| status.is_deployed) {
                outside.push((client.host(), status.clone()));
                let own = named
                    .iter()
                    .find(|(member, name)| *name == status.service && client.target.serves(member));
                found.extend(own.map(|(member, _)| Predecessor { member, client, status }));
            }
        }
        // The roles of one `service` are one app, so one address speaks for all of them.
        let proven = found.iter().filter(|old| old.has_same_address());
        let proven: BTreeSet<_> = proven.map(|old| old.member.name.service.clone()).collect();
        let (found, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|old| proven.contains(&old.member.name.service));
        let mut undecided = Vec::new();
        for old in others.into_iter().filter(|old| old.other_role().is_some()) {
            let own = old.client.ask(Status { selector: (&old.member.name).into() }).await?;
            if !own.iter().any(|status| status.is_deployed) {
                undecided.push(old);
            }
        }

        let mut announced = BTreeSet::new();
        for old in &found {
            old.check(holds, backend.allows_empty)?;
            if announced.insert(&old.member.name) {
                let (member, service) = (old.member.name.clone(), old.status.service.clone());
                let former = Service { name: service.clone(), ..old.member.clone() };
                (backend.sink)(ProgressEvent::Replaces { member, service });
                let statuses = old.client.tag(vec![old.status.clone()]);
                dropped::warn(backend, &[&former], None, &statuses).await;
            }
        }
        Ok(Self { found, undecided, outside })
    }

    /// Refuses to replace only a part of a `service`. Once the role with the address is gone, nothing shows
    /// that the others were the app's; and one that came before it would start on empty volumes.
    pub fn check_roles(&self, app: &GroupFile, backend: &SshBackend) -> Result<(), Failure> {
        if app.is_whole && backend.left_out.is_empty() && backend.absent.is_empty() {
            return Ok(());
        }
        let refuse = |message: String| {
            let hint = "deploy the whole app on all its hosts this once, with no `--limit`";
            Err(Failure::new(Code::Usage, message).hint(hint))
        };
        for old in &self.found {
            let (member, replaced) = (&old.member.name, &old.status.service);
            let is_other_role = |name: &&ServiceName| {
                !name.is_accessory() && name.service == member.service && name.role != member.role
            };
            // A member's file may be deployed before its group lists the other roles.
            let mut deployed = self.outside.iter().map(|(_, status)| &status.service);
            let unlisted = if app.is_whole { None } else { deployed.find(is_other_role) };
            if let Some(other) = unlisted.or(old.other_role()) {
                return refuse(format!(
                    "{member} cannot take the place of {replaced} in a part of a deploy: {other} must follow it"
                ));
            }
        }
        for old in &self.undecided {
            if let Some(other) = old.other_role() {
                return refuse(format!(
                    "a part of a deploy cannot tell whether {} takes the place of {}: that depends on {other}",
                    old.member.name, old.status.service
                ));
            }
        }
        Ok(())
    }

    /// [`Self::check_new_accessory`], if any of the leased hosts lacks the accessory.
    pub fn check_accessory(
        &self,
        accessory: &Service,
        leased: &LeasedService<'_>,
    ) -> Result<(), Failure> {
        if leased.leases.iter().all(|lease| lease.current().is_some()) {
            return Ok(());
        }
        self.check_new_accessory(accessory)
    }

    /// Refuses to create an accessory without the data of its namesake, which the predecessors may use.
    pub fn check_new_accessory(&self, accessory: &Service) -> Result<(), Failure> {
        if self.found.is_empty() {
            return Ok(());
        }
        for &(host, ref old) in &self.outside {
            if !old.service.is_accessory() || old.service.service != accessory.name.service {
                continue;
            }
            let lacking =
                old.data.iter().map(|it| as_external(it, old)).find(|it| !mounts(accessory, it));
            let keep = match lacking {
                _ if !accessory.hosts.contains(host) => format!("list {host} in its `hosts`"),
                Some(MountSource::Path(path)) => format!("stop the old one, and mount {path}"),
                Some(volume) => {
                    format!("stop the old one, and mount `{}` with `external: true`", volume.name())
                }
                // It may have volumes that only its image names.
                None if old.data.is_empty() => "back the old one up".to_owned(),
                None if old.health == Health::Stopped => continue,
                None => {
                    let (new, old) = (&accessory.name, &old.service);
                    let message = format!("{new} and {old} must not run on the same data at once");
                    let hosts = shell_words::quote(&host.to_string()).into_owned();
                    let hint = format!("run `cutover stop {old} --hosts {hosts}` first");
                    return Err(Failure::new(Code::Usage, message).hint(hint));
                }
            };
            let message = format!(
                "{} would start without the data of {} on {host}",
                accessory.name, old.service
            );
            let hint = format!("{keep}; to start it empty, add `--allow-empty`");
            return Err(Failure::new(Code::Usage, message).hint(hint));
        }
        Ok(())
    }

    /// Every member gets all the volumes, since it may share them with another.
    pub fn inheritance_of(&self, member: &Service) -> Inheritance {
        let mut inheritance = Inheritance::default();
        for old in &self.found {
            if old.member.name == member.name {
                inheritance.replaces = Some(old.status.service.clone());
            }
            let volumes = inheritance.volumes.entry(old.client.host().clone()).or_default();
            volumes.extend(old.volumes().cloned());
        }
        inheritance
    }

    /// Those with no address come first: once the others are gone, nothing shows that they were the app's.
    pub async fn lock(&self, request: &LockRequest) -> Result<Vec<Vec<Lease<'a>>>, Error> {
        let mut clients = BTreeMap::<_, Vec<_>>::new();
        for old in &self.found {
            clients
                .entry((old.has_same_address(), &old.status.service))
                .or_default()
                .push(old.client);
        }
        let mut leases = Vec::new();
        for ((_, service), clients) in clients {
            leases.push(request.service(clients, service, None, None).await?);
        }
        Ok(leases)
    }
}

/// Drains and deletes the services that [`Predecessors::lock`] has locked. Their volumes stay.
pub async fn delete(services: &[Vec<Lease<'_>>]) -> Result<(), Error> {
    for leases in services {
        let delete = async |lease: &Lease<'_>| {
            lease.run(Delete { generation: lease.generation(), volumes: false }).await
        };
        let deleted = Partial::of(leases.iter().map(delete)).await;
        deleted.or_mixed(|hosts| {
            format!("the app is live, but what it replaces may still run on {hosts}")
        })?;
    }
    Ok(())
}
