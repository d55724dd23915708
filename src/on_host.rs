//! The commands that cutover runs itself, on a host.

use std::fs::File;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Subcommand, ValueEnum};
use cutover_protocol::Failure;
use cutover_protocol::bridge::BridgeRequest;
use cutover_runtime::docker::Docker;
use cutover_runtime::{Bundle, host_paths, process};
use cutover_spec::{Group, RuntimeKind};
use cutover_state::{ProxyDir, StateDir};
use rustix::fs::Mode;
use rustix::process::umask;

#[derive(Subcommand)]
pub enum Part {
    /// Serve a small demo app on $PORT
    Demo,
    #[command(hide = true)]
    Bridge { errand: BridgeRequest },
    #[command(hide = true)]
    Agent {
        home: PathBuf,
        #[arg(long)]
        processes: bool,
    },
    #[command(hide = true)]
    Proxy { home: PathBuf },
    #[command(hide = true)]
    Gateway { home: PathBuf, group: Group, address: Ipv4Addr, prefix: u8 },
    #[command(hide = true)]
    Volumes { work: VolumeWork, root: PathBuf },
    #[command(hide = true)]
    InspectPaths { root: PathBuf, paths: Vec<PathBuf> },
    #[command(hide = true)]
    Chown {
        #[arg(long)]
        user: u32,
        #[arg(long)]
        group: Option<u32>,
        folders: Vec<PathBuf>,
    },
    #[command(hide = true)]
    Keep { folder: PathBuf },
    #[command(hide = true)]
    Wipe { home: PathBuf },
    #[command(hide = true)]
    Anchor,
    #[command(hide = true)]
    Courier,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum VolumeWork {
    Pack,
    Unpack,
    Settle,
}

pub fn run(part: Part) -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    // Podman 4 starts a container without a mask.
    let mask = umask(Mode::WGRP | Mode::WOTH);
    if !mask.is_empty() {
        umask(mask);
    }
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
            writeln!(std::io::stderr(), "{failure}").ok();
            ExitCode::FAILURE
        }
    }
}

fn start(part: Part) -> Result<(), Failure> {
    match part {
        Part::Demo => on_one_thread(crate::demo::serve()),
        Part::Bridge { errand } => on_one_thread(cutover_agent::bridge::run(errand)),
        Part::Agent { home, processes: true } => {
            on_one_thread(cutover_agent::run(StateDir::new(home), RuntimeKind::Process))
        }
        Part::Agent { home, processes: false } => {
            crate::open_files::allow_many();
            let outcome =
                on_one_thread(cutover_agent::run(StateDir::new(&home), RuntimeKind::Docker));
            // Only now have all its tasks ended, and with them its connections and leases.
            if outcome.is_err() {
                on_one_thread(cutover_agent::linger(StateDir::new(home)))?;
            }
            outcome
        }
        Part::Proxy { home } => {
            process::detach();
            cutover_proxy::run(ProxyDir::new(home), &Bundle::of_this_process()?.build)
        }
        Part::Gateway { home, group, address, prefix } => {
            on_one_thread(cutover_proxy::gateway::run(ProxyDir::new(home), group, address, prefix))
        }
        Part::Volumes { work, root } => match work {
            VolumeWork::Pack => cutover_archive::pack(
                &root,
                File::from(std::io::stdout().as_fd().try_clone_to_owned()?),
            ),
            VolumeWork::Unpack => {
                cutover_archive::unpack(&root, std::io::stdin().lock()).map(|skipped| {
                    for name in skipped {
                        eprintln!(
                            "the archive is of format 1 and lacks {name}, which stays as it is"
                        );
                    }
                })
            }
            VolumeWork::Settle => cutover_archive::settle(&root),
        }
        .map_err(Failure::from),
        Part::InspectPaths { root, paths } => Ok(host_paths::inspect(&root, &paths)?),
        Part::Chown { user, group, folders } => Ok(host_paths::chown(user, group, &folders)?),
        Part::Keep { folder } => {
            on_one_thread(process::keeper::keep(folder, &Bundle::of_this_process()?))
        }
        Part::Courier => crate::notify::deliver(),
        Part::Anchor => loop {
            std::thread::park();
        },
        Part::Wipe { home } => on_one_thread(async {
            Docker::connect(StateDir::new(home), Bundle::of_this_process()?).await?.wipe().await
        }),
    }
}

fn on_one_thread(work: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}
