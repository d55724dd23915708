//! Works out which services of a file a name on the command line means.

use std::borrow::Borrow;
use std::path::Path;

use cutover_protocol::{Code, Failure};
use cutover_spec::{Engine, File, Selector, Service};

use crate::arguments::{Options, Selection};
use crate::load::SERVICE_FILE;
use crate::output::listed;

/// A command's selector, and what it means to give none.
pub enum Subject {
    /// For a command that only reads: the whole file, or every service where there is no file.
    ToRead(Selection),
    /// For a command that changes one service. It never guesses which.
    ToChange(Selection),
    /// For a command that changes the whole file's app, or one service.
    AppToChange(Selection),
}

impl Subject {
    /// For a command that works on hosts.
    pub const ALL: Self = Self::ToRead(Selection { selector: None });

    pub fn selector(self, file: Option<&File>, options: &Options) -> Result<Selector, Failure> {
        let (Self::ToRead(selection) | Self::ToChange(selection) | Self::AppToChange(selection)) =
            &self;
        let (selector, only_reads) = (selection.selector.clone(), matches!(self, Self::ToRead(_)));
        if let (Some(selector), Some(file)) = (&selector, file) {
            refuse_sidecar(selector, file)?;
        }
        match (selector, file) {
            (Some(selector), Some(file)) if only_reads => Ok(resolve(selector, file)),
            (Some(selector), Some(file)) => Ok(resolve_within(selector, file)),
            (Some(selector), None) => Ok(selector),
            (None, None) if only_reads => Ok(Selector::new("*")),
            (None, None) => Err(Failure::new(Code::Usage, "this command needs one service")
                .hint("pass its name, such as `hello`, or its file with `-f`")),
            (None, Some(File::Group(loaded))) if !matches!(self, Self::ToChange(_)) => {
                Ok(Selector::of_group(&loaded.group.name))
            }
            (None, Some(file)) => Ok(Selector::from(&implied(file, options, |_| true)?.name)),
        }
    }
}

/// Refuses the bare name of a sidecar that is no member's, and says how to reach it.
fn refuse_sidecar<S: Borrow<Service>>(selector: &Selector, file: &File<S>) -> Result<(), Failure> {
    let (all, resolved) = (services(file), resolve_within(selector.clone(), file));
    if all.iter().any(|service| resolved.matches(&service.name)) {
        return Ok(());
    }
    let name = selector.to_string().to_lowercase().replace('_', "-");
    let has_it = |service: &&Service| service.template.sidecars.iter().any(|own| own.name == name);
    let Some(owner) = all.into_iter().find(has_it) else { return Ok(()) };
    let mut member = &owner.name.service;
    if let File::Group(loaded) = file {
        for listed in &loaded.group.members {
            if Borrow::<Service>::borrow(&listed.service).name == owner.name {
                member = &listed.name;
            }
        }
    }
    let shell = if owner.kubernetes.is_some() {
        format!("`kubectl exec -it POD -c {name} -- sh`")
    } else {
        let engine = owner.engine.unwrap_or(Engine::Docker).program();
        let filters = format!("-f label=cutover.owner={} -f 'name=--{name}$'", owner.name);
        format!("`{engine} exec -it $({engine} ps -q {filters} | head -n 1) sh` on the host")
    };
    Err(Failure::new(Code::Usage, format!("{selector} is a sidecar of {member}")).hint(format!(
        "commands take the name {member}, and `cutover logs {member}` shows the sidecar's output too; \
         for a shell in it, run {shell}"
    )))
}

/// A member's name means that member. With `-e`, any other selector is confined to that environment.
fn resolve<S: Borrow<Service>>(selector: Selector, file: &File<S>) -> Selector {
    if let File::Group(loaded) = file {
        let (text, members) = (selector.to_string(), &loaded.group.members);
        let named = members.iter().find(|member| member.name.as_str() == text);
        let is_service = |service: &Service| service.name.service.as_str() == text;
        // One member's name may be another's `service`, which then wins.
        if let Some(named) = named.map(|member| member.service.borrow())
            && (is_service(named) || !services(file).into_iter().any(is_service))
        {
            return Selector::from(&named.name);
        }
    }
    match services(file).first().map(|first| (&first.name.group, &first.template.environment)) {
        Some((group, Some(environment))) => selector.confined(group, environment),
        _ => selector,
    }
}

/// The same, and any other bare name is of the file's group too.
fn resolve_within<S: Borrow<Service>>(selector: Selector, file: &File<S>) -> Selector {
    let selector = resolve(selector, file);
    match services(file).first() {
        Some(first) => selector.within(&first.name.group),
        None => selector,
    }
}

fn services<S: Borrow<Service>>(file: &File<S>) -> Vec<&Service> {
    file.services().into_iter().map(Borrow::borrow).collect()
}

/// The one service of the file that the selector means.
pub fn named<'a, S: Borrow<Service>>(
    file: &'a File<S>,
    selector: &Selector,
) -> Result<&'a S, Failure> {
    refuse_sidecar(selector, file)?;
    let resolved = resolve_within(selector.clone(), file);
    let mut found = file.services();
    found.retain(|service| resolved.matches(&Borrow::<Service>::borrow(*service).name));
    match found[..] {
        [only] => Ok(only),
        [] => Err(choose(file, format!("the file has no member `{selector}`"))),
        _ => Err(choose(file, format!("`{selector}` matches several members"))),
    }
}

/// The service that is meant where none is named: the file's only one that `suits` the command, or else
/// that of ./deploy.yml.
pub fn implied<'a>(
    file: &'a File,
    options: &Options,
    suits: impl Fn(&Service) -> bool,
) -> Result<&'a Service, Failure> {
    let mut found = file.services();
    if found.len() > 1 {
        found.retain(|service| suits(service));
    }
    if found.len() > 1 {
        found.retain(|service| options.files.is_empty() && service.path == Path::new(SERVICE_FILE));
    }
    match found[..] {
        [only] => Ok(only),
        _ => Err(choose(file, "this command needs one service".to_owned())),
    }
}

fn choose<S: Borrow<Service>>(file: &File<S>, message: String) -> Failure {
    let names = match file {
        File::Group(loaded) => listed(loaded.group.members.iter().map(|member| &member.name)),
        File::Service(loaded) => {
            Borrow::<Service>::borrow(&loaded.service).name.service.to_string()
        }
    };
    Failure::new(Code::Usage, message).hint(format!("name one of: {names}"))
}
