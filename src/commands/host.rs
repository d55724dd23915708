//! Runs `host list`, `host drain`, `host resume` and `host reset`.

use std::time::Duration;

use cutover_fleet::placement::{self, HostOverview};
use cutover_fleet::{Deployed, OnHost, Operator, Partial, SshBackend};
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use serde_json::{Value, json};

use crate::arguments::{Confirmation, OneHost, Options};
use crate::output::{CommandError, CommandResult, Output, Report, listed, size, table};
use crate::scope::Scope;

/// One host, or one installation of a host that has two.
pub struct Row<'a> {
    pub host: &'a Host,
    pub state: &'static str,
    pub found: Option<&'a HostOverview>,
}

impl<'a> Row<'a> {
    pub fn all(backend: &'a SshBackend, seen: &'a Partial<OnHost<HostOverview>>) -> Vec<Self> {
        let rows = |host: &'a Host| {
            let own = seen.answers.iter().filter(|it| it.host == *host).map(
                |OnHost { value, .. }| {
                    let is_drained = value.overview.as_ref().is_some_and(|it| it.is_drained);
                    Self {
                        host,
                        state: if is_drained { "drained" } else { "up" },
                        found: Some(value),
                    }
                },
            );
            let own: Vec<_> = own.collect();
            let is_silent = seen.failures.iter().any(|it| it.host == *host);
            let state = if is_silent { "unreachable" } else { "empty" };
            if own.is_empty() { vec![Self { host, state, found: None }] } else { own }
        };
        backend.hosts().into_iter().flat_map(rows).collect()
    }

    pub fn json(&self) -> Value {
        let mut row = self.found.map_or(json!({}), |found| json!(found));
        (row["host"], row["state"]) = (json!(self.host), json!(self.state));
        row
    }

    fn cells(&self) -> [String; 7] {
        let overview = self.found.and_then(|found| found.overview.as_ref());
        let failover = overview.and_then(|it| it.failover.as_ref());
        [
            Some(self.host.to_string()),
            Some(self.state.to_owned()),
            self.found.map(|it| it.services.to_string()),
            self.found.map(|it| format!("{}/{}", it.live, it.desired)),
            overview.and_then(|it| Some(format!("{:.2} on {} core(s)", it.load?, it.cores))),
            overview.and_then(|it| {
                Some(format!("{} of {}", size(it.memory_used_bytes?), size(it.memory_bytes?)))
            }),
            failover.map(|it| if it.frozen.is_some() { "frozen" } else { "on" }.to_owned()),
        ]
        .map(|cell| cell.unwrap_or("-".to_owned()))
    }
}

pub async fn list(options: &Options, output: &Output) -> CommandResult {
    let Scope { backend, .. } = Scope::of_hosts(options, Duration::ZERO, output)?;
    let seen = placement::hosts(&backend).await?;
    let rows = Row::all(&backend, &seen);
    let heading = ["HOST", "STATE", "SERVICES", "READY", "LOAD", "MEMORY", "FAILOVER"];
    let data = json!({"hosts": rows.iter().map(Row::json).collect::<Vec<_>>()});
    CommandError::if_hosts_failed(
        seen.failures.clone(),
        Report::new(data, table(heading, rows.iter().map(Row::cells))),
    )
}

pub async fn drain(
    flags: OneHost,
    is_drained: bool,
    options: &Options,
    output: &Output,
) -> CommandResult {
    let OneHost { host, locking } = flags;
    let mut options = options.clone();
    if options.file.is_none() && !options.path().exists() {
        options.hosts.get_or_insert_with(|| vec![host.clone()]);
    }
    let scope = Scope::of_hosts(&options, locking.wait_lock, output)?;
    let host = find(&scope.backend, &host)?;
    let operator = Operator::of_this_machine();
    let moved =
        placement::drain(&scope.backend, &scope.services(), &operator, host, is_drained).await?;
    let shares = |Deployed { service, hosts, .. }: &Deployed| {
        format!(
            "{service}: {}",
            listed(hosts.iter().map(|it| format!("{} on {}", it.replicas, it.host)))
        )
    };
    let staying = (is_drained && !moved.staying.is_empty())
        .then(|| format!("not spread, and still running there: {}", listed(&moved.staying)));
    let last = match is_drained {
        true => output
            .hints
            .complete(&format!("drained {host}, until `cutover host resume {}`", host.name())),
        false => format!("resumed {host}"),
    };
    let mut data = json!(moved);
    data["host"] = json!(host);
    Ok(Report::new(data, moved.services.iter().map(shares).chain(staying).chain([last])))
}

fn find<'a>(backend: &'a SshBackend, meant: &Host) -> Result<&'a Host, Failure> {
    let hosts = backend.hosts();
    let named: Vec<_> =
        hosts.iter().filter(|host| host.name().eq_ignore_ascii_case(meant.name())).collect();
    match (named.iter().find(|host| host.is(meant)), &named[..]) {
        (Some(host), _) | (None, [host]) => Ok(host),
        _ => Err(Failure::new(Code::Usage, format!("`{meant}` does not name one of the hosts"))
            .hint(format!("the hosts are {}", listed(hosts.iter())))),
    }
}

pub async fn reset(
    confirmation: Confirmation,
    options: &Options,
    output: &Output,
) -> CommandResult {
    let Scope { backend, .. } = Scope::of_hosts(options, Duration::ZERO, output)?;
    confirmation.require(format!(
        "remove every service, and cutover itself, from {}; volumes stay",
        listed(backend.hosts())
    ))?;
    cutover_fleet::reset(&backend).await?;
    Ok(Report::new(
        json!({"hosts": backend.hosts()}),
        [format!("reset {} host(s); volumes stay", backend.hosts().len())],
    ))
}
