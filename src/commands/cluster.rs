//! Runs `cluster init`, `cluster status` and `cluster leave`, which set up failover.

use std::time::Duration;

use cutover_fleet::Operator;
use cutover_fleet::placement::{self, ClusterReport};
use cutover_protocol::pool::EtcdMember;
use cutover_protocol::{Code, Failure};
use cutover_spec::{File, ImageRef, Purpose, Service};
use serde_json::json;

use super::host::Row;
use crate::arguments::{ClusterCommand, Options};
use crate::output::{CommandError, CommandResult, Output, Report, json, listed, or_dash, table};
use crate::scope::Scope;
use crate::selection::Subject;

pub async fn run(command: ClusterCommand, options: &Options, output: &Output) -> CommandResult {
    match command {
        ClusterCommand::Init { image, locking } => {
            init(image, locking.wait_lock, options, output).await
        }
        ClusterCommand::Status => status(options, output).await,
        ClusterCommand::Leave(confirmation) => {
            let Scope { backend, .. } =
                Scope::of_hosts(options, Subject::ALL, Duration::ZERO, output)?;
            let hosts = backend.hosts();
            confirmation
                .require(format!("end failover on {}, and remove their etcd", listed(&hosts)))?;
            placement::leave(&backend, &Operator::of_this_machine()).await?;
            let line = format!("{} host(s) left the cluster; what runs there stays", hosts.len());
            Ok(Report::new(json!({"hosts": hosts}), [line]))
        }
    }
}

async fn init(
    image: Option<ImageRef>,
    wait_lock: Duration,
    options: &Options,
    output: &Output,
) -> CommandResult {
    let scope = Scope::of_hosts(options, Subject::ALL, wait_lock, output)?;
    // etcd's certificates are only read when the file is loaded in full.
    let has_etcd = scope.services().iter().any(|file| file.etcd.is_some());
    let full_file = has_etcd.then(|| options.load(Purpose::RELEASE, None)).transpose()?;
    let full_file = full_file.map(|file| file.map(Service::from));
    let files = full_file.as_ref().map_or_else(|| scope.services(), File::services);
    let formed =
        placement::init(&scope.backend, &Operator::of_this_machine(), &files, image).await?;
    let etcd = match (&formed.members[..], formed.changed) {
        ([], _) => "on the file's etcd".to_owned(),
        (members, true) => format!("with etcd on {}", listed(members)),
        (members, false) => format!("with etcd on {} (no change)", listed(members)),
    };
    let line = format!("cluster of {} host(s), {etcd}", formed.hosts.len());
    Ok(Report::new(formed, [line]))
}

async fn status(options: &Options, output: &Output) -> CommandResult {
    let Scope { backend, .. } = Scope::of_hosts(options, Subject::ALL, Duration::ZERO, output)?;
    let ClusterReport { has_quorum, seen_from, members, down, hosts } =
        &placement::cluster_status(&backend).await?;
    let rows = Row::all(&backend, hosts);
    let lease = |row: &Row| {
        let failover = row.found.and_then(|found| found.overview.as_ref()?.failover.as_ref());
        let word = match failover.map(|failover| &failover.frozen) {
            Some(None) => "holds a lease".to_owned(),
            Some(Some(why)) => format!("frozen: {why}"),
            None if down.contains(&row.host.machine()) => "down".to_owned(),
            None if row.state == "unreachable" => "unreachable from here".to_owned(),
            None => "not in the cluster".to_owned(),
        };
        format!("[{}] {word}", row.host)
    };
    let unlisted = down.iter().filter(|host| rows.iter().all(|row| !row.host.is(host)));
    let healthy = members.iter().filter(|member| member.failure.is_none()).count();
    let mut lines = table(["MEMBER", "ENDPOINT", "VERSION", "STATE"], members.iter().map(member));
    lines.extend(rows.iter().map(lease).chain(unlisted.map(|host| format!("[{host}] down"))));
    let (count, is_own) = (members.len(), members.iter().all(|member| member.host.is_some()));
    lines.push(match (has_quorum, is_own) {
        (true, true) => format!("quorum: yes, with {healthy} of {count} member(s)"),
        (true, false) => format!("quorum: yes; {healthy} of {count} endpoint(s) answer"),
        (false, _) => {
            "quorum: no, so placement is frozen; what runs keeps running and healing".to_owned()
        }
    });
    let data = json!({
        "has_quorum": has_quorum, "seen_from": seen_from, "down": down,
        "members": members.iter().map(json::etcd_member).collect::<Vec<_>>(),
        "hosts": rows.iter().map(Row::json).collect::<Vec<_>>(),
    });
    let report = Report::new(data, lines);
    let hint = "for a member that is lost for good, put another host in its place in `hosts`, and run `cutover cluster init`";
    let failure = match (has_quorum, count - healthy) {
        (true, 0) => return CommandError::if_hosts_failed(hosts.failures.clone(), report),
        (true, lost) => Failure::new(Code::Degraded, format!("{lost} member(s) of etcd are down")),
        (false, lost @ 1..) => {
            Failure::new(Code::NoQuorum, format!("{lost} of {count} member(s) of etcd are down"))
        }
        (false, 0) => Failure::new(Code::NoQuorum, "no host gets an answer from etcd"),
    };
    Err(CommandError::from(failure.hint(hint)).with(report))
}

fn member(EtcdMember { endpoint, host, is_leader, version, failure }: &EtcdMember) -> [String; 4] {
    let role = if *is_leader { "leader" } else { "follower" };
    [
        or_dash(host.as_ref()),
        endpoint.clone(),
        or_dash(version.as_ref()),
        failure.as_ref().map_or(role.to_owned(), |why| format!("down: {why}")),
    ]
}
