//! `simulate`

mod chart;
mod flags;
mod reconciliation;
mod rollout;
mod svg;
mod terminal;

use cutover_protocol::{Code, Failure};

pub use self::flags::Simulate;
use crate::output::{Done, Failed, Output};

pub fn run(arguments: Simulate, output: &Output) -> Result<Done, Failed> {
    let (done, charts) = match &arguments.compare {
        Some(settings) => rollout::compare(&arguments, settings)?,
        None if arguments.events.is_empty() && arguments.rounds.is_none() => {
            rollout::one(&arguments)?
        }
        None => reconciliation::run(&arguments)?,
    };
    if let Some(path) = &arguments.svg {
        std::fs::write(path, svg::draw(&charts)).map_err(|error| {
            Failure::new(Code::Usage, format!("cannot write {}: {error}", path.display()))
        })?;
        output.note(format!("wrote {}", path.display()));
    }
    Ok(done)
}
