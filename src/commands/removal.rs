//! `prune`, `delete` and `host reset`

use std::collections::BTreeMap;
use std::time::Duration;

use cutover_fleet::{Operator, Pruned};
use cutover_protocol::{Code, Failure};
use serde_json::json;

use crate::arguments::{Consent, Delete, Options, Prune};
use crate::output::{Done, Failed, Output, listed};
use crate::scope::Scope;

impl Consent {
    pub fn require(&self, what: String) -> Result<(), Failure> {
        let refusal = || {
            Failure::new(Code::Usage, format!("this would {what}")).hint("add `--yes` to go ahead")
        };
        self.yes.then_some(()).ok_or_else(refusal)
    }
}

pub async fn prune(arguments: Prune, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::of_hosts(options, arguments.locking.wait_lock, output)?;
    let selector = scope.to_look_at(arguments.selection);
    let removed =
        cutover_fleet::prune(&scope.reach, &Operator::of_this_machine(), &selector).await?;
    let line = |Pruned { place, images }: &Pruned| match images.is_empty() {
        true => format!("[{}] {}: nothing to prune", place.host, place.service),
        false => {
            format!("[{}] {}: removed the image(s) {}", place.host, place.service, listed(images))
        }
    };
    let none = removed.is_empty().then(|| format!("{selector} is not deployed; nothing to prune"));
    Ok(Done::new(json!({"removed": removed}), removed.iter().map(line).chain(none)))
}

pub async fn delete(arguments: Delete, options: &Options, output: &Output) -> Result<Done, Failed> {
    let scope = Scope::new(options, arguments.locking.wait_lock, output)?;
    let selector = scope.to_change(arguments.selection)?;
    let volumes =
        if arguments.volumes { "with all the data in its volumes" } else { "but not its volumes" };
    arguments
        .consent
        .require(format!("remove {selector} from {}, {volumes}", listed(scope.reach.hosts())))?;
    let deleted = scope.reach.delete(&selector, arguments.volumes).await?;
    let mut counts = BTreeMap::new();
    deleted.iter().for_each(|it| *counts.entry(&it.service).or_insert(0) += 1);
    let lines =
        counts.iter().map(|(service, hosts)| format!("deleted {service} on {hosts} host(s)"));
    let none = deleted.is_empty().then(|| format!("{selector} is not deployed"));
    Ok(Done::new(json!({"deleted": deleted}), lines.chain(none)))
}

pub async fn reset(consent: Consent, options: &Options, output: &Output) -> Result<Done, Failed> {
    let Scope { reach, .. } = Scope::of_hosts(options, Duration::ZERO, output)?;
    consent.require(format!(
        "remove every service, and cutover itself, from {}; volumes stay",
        listed(reach.hosts())
    ))?;
    cutover_fleet::reset(&reach).await?;
    Ok(Done::new(
        json!({"hosts": reach.hosts()}),
        [format!("reset {} host(s); volumes stay", reach.hosts().len())],
    ))
}
