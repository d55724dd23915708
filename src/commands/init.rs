//! Runs `init`, which asks for what it cannot detect and writes a deploy.yml or a group.yml.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use cutover_import::{Answers, ProjectInfo};
use cutover_protocol::{Code, Failure};
use cutover_spec::parse_hosts;
use serde_json::json;

use crate::arguments::{Init, Options};
use crate::load::{Format, GROUP_FILES};
use crate::output::{CommandResult, Output, Report, listed};

pub fn run(flags: Init, options: &Options, output: &Output) -> CommandResult {
    let path = options.files.last().map_or(Path::new("deploy.yml"), AsRef::as_ref);
    if path.symlink_metadata().is_ok() {
        let failure = Failure::new(Code::Usage, format!("{} exists already", path.display()));
        return Err(failure.hint("edit it, or name a new file with `-f`").into());
    }
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let findings = ProjectInfo::of(folder)?;
    let answers = gather_answers(flags, &findings, path, options, output)?;
    let files = cutover_import::init(&findings, &answers)?;
    // Once the new file is there, commands no longer look for this one.
    let compose_file = (options.format() == Format::Compose).then(|| options.path());
    files.write()?;

    let Answers { service, image, hosts, port, domains, .. } = &answers;
    let runs = image.as_ref().map_or("built here".to_owned(), ToString::to_string);
    let serves = port.map_or("a worker".to_owned(), |port| format!("port {port}"));
    let (file, places) = (path.display(), listed(hosts));
    let mut lines = vec![format!("wrote {file}: {service} ({runs}), {serves}, on {places}")];
    let files = files.list();
    let others = files.iter().filter(|file| file.kind == "schema");
    lines.extend(others.map(|file| format!("wrote {}, for editors", file.path.display())));
    if port.is_some() && domains.is_empty() {
        lines.push(
            "it answers to every name; for HTTPS, set `proxy.host` and `proxy.tls: true`".into(),
        );
    }
    if image.is_none() && !findings.volumes.is_empty() {
        lines.push(format!("volumes keep {} across deploys", listed(&findings.volumes)));
        if answers.replicas == 1 {
            lines.push(
                "a deploy stops the old replica first; if two may share those files, remove `rollout.recreate`".into(),
            );
        }
    }
    if !findings.is_in_git {
        lines.push("with no git here, revisions are named by a hash of the file".into());
    }
    if let Some(other) = compose_file {
        lines.push(format!(
            "commands now read {file} in place of {}; for all of its services, such as a database, remove {file}",
            other.display()
        ));
    }
    lines.push(format!("next: {}", command_for("deploy", path)));
    let data =
        json!({"service": service, "image": image, "hosts": hosts, "port": port, "files": files});
    Ok(Report::new(data, lines))
}

/// The command as it has to be typed for this file.
pub fn command_for(command: &str, path: &Path) -> String {
    match &*path.to_string_lossy() {
        "deploy.yml" | "group.yml" => format!("cutover {command}"),
        path => format!("cutover {command} -f {}", shell_words::quote(path)),
    }
}

/// Asks for each setting that no flag gives and that cannot be detected in the folder.
fn gather_answers(
    flags: Init,
    findings: &ProjectInfo,
    path: &Path,
    options: &Options,
    output: &Output,
) -> Result<Answers, Failure> {
    let mut prompter = Prompter { is_interactive: output.is_interactive, missing: Vec::new() };
    let image = match flags.image {
        None if findings.dockerfile.is_none() => prompter.ask(
            "There is no Dockerfile here. Which image should run?",
            "--image IMAGE",
            str::parse,
        )?,
        image => image,
    };
    let service = match flags.service.or(findings.service.clone()) {
        None => prompter.ask("What is the service called?", "--service NAME", str::parse)?,
        service => service,
    };
    let hosts = match options.hosts.clone() {
        None => prompter.ask(
            "Which servers should it run on (USER@HOST, …)?",
            "--hosts USER@HOST",
            parse_hosts,
        )?,
        hosts => hosts,
    };
    let exposed = if image.is_none() { &findings.ports[..] } else { &[] };
    let port = match flags.port.or(findings.port().filter(|_| image.is_none())) {
        _ if flags.worker => None,
        None => {
            let choices = if exposed.is_empty() { "a number".to_owned() } else { listed(exposed) };
            let question = format!("Which port does it serve HTTP on ({choices}, or `none`)?");
            prompter.ask(&question, "--port PORT (or --worker)", parse_port)?.flatten()
        }
        port => port,
    };
    let (Some(service), Some(hosts), []) = (service, hosts, &prompter.missing[..]) else {
        let questions = prompter.missing.iter().map(|(question, _)| question.clone());
        let flags = listed(prompter.missing.iter().map(|(_, flag)| flag));
        let failure =
            Failure::new(Code::Usage, "some settings could not be detected in this folder");
        let hint = format!("pass {flags}, or run it on a terminal to be asked");
        return Err(Failure { details: questions.collect(), ..failure.hint(hint) });
    };
    let health_path =
        flags.health_path.or(findings.health_path.clone().filter(|_| image.is_none()));
    Ok(Answers {
        path: path.to_owned(),
        is_group: GROUP_FILES.iter().any(|name| path.ends_with(name)),
        service,
        image,
        hosts,
        port,
        domains: flags.domain,
        has_tls: flags.tls,
        health_path,
        replicas: flags.replicas,
    })
}

fn parse_port(text: &str) -> Result<Option<u16>, &'static str> {
    match text.parse() {
        _ if text == "none" => Ok(None),
        Ok(port @ 1..) => Ok(Some(port)),
        _ => Err("write a number from 1 to 65535, or `none` for a worker"),
    }
}

struct Prompter {
    is_interactive: bool,
    /// The questions that could not be asked for lack of a terminal, each with its flag.
    missing: Vec<(String, &'static str)>,
}

impl Prompter {
    /// Asks until the answer is valid.
    fn ask<T, E: Display>(
        &mut self,
        question: &str,
        flag: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        if !self.is_interactive {
            self.missing.push((question.to_owned(), flag));
            return Ok(None);
        }
        loop {
            write!(io::stderr(), "{question} ")?;
            let mut answer = String::new();
            if io::stdin().read_line(&mut answer)? == 0 {
                writeln!(io::stderr())?;
                let message = "no answer was given, so nothing was written";
                return Err(Failure::new(Code::Usage, message));
            }
            match parse(answer.trim()) {
                Ok(value) => return Ok(Some(value)),
                Err(_) if answer.trim().is_empty() => {}
                Err(error) => writeln!(io::stderr(), "  {error}")?,
            }
        }
    }
}
