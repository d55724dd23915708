//! The reverse proxy.
//!
//! - `control` runs on the calling thread. It serves the control socket, owns the listeners, and
//!   dispatches each new connection to a `worker` thread, of which there is one for each core.
//! - `http` serves the clients, and `upstream` talks to the apps. Both build on `message`, `tls`
//!   and `net`. `stream` passes on the connections that are not HTTP.
//! - `routing` is what the threads share: a table that is swapped whole, and a few atomics for each
//!   target and revision. A request that succeeds waits for no lock.
//! - `shadow` tests a new revision with copies of requests.
//! - `telemetry` writes the access logs and the metrics.
//! - [`gateway`] is a process of its own for each network of a group. It resolves the group's internal names,
//!   and passes their connections to the proxy.

mod control;
#[cfg_attr(not(target_os = "linux"), path = "gateway/unsupported.rs")]
pub mod gateway;
mod http;
mod lock_file;
mod message;
mod net;
mod routing;
mod shadow;
mod stream;
mod telemetry;
mod thread;
mod tls;
mod upstream;
mod worker;

use cutover_protocol::Failure;
use cutover_state::ProxyDir;

/// Serves until a fatal error. Returns `Ok` at once if a proxy of this build already runs in `dir`.
pub fn run(dir: ProxyDir, build: &str) -> Result<(), Failure> {
    run_until(dir, build, std::future::pending())
}

/// As [`run`], but drops every connection and returns when `stop` completes, as if it were killed.
pub fn run_until(
    dir: ProxyDir,
    build: &str,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    net::open_files::raise_limit();
    cutover_state::private_dir(dir.path())?;
    let Some(_running) = lock_file::try_lock(&dir.lock(build))? else {
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        tokio::select! {
            failure = control::start::serve(dir, build) => failure.map(|never| match never {}),
            () = stop => Ok(()),
        }
    })
}
