//! Sets the limit on open files. A few are reserved for the control socket, because the agent
//! restarts a proxy that does not answer it.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const RESERVE: u64 = 64;

/// Raises the soft limit to the hard limit, less the reserve.
pub fn raise_limit() {
    set_limit(RESERVE);
}

/// Lets `open` use the reserve. The limit bounds a descriptor's number, so a reserved descriptor
/// returns to the reserve when it is closed.
pub fn with_reserve<T>(open: impl FnOnce() -> T) -> T {
    set_limit(0);
    let opened = open();
    set_limit(RESERVE);
    opened
}

fn set_limit(kept_back: u64) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum.map(|maximum| maximum - kept_back.min(maximum / 2));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("failed to set the limit on open files: {error}");
    }
}
