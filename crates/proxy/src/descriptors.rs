//! The limit on open files. A few are kept back for the agent, which ends a proxy that does not
//! answer it, and cannot swap a route without one.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const RESERVE: u64 = 64;

/// As far as it goes, less the reserve.
pub fn raise_limit() {
    set_limit(RESERVE);
}

/// Lets `open` draw on the reserve. The limit bounds a descriptor's number, so one of those is out
/// of reach again once it is closed.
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
