//! The command line.

mod arguments;
mod certificates;
mod commands;
mod demo;
mod files;
mod notify;
mod on_host;
mod open_files;
mod output;
mod scope;
mod watched;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::{Arguments, Command};
use crate::output::Output;

/// The proxy allocates several times for each request, which costs less here than with the C library.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return output::usage(&error),
    };
    match arguments.command {
        Command::OnHost(part) => on_host::run(part),
        Command::Operator(command) => {
            let output = Output::new(command.name(), &arguments.options);
            let outcome = commands::run(command, &arguments.options, &output);
            output.finish(outcome)
        }
    }
}
