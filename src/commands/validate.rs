//! `validate`

use cutover_spec::{Loaded, Problem, Purpose};
use serde_json::json;

use crate::arguments::{Options, Validate};
use crate::output::{Done, Failed, Output, listed, word};

pub fn warn(warnings: &[Problem], output: &Output) {
    warnings.iter().for_each(|warning| output.note(format!("warning: {warning}")));
}

pub fn run(arguments: Validate, options: &Options, output: &Output) -> Result<Done, Failed> {
    let Loaded { service, warnings } = options.load(Purpose::Release, arguments.image)?;
    warn(&warnings, output);
    let template = &service.template;
    let runs = template.image.as_ref().map_or_else(|| word(template.runtime), ToString::to_string);
    let line = format!(
        "{} is valid: {} ({runs}), {} replica(s) on {}",
        options.path().display(),
        service.name,
        service.replicas,
        listed(&service.hosts)
    );
    let data = json!({
        "service": service.name,
        "runtime": template.runtime,
        "image": template.image,
        "replicas": service.replicas,
        "hosts": service.hosts,
        "warnings": warnings,
    });
    Ok(Done::new(data, [line]))
}
