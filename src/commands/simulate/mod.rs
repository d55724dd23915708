//! Runs `simulate`.

mod chart;
mod reconciliation;
mod rollout;
mod svg;
mod terminal;

use cutover_protocol::{Code, Failure};

use crate::arguments::simulate::Simulate;
use crate::output::{CommandResult, Output};

pub fn run(flags: Simulate, output: &Output) -> CommandResult {
    let (done, charts) = match &flags.compare {
        Some(settings) => rollout::compare(&flags, settings)?,
        None if flags.events.is_empty() && flags.rounds.is_none() => rollout::one(&flags)?,
        None => reconciliation::run(&flags)?,
    };
    if let Some(path) = &flags.svg {
        std::fs::write(path, svg::draw(&charts)).map_err(|error| {
            Failure::new(Code::Usage, format!("cannot write {}: {error}", path.display()))
        })?;
        output.note(format!("wrote {}", path.display()));
    }
    Ok(done)
}
