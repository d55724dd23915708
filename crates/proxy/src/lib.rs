//! cutover's reverse proxy.
//!
//! - `control` runs on the calling thread. It answers the control socket, owns the listeners, and
//!   deals each new connection to a worker.
//! - `traffic` is the workers: a thread for each core, each with its own connections to the apps.
//! - `routing` is all that the two share: a table that is swapped whole, and a few atomics for each
//!   target and revision. A request takes no lock that another thread wants.
//! - `tls` ends TLS on a worker, with the certificates that came in the routes.
//! - `seeing` is the access logs, written by a thread of their own, and the metrics.
//! - [`gateway`] is a process of its own, one for each group. It answers the group's names, and
//!   passes their connections to the proxy.

mod control;
mod descriptors;
pub mod gateway;
mod link;
mod routing;
mod seeing;
mod sockets;
mod tcp;
mod tls;
mod traffic;

use cutover_protocol::Failure;
use cutover_state::ProxyDir;

/// Serves until a fatal error. Returns `Ok` at once if a proxy of this build already runs in `home`.
pub fn run(home: ProxyDir, build: &str) -> Result<(), Failure> {
    run_until(home, build, std::future::pending())
}

/// As [`run`], but drops every connection and returns when `stop` completes, as if it were killed.
pub fn run_until(
    home: ProxyDir,
    build: &str,
    stop: impl Future<Output = ()>,
) -> Result<(), Failure> {
    descriptors::raise_limit();
    cutover_state::private_dir(home.path())?;
    let Some(_running) = control::lock_build(&home, build)? else {
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        tokio::select! {
            failure = control::serve(home, build) => failure.map(|never| match never {}),
            () = stop => Ok(()),
        }
    })
}
