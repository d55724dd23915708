//! The variables that a step gets: `CUTOVER_*`, and what earlier steps have registered.

use std::cell::RefCell;
use std::collections::BTreeMap;

use cutover_protocol::hooks::{MAX_OUTPUT, Output};
use cutover_protocol::status::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Revision, Service};

use super::context::Invocation;
use super::lock_token;

type Environment = BTreeMap<String, String>;

pub struct Variables<'a> {
    file: &'a Service,
    action: Action,
    revision: Revision,
    /// What steps have registered for all hosts.
    shared: RefCell<Environment>,
    per_host: RefCell<BTreeMap<Host, Environment>>,
}

impl<'a> Variables<'a> {
    pub fn new(file: &'a Service, action: Action, revision: Revision) -> Self {
        Self { file, action, revision, shared: RefCell::default(), per_host: RefCell::default() }
    }

    pub fn of(&self, Invocation { context, executor, .. }: &Invocation) -> Environment {
        let host = context.host();
        let names: Vec<_> = context.leases.iter().map(|lease| lease.client.host().name()).collect();
        let old = context.lease.locked.status.revision.as_ref();
        let (mut to, mut from) =
            (self.revision.to_string(), old.map(ToString::to_string).unwrap_or_default());
        let is_reverting = context.is_rollback && context.is_per_host();
        if is_reverting && self.action != Action::Rollback {
            std::mem::swap(&mut to, &mut from);
        }
        let environment = self.file.template.environment.as_ref();
        let built_in = [
            ("HOST", host.name().to_owned()),
            ("HOST_ADDRESS", address_of(self.file, host).to_owned()),
            ("HOSTS", names.join(" ")),
            ("SERVICE", self.file.name.to_string()),
            ("ENVIRONMENT", environment.map(ToString::to_string).unwrap_or_default()),
            ("ACTION", if is_reverting { Action::Rollback } else { self.action }.to_string()),
            ("REVISION", to),
            ("PREVIOUS_REVISION", from),
            ("BATCH", context.batch.map(|number| number.to_string()).unwrap_or_default()),
            ("ERROR", context.error.as_deref().unwrap_or_default().replace('\0', "")),
        ];
        let (shared, suffix) = (self.shared.borrow(), fact_suffix(executor));
        let mut variables = shared.clone();
        for (name, value) in shared.iter() {
            if let Some(name) = name.strip_suffix(&suffix) {
                variables.insert(name.to_owned(), value.clone());
            }
        }
        if context.is_per_host() {
            variables.extend(self.per_host.borrow().get(host).cloned().unwrap_or_default());
        }
        variables.extend(built_in.map(|(name, value)| (format!("CUTOVER_{name}"), value)));
        variables.extend([lock_token::variable()]);
        variables
    }

    pub fn register(
        &self,
        call: &Invocation,
        name: &str,
        is_fact: bool,
        Output(output): Output,
    ) -> Result<(), Failure> {
        let value = output.filter(|text| !text.contains('\0')).ok_or_else(|| {
            let message = format!("its output is not text of at most {} KiB", MAX_OUTPUT >> 10);
            Failure::new(Code::StepFailed, message).hint("print less, or drop `register`")
        })?;
        let (mut shared, mut per_host) = (self.shared.borrow_mut(), self.per_host.borrow_mut());
        if is_fact {
            shared.insert(format!("{name}{}", fact_suffix(call.executor)), value.clone());
        }
        if is_fact || !call.context.is_per_host() {
            shared.insert(name.to_owned(), value);
        } else {
            per_host.entry(call.context.host().clone()).or_default().insert(name.to_owned(), value);
        }
        Ok(())
    }
}

pub fn address_of<'a>(file: &'a Service, host: &'a Host) -> &'a str {
    if *host == Host::Local { "127.0.0.1" } else { file.ssh.address_of(host) }
}

/// Ends the name of a variable that is kept under a delegate.
fn fact_suffix(delegate: &Host) -> String {
    format!("__{}", delegate.name().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}
