//! Runs `init`, which asks for what it cannot detect and writes a deploy.yml.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use cutover_import::{Answers, Findings};
use cutover_protocol::{Code, Failure};
use cutover_spec::parse_hosts;
use serde_json::json;

use crate::arguments::{Init, Options};
use crate::output::{CommandResult, Output, Report, listed};

pub fn run(flags: Init, options: &Options, output: &Output) -> CommandResult {
    let path = options.file.as_deref().unwrap_or(Path::new("deploy.yml"));
    if path.symlink_metadata().is_ok() {
        let failure = Failure::new(Code::Usage, format!("{} exists already", path.display()));
        return Err(failure.hint("edit it, or name a new file with `-f`").into());
    }
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let findings = Findings::of(folder)?;
    let answers = interview(flags, &findings, path, options, output)?;
    let files = cutover_import::init(&findings, &answers)?;
    files.write()?;

    let Answers { service, image, hosts, port, domains, .. } = &answers;
    let runs = image.as_ref().map_or("built here".to_owned(), ToString::to_string);
    let serves = port.map_or("a worker".to_owned(), |port| format!("port {port}"));
    let mut lines = vec![format!(
        "wrote {}: {service} ({runs}), {serves}, on {}",
        path.display(),
        listed(hosts)
    )];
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

/// Asks for what neither a flag nor the folder tells.
fn interview(
    flags: Init,
    findings: &Findings,
    path: &Path,
    options: &Options,
    output: &Output,
) -> Result<Answers, Failure> {
    let is_attended = io::stdin().is_terminal() && io::stderr().is_terminal() && !output.is_json;
    let mut asker = Asker { is_attended, missing: Vec::new() };
    let image = match flags.image {
        None if findings.dockerfile.is_none() => asker.ask(
            "There is no Dockerfile here. Which image is to run?",
            "--image IMAGE",
            str::parse,
        )?,
        image => image,
    };
    let service = match flags.service.or(findings.service.clone()) {
        None => asker.ask("What is the service called?", "--service NAME", str::parse)?,
        service => service,
    };
    let hosts = match options.hosts.clone() {
        None => asker.ask(
            "Which servers is it to run on (USER@HOST, …)?",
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
            asker.ask(&question, "--port PORT (or --worker)", parse_port)?.flatten()
        }
        port => port,
    };
    let (Some(service), Some(hosts), []) = (service, hosts, &asker.missing[..]) else {
        let questions = asker.missing.iter().map(|(question, _)| question.clone());
        let flags = listed(asker.missing.iter().map(|(_, flag)| flag));
        let failure = Failure::new(Code::Usage, "the folder does not tell all that is needed");
        let hint = format!("pass {flags}, or run it on a terminal to be asked");
        return Err(Failure { details: questions.collect(), ..failure.hint(hint) });
    };
    let health_path =
        flags.health_path.or(findings.health_path.clone().filter(|_| image.is_none()));
    Ok(Answers {
        path: path.to_owned(),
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

struct Asker {
    is_attended: bool,
    /// Each question that nobody is there to answer, with its flag.
    missing: Vec<(String, &'static str)>,
}

impl Asker {
    /// Asks until the answer is valid.
    fn ask<T, E: Display>(
        &mut self,
        question: &str,
        flag: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        if !self.is_attended {
            self.missing.push((question.to_owned(), flag));
            return Ok(None);
        }
        loop {
            write!(io::stderr(), "{question} ")?;
            let mut answer = String::new();
            if io::stdin().read_line(&mut answer)? == 0 {
                writeln!(io::stderr())?;
                return Err(Failure::new(
                    Code::Usage,
                    "no answer was given, so nothing was written",
                ));
            }
            match parse(answer.trim()) {
                Ok(value) => return Ok(Some(value)),
                Err(_) if answer.trim().is_empty() => {}
                Err(error) => writeln!(io::stderr(), "  {error}")?,
            }
        }
    }
}
