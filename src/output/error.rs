//! Turns a command's failure into text, JSON and an exit code.

use cutover_fleet::{Error, HostFailure};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Problem, Problems};
use serde_json::{Value, json};

use super::{Hints, Report, host_table};

pub type CommandResult = Result<Report, CommandError>;

pub struct CommandError {
    error: Error,
    problems: Vec<Problem>,
    /// The result from the hosts that did answer.
    partial: Option<Box<Report>>,
}

impl CommandError {
    /// Returns the report if no host failed, or else an error that carries it.
    pub fn if_hosts_failed(failures: Vec<HostFailure>, report: Report) -> CommandResult {
        if failures.is_empty() {
            Ok(report)
        } else {
            Err(Self::from(Error::from(failures)).with(report))
        }
    }

    pub fn with(self, partial: Report) -> Self {
        Self { partial: Some(Box::new(partial)), ..self }
    }

    pub fn with_hints(mut self, hints: &Hints) -> Self {
        let hosts = self.error.hosts.iter_mut().map(|host| &mut host.failure);
        let texts =
            hosts.chain(&mut self.error.overall).filter_map(|failure| failure.hint.as_mut());
        for text in texts.chain(self.problems.iter_mut().map(|problem| &mut problem.hint)) {
            *text = hints.complete(text);
        }
        self
    }

    /// Drops the lines of evidence that are on the screen already.
    pub fn without_details(mut self, is_shown: impl Fn(&String) -> bool) -> Self {
        let hosts = self.error.hosts.iter_mut().map(|host| &mut host.failure);
        for failure in hosts.chain(&mut self.error.overall) {
            failure.details.retain(|line| !is_shown(line));
        }
        self
    }

    pub fn exit_code(&self) -> u8 {
        match self.error.summary().code {
            Code::Usage | Code::InvalidFile => 2,
            Code::Locked => 3,
            Code::Mixed => 4,
            Code::LateStepFailed
            | Code::AccessoryOutdated
            | Code::NoCertificate
            | Code::PortUnreachable => 5,
            _ => 1,
        }
    }

    pub fn json(&self) -> Value {
        let mut error = json!(self.error.summary());
        if !self.error.hosts.is_empty() {
            error["hosts"] = json!(self.error.hosts);
        }
        if !self.error.verification.is_empty() {
            error["verification"] = json!(self.error.verification);
        }
        if !self.error.report.is_empty() {
            error["report"] = json!(self.error.report);
        }
        if !self.problems.is_empty() {
            error["problems"] = json!(self.problems);
        }
        if let Some(partial) = &self.partial {
            error["data"] = partial.data.clone();
        }
        error
    }

    /// The lines of what was found or done despite the failure.
    pub fn partial_lines(&self) -> Vec<String> {
        let partial = self.partial.iter().flat_map(|report| report.lines.clone());
        host_table(&self.error.report).into_iter().chain(partial).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        if !self.problems.is_empty() {
            let problems = self.problems.iter().map(|problem| format!("error: {problem}\n"));
            return problems
                .chain([format!("{} error(s); nothing was changed", self.problems.len())])
                .collect();
        }
        let hosts = self.error.hosts.iter().map(|own| (format!("[{}] ", own.host), &*own.failure));
        let all = hosts.chain(self.error.overall.iter().map(|overall| (String::new(), &**overall)));
        all.flat_map(|(place, failure)| {
            let lines = failure.details.iter().flat_map(|detail| detail.split('\n'));
            let details = lines.map(|line| format!("  {}", super::printable(line)));
            let hint = failure.hint.iter().map(|hint| format!("  hint: {hint}"));
            [format!("error: {place}{}", failure.message)].into_iter().chain(details).chain(hint)
        })
        .collect()
    }
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self { error, problems: Vec::new(), partial: None }
    }
}

impl From<Failure> for CommandError {
    fn from(failure: Failure) -> Self {
        Error::from(failure).into()
    }
}

impl From<Problems> for CommandError {
    fn from(Problems(problems): Problems) -> Self {
        let place = |problem: &Problem| {
            let line = problem.line.map(|line| format!(":{line}")).unwrap_or_default();
            format!("{}{line}: {}", problem.file.display(), problem.message)
        };
        let message = problems.iter().map(place).collect::<Vec<_>>().join("; ");
        Self { problems, ..Failure::new(Code::InvalidFile, message).into() }
    }
}
