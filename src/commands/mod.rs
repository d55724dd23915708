//! Each command: its arguments in, one call to the hosts or the cluster, and its outcome out.

mod backup;
mod change;
mod cluster;
mod console;
mod fitness;
mod group;
mod history;
mod hosts;
mod import;
mod init;
mod maintenance;
mod manual;
mod plan;
mod removal;
mod render;
mod schema;
mod simulate;
mod stats;
mod status;
mod tail;
mod ui;
mod validate;
mod watch;

use cutover_protocol::{Code, Failure};

pub use self::import::Import;
pub use self::init::Init;
pub use self::manual::Completions;
pub use self::schema::Schema;
pub use self::simulate::Simulate;
use crate::arguments::{Deploy, HostCommand, OperatorCommand, Options};
use crate::output::{Done, Failed, Output};

pub fn run(command: OperatorCommand, options: &Options, output: &Output) -> Result<Done, Failed> {
    // The connections are tended on a thread of their own, so that leases are renewed while this one
    // waits for a reader of its output.
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).enable_all().build().map_err(Failure::from)?;
    crate::open_files::allow_many();
    let outcome = runtime.block_on(async {
        match command {
            OperatorCommand::Validate(arguments) => validate::run(arguments, options, output).await,
            OperatorCommand::Doctor => fitness::doctor(options, output).await,
            OperatorCommand::Bootstrap(arguments) => {
                fitness::bootstrap(arguments, options, output).await
            }
            OperatorCommand::Plan(release)
            | OperatorCommand::Deploy(Deploy { release, dry_run: true, .. }) => {
                plan::run(release, options, output).await
            }
            OperatorCommand::Promote(arguments) => {
                change::promote(arguments, options, output).await
            }
            OperatorCommand::Abort(arguments) => change::abort(arguments, options, output).await,
            OperatorCommand::Deploy(arguments) => change::deploy(arguments, options, output).await,
            OperatorCommand::Scale(arguments) => change::scale(arguments, options, output).await,
            OperatorCommand::Rollback(arguments) => {
                change::rollback(arguments, options, output).await
            }
            OperatorCommand::Ui(arguments) => ui::run(arguments, options, output).await,
            OperatorCommand::Status(arguments) if arguments.watch => {
                watch::run(arguments.selection, options, output).await
            }
            OperatorCommand::Status(arguments) => status::run(arguments, options, output).await,
            OperatorCommand::History(selection) => history::run(selection, options, output).await,
            OperatorCommand::Logs(arguments) => tail::logs(arguments, options, output).await,
            OperatorCommand::Stop(arguments) => change::stop(arguments, options, output).await,
            OperatorCommand::Start(arguments) => change::start(arguments, options, output).await,
            OperatorCommand::Restart(arguments) => {
                change::restart(arguments, options, output).await
            }
            OperatorCommand::Events(arguments) => tail::events(arguments, options, output).await,
            OperatorCommand::Stats(selection) => stats::run(selection, options, output).await,
            OperatorCommand::Exec(arguments) => console::exec(arguments, options, output).await,
            OperatorCommand::Run(arguments) => console::run(arguments, options, output).await,
            OperatorCommand::Backup(arguments) => backup::backup(arguments, options, output).await,
            OperatorCommand::Restore(arguments) => {
                backup::restore(arguments, options, output).await
            }
            OperatorCommand::Init(_) | OperatorCommand::Import(_)
                if options.environment.is_some() || !options.limit.is_empty() =>
            {
                let failure = Failure::new(Code::Usage, "`-e` and `--limit` need files that exist");
                let hint = "remove the flag; a Kamal destination's file is named after deploy.yml";
                Err(failure.hint(hint).into())
            }
            OperatorCommand::Init(arguments) => init::run(arguments, options, output),
            OperatorCommand::Import(arguments) => import::run(arguments, options),
            OperatorCommand::Completions(arguments) => Ok(manual::completions(arguments)),
            OperatorCommand::Render(arguments) => render::run(arguments, options, output).await,
            OperatorCommand::Man => manual::page(),
            OperatorCommand::Simulate(arguments) => simulate::run(arguments, output),
            OperatorCommand::Schema(arguments) => Ok(schema::run(arguments)),
            OperatorCommand::Group(command) => group::run(command, options, output).await,
            OperatorCommand::Maintenance(command) => {
                maintenance::run(command, options, output).await
            }
            OperatorCommand::Prune(arguments) => removal::prune(arguments, options, output).await,
            OperatorCommand::Delete(arguments) => removal::delete(arguments, options, output).await,
            OperatorCommand::Cluster(command) => cluster::run(command, options, output).await,
            OperatorCommand::Host(HostCommand::List) => hosts::list(options, output).await,
            OperatorCommand::Host(HostCommand::Drain(host)) => {
                hosts::drain(host, true, options, output).await
            }
            OperatorCommand::Host(HostCommand::Resume(host)) => {
                hosts::drain(host, false, options, output).await
            }
            OperatorCommand::Host(HostCommand::Reset(consent)) => {
                removal::reset(consent, options, output).await
            }
        }
    });
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}
