//! What a step is told, and what it registers for later ones.

use std::collections::BTreeMap;

use cutover_protocol::report::Action;
use cutover_protocol::runner::{MAX_OUTPUT, Output};
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;

use super::Crossing;
use super::scope::Errand;
use super::steps::Halt;

pub type Variables = BTreeMap<String, String>;

impl Crossing<'_> {
    pub(super) fn variables(&self, Errand { scope, executor, .. }: &Errand) -> Variables {
        let host = self.host(scope.seat);
        let names: Vec<_> = scope.seats.iter().map(|seat| self.host(*seat).name()).collect();
        let old = self.lease(scope.seat).locked.status.revision.as_ref();
        let (mut to, mut from) =
            (self.revision.to_string(), old.map(ToString::to_string).unwrap_or_default());
        let is_reverting = scope.is_return && scope.is_per_host;
        if is_reverting && self.action() != Action::Rollback {
            std::mem::swap(&mut to, &mut from);
        }
        let error = Some(self.board.error().summary().message).filter(|_| self.board.has_trouble());
        let environment = self.file.template.environment.as_ref();
        let told = [
            ("HOST", host.name().to_owned()),
            ("HOST_ADDRESS", self.address_of(host).to_owned()),
            ("HOSTS", names.join(" ")),
            ("SERVICE", self.file.name.to_string()),
            ("ENVIRONMENT", environment.map(ToString::to_string).unwrap_or_default()),
            ("ACTION", if is_reverting { Action::Rollback } else { self.action() }.to_string()),
            ("REVISION", to),
            ("PREVIOUS_REVISION", from),
            ("BATCH", scope.batch.map(|number| number.to_string()).unwrap_or_default()),
            ("ERROR", error.unwrap_or_default().replace('\0', "")),
        ];
        let mut variables = self.shared.borrow().clone();
        let suffix = fact_suffix(executor);
        let facts = variables.iter().filter_map(|(name, value)| {
            Some((name.strip_suffix(&suffix)?.to_owned(), value.clone()))
        });
        variables.extend(facts.collect::<Vec<_>>());
        if scope.is_per_host {
            variables.extend(self.own.borrow().get(&scope.seat).cloned().unwrap_or_default());
        }
        variables.extend(told.map(|(name, value)| (format!("CUTOVER_{name}"), value)));
        variables
    }

    pub(super) fn address_of<'h>(&'h self, host: &'h Host) -> &'h str {
        if *host == Host::Local { "127.0.0.1" } else { self.file.ssh.address_of(host) }
    }

    pub(super) fn register(
        &self,
        errand: &Errand,
        name: &str,
        is_fact: bool,
        Output(output): Output,
    ) -> Result<(), Halt> {
        let value = output.filter(|text| !text.contains('\0')).ok_or_else(|| {
            let message = format!("its output is not text of at most {} KiB", MAX_OUTPUT >> 10);
            self.blame(
                errand,
                Failure::new(Code::StepFailed, message).hint("print less, or drop `register`"),
            )
        })?;
        if is_fact {
            self.shared
                .borrow_mut()
                .insert(format!("{name}{}", fact_suffix(errand.executor)), value.clone());
        }
        if is_fact || !errand.scope.is_per_host {
            self.shared.borrow_mut().insert(name.to_owned(), value);
        } else {
            self.own
                .borrow_mut()
                .entry(errand.scope.seat)
                .or_default()
                .insert(name.to_owned(), value);
        }
        Ok(())
    }
}

/// Ends the name of a variable that is kept under a delegate.
fn fact_suffix(delegate: &Host) -> String {
    format!("__{}", delegate.name().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}
