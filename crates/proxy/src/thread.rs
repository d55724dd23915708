//! Starts a thread with a runtime of its own, whose tasks need not be `Send`.

use std::io;

use tokio::runtime::Builder;

/// Returns once the runtime has been built. The thread ends with `work`.
pub fn spawn(name: String, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
    let (started, outcome) = std::sync::mpsc::channel();
    std::thread::Builder::new().name(name).spawn(move || {
        match Builder::new_current_thread().enable_all().build_local(Default::default()) {
            Ok(runtime) => {
                let _ = started.send(Ok(()));
                runtime.block_on(work());
            }
            Err(error) => drop(started.send(Err(error))),
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}
