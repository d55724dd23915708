//! Runs the commands that cutover starts itself: the agent, the proxy and their subprocesses.

use std::fs::File;
use std::io::Write;

use std::os::fd::AsFd;

use std::process::ExitCode;

use cutover_protocol::Failure;

use cutover_runtime::docker::Docker;
use cutover_runtime::{Bundle, host_paths, process};
use cutover_spec::RuntimeKind;
use cutover_state::{ProxyDir, StateDir};
use rustix::fs::Mode;
use rustix::process::umask;

use crate::arguments::{InternalCommand, VolumeAction};

pub fn run(command: InternalCommand) -> ExitCode {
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
    if matches!(command, InternalCommand::Agent { .. }) {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1);
        }));
    }
    match start(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            writeln!(std::io::stderr(), "{failure}").ok();
            ExitCode::FAILURE
        }
    }
}

fn start(command: InternalCommand) -> Result<(), Failure> {
    match command {
        InternalCommand::Demo => on_one_thread(super::demo::serve()),
        InternalCommand::Bridge { request } => on_one_thread(cutover_agent::bridge::run(request)),
        InternalCommand::Agent { home, processes: true } => {
            on_one_thread(cutover_agent::run(StateDir::new(home), RuntimeKind::Process))
        }
        InternalCommand::Agent { home, processes: false } => {
            crate::open_files::raise_limit();
            let outcome =
                on_one_thread(cutover_agent::run(StateDir::new(&home), RuntimeKind::Docker));
            // Only now have all its tasks ended, and with them its connections and leases.
            if outcome.is_err() {
                on_one_thread(cutover_agent::linger(StateDir::new(home)))?;
            }
            outcome
        }
        InternalCommand::Proxy { home } => {
            process::detach();
            cutover_proxy::run(ProxyDir::new(home), &Bundle::of_this_process()?.build)
        }
        InternalCommand::Gateway { home, group, address, prefix } => {
            on_one_thread(cutover_proxy::gateway::run(ProxyDir::new(home), group, address, prefix))
        }
        InternalCommand::Volumes { action, root } => match action {
            VolumeAction::Pack => cutover_archive::pack(
                &root,
                File::from(std::io::stdout().as_fd().try_clone_to_owned()?),
            ),
            VolumeAction::Unpack => {
                cutover_archive::unpack(&root, std::io::stdin().lock()).map(|skipped| {
                    for name in skipped {
                        eprintln!(
                            "the archive is of format 1 and lacks {name}, which stays as it is"
                        );
                    }
                })
            }
            VolumeAction::Settle => cutover_archive::settle(&root),
        }
        .map_err(Failure::from),
        InternalCommand::InspectPaths { root, paths } => Ok(host_paths::inspect(&root, &paths)?),
        InternalCommand::Chown { user, group, folders } => {
            Ok(host_paths::chown(user, group, &folders)?)
        }
        InternalCommand::Supervise { folder } => {
            on_one_thread(process::supervise(folder, &Bundle::of_this_process()?))
        }
        InternalCommand::SendWebhooks => crate::notify::deliver(),
        InternalCommand::Pause => loop {
            std::thread::park();
        },
        InternalCommand::Wipe { home } => on_one_thread(async {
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
