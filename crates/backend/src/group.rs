//! Reports what became of an app's members, and compares its file with what runs.

pub use cutover_plan::rollout::MemberOutcome;
use cutover_protocol::status::{Health, ServiceStatus};
use cutover_protocol::{Code, Failure};
use cutover_spec::{GroupFile, Host, Service, ShortName};
use serde::Serialize;

use crate::{AccessoryPolicy, Deployed, Error, HostFailure, OnHost, ProgressEvent, unlisted};

/// What became of each member. They are in install order.
#[derive(Debug, Default, Serialize)]
pub struct GroupReport {
    pub applied: Vec<ShortName>,
    pub failed: Vec<ShortName>,
    pub skipped: Vec<ShortName>,
    pub rolled_back: Vec<ShortName>,
    /// The change of each member that a rollout has applied.
    pub services: Vec<Deployed>,
    #[serde(skip)]
    pub error: Option<Error>,
}

impl GroupReport {
    pub fn new(group: &GroupFile, outcomes: &[MemberOutcome], error: Option<Error>) -> Self {
        let with = |outcome| {
            group
                .members
                .iter()
                .zip(outcomes)
                .filter(|(_, own)| **own == outcome)
                .map(|(member, _)| member.name.clone())
                .collect()
        };
        Self {
            applied: with(MemberOutcome::Applied),
            failed: with(MemberOutcome::Failed),
            skipped: with(MemberOutcome::Skipped),
            rolled_back: with(MemberOutcome::RolledBack),
            services: Vec::new(),
            error,
        }
    }

    /// The result of an app of one service.
    pub fn into_service(mut self) -> Result<Deployed, Error> {
        match (self.services.pop(), self.error) {
            (Some(deployed), None) => Ok(deployed),
            (Some(Deployed { verification, report, .. }), Some(error)) => {
                Err(Error { verification, report, ..error })
            }
            (None, error) => Err(error.unwrap_or_default()),
        }
    }
}

/// What runs in the group's name, and is no member's any more.
pub fn former_members(group: &GroupFile, statuses: &[OnHost<ServiceStatus>]) -> Vec<ProgressEvent> {
    let mut found = unlisted::find(&Vec::from_iter(group.services()), Some(&group.name), statuses);
    found.retain(|own| own.is_confirmed && !own.is_member);
    unlisted::warnings(&found)
}

/// The report of a deploy that cannot begin, because an accessory does not run and is not to be started.
///
/// `statuses` are the group's on the command's `hosts`. `names_hosts` says that those came from `--hosts`.
pub fn check_accessories(
    group: &GroupFile,
    policy: AccessoryPolicy,
    statuses: &[OnHost<ServiceStatus>],
    (hosts, names_hosts): (&[&Host], bool),
) -> Option<GroupReport> {
    let (mut outcomes, mut failures) = (Vec::new(), Vec::new());
    for service in group.services() {
        let before = failures.len();
        for host in
            hosts.iter().filter(|host| service.is_accessory() && service.hosts.contains(host))
        {
            let Some((state, otherwise)) = refusal(service, host, policy, statuses) else {
                continue;
            };
            let path = service.path.to_string_lossy();
            let mut start =
                format!("cutover start -f {} {}", shell_words::quote(&path), service.name);
            if names_hosts {
                start += &format!(" --hosts {}", shell_words::quote(&host.to_string()));
            }
            let message = format!("the accessory {} {state}, so nothing was changed", service.name);
            let failure = Failure::new(Code::AccessoryAbsent, message);
            failures
                .push(HostFailure::new(host, failure.hint(format!("run `{start}`, {otherwise}"))));
        }
        let has_failed = failures.len() > before;
        outcomes.push(if has_failed { MemberOutcome::Failed } else { MemberOutcome::Skipped });
    }
    (!failures.is_empty()).then(|| GroupReport::new(group, &outcomes, Some(failures.into())))
}

/// The accessory's state, and the end of the hint, if that state stops the deploy.
fn refusal(
    accessory: &Service,
    host: &Host,
    policy: AccessoryPolicy,
    statuses: &[OnHost<ServiceStatus>],
) -> Option<(&'static str, &'static str)> {
    let deployed = || statuses.iter().filter(|status| status.value.is_deployed);
    let mut copies = deployed().filter(|status| status.value.service == accessory.name);
    match policy {
        AccessoryPolicy::Create => None,
        AccessoryPolicy::Require => {
            let state = match copies.find(|copy| copy.host == *host) {
                None => "is absent",
                Some(copy) if copy.value.health == Health::Stopped => "is stopped",
                Some(_) => return None,
            };
            Some((state, "or install with `--start-accessories`"))
        }
        AccessoryPolicy::CreateOnce => {
            let was_needed = deployed().any(|status| status.value.needs.contains(&accessory.name));
            (was_needed && copies.next().is_none()).then_some((
                "is absent, though the app has run with it",
                "which uses its volumes if they are still there, and otherwise starts it empty",
            ))
        }
    }
}
