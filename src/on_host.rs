//! The commands that cutover runs itself, on a host.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use cutover_home::{Home, ProxyHome};
use cutover_runtime::docker::Docker;
use cutover_runtime::{Bundle, process};
use cutover_spec::RuntimeKind;
use cutover_wire::Failure;
use cutover_wire::bridge::Errand;

#[derive(Subcommand)]
pub enum Part {
    /// Serve a small demo app on $PORT
    Demo,
    #[command(hide = true)]
    Bridge { errand: Errand },
    #[command(hide = true)]
    Agent {
        home: PathBuf,
        #[arg(long)]
        processes: bool,
    },
    #[command(hide = true)]
    Proxy { home: PathBuf },
    #[command(hide = true)]
    Keep { folder: PathBuf },
    #[command(hide = true)]
    Wipe { home: PathBuf },
}

pub fn run(part: Part) -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    // A task that has panicked leaves its work undone for ever; a process that has ended is started again.
    if matches!(part, Part::Agent { .. }) {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1);
        }));
    }
    match start(part) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            tracing::error!("{failure}");
            ExitCode::FAILURE
        }
    }
}

fn start(part: Part) -> Result<(), Failure> {
    match part {
        Part::Demo => on_one_thread(crate::demo::serve()),
        Part::Bridge { errand } => on_one_thread(cutover_agent::bridge::run(errand)),
        Part::Agent { home, processes } => {
            let kind = if processes { RuntimeKind::Process } else { RuntimeKind::Docker };
            on_one_thread(cutover_agent::run(Home::new(home), kind))
        }
        Part::Proxy { home } => {
            process::detach();
            cutover_proxy::run(ProxyHome::new(home), &Bundle::of_this_process()?.build)
        }
        Part::Keep { folder } => {
            on_one_thread(process::keeper::keep(folder, &Bundle::of_this_process()?))
        }
        Part::Wipe { home } => {
            on_one_thread(async { Docker::connect(Home::new(home)).await?.wipe().await })
        }
    }
}

fn on_one_thread(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}
