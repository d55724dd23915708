//! Parses the command line, runs the command and prints its result.

mod arguments;
mod certificates;
mod commands;
mod load;
mod monitor;
mod notify;
mod open_files;
mod output;
mod scope;

use std::process::ExitCode;

use crate::arguments::{Arguments, Command};
use crate::output::Output;

/// The proxy allocates several times for each request, and mimalloc is faster than the C library.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let (Arguments { options, command }, name) = match Arguments::parse_with_name() {
        Ok(parsed) => parsed,
        Err(error) => return output::usage(&error),
    };
    match command {
        Command::Internal(command) => commands::internal::run(command),
        Command::User(command) => {
            let output = Output::new(name, &options);
            let result = commands::run(command, &options, &output);
            output.finish(result)
        }
    }
}
