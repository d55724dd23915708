//! Runs the agent as a child process, and replaces it when it hangs.
//!
//! The agent's standard input is a socket on which it echoes each byte. It does so on its one thread,
//! which any deadlock blocks. An agent that ends takes the watchdog with it, since only a new container
//! sees the new socket of an engine that has restarted.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use cutover_protocol::Failure;
use cutover_runtime::Bundle;
use cutover_runtime::docker::Docker;
use cutover_spec::RuntimeKind;
use cutover_state::StateDir;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

const PING_INTERVAL: Duration = Duration::from_secs(4);
/// Intervals are counted, and not time, so a machine that was suspended has missed only one.
const MAX_MISSES: u32 = 5;
const MOST_MISSES: u32 = MAX_MISSES * 16;
/// An agent that hangs sooner than this after its start may only be slow, so the next has twice as long.
const STABLE_UPTIME: Duration = Duration::from_secs(600);
const LONGEST_LINGER: Duration = Duration::from_secs(20);

/// Returns the exit code of an agent that has ended by itself.
pub async fn run(home: StateDir, kind: RuntimeKind) -> Result<i32, Failure> {
    let bundle = Bundle::of_this_process()?;
    #[cfg(target_os = "linux")]
    let _timer = resume_when_stopped().inspect_err(|error| tracing::warn!("no timer: {error}"));
    let (mut max_misses, mut replaces_hung) = (MAX_MISSES, false);
    let status = loop {
        let (near, far) = UnixStream::pair()?;
        let mut agent = Command::new(bundle.launcher())
            .arg("agent")
            .arg(home.path())
            .arg("--watched")
            .args((kind == RuntimeKind::Process).then_some("--processes"))
            .args(replaces_hung.then_some("--replaces-hung"))
            .stdin(OwnedFd::from(far.into_std()?))
            .spawn()?;
        let (pid, began) = (agent.id(), Instant::now());
        tokio::select! {
            status = agent.wait() => break status?,
            () = until_silent(near, max_misses, || is_stopped(pid)) => {}
        }
        tracing::warn!("the agent does not answer, and is replaced");
        let may_be_slow = began.elapsed() < STABLE_UPTIME && !is_stopped(pid);
        max_misses = if may_be_slow { MOST_MISSES.min(max_misses * 2) } else { MAX_MISSES };
        replaces_hung = true;
        // This waits for its end, before which no other could get its lock.
        agent.kill().await?;
    };
    if kind == RuntimeKind::Docker && !status.success() {
        linger(&home, &bundle).await;
    }
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

/// An agent that is stopped is not merely slow, so it never gets more than the least time.
async fn until_silent(
    mut agent: impl AsyncRead + AsyncWrite + Unpin,
    max_misses: u32,
    is_stopped: impl Fn() -> bool,
) {
    loop {
        agent.write_u8(0).await.ok();
        let mut misses = 0;
        while timeout(PING_INTERVAL, agent.read_u8()).await.is_err() {
            misses += 1;
            if misses >= max_misses || (misses >= MAX_MISSES && is_stopped()) {
                return;
            }
        }
        sleep(PING_INTERVAL).await;
    }
}

fn is_stopped(child: Option<u32>) -> bool {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let pid = child.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    pid.is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_))))
}

/// Has the kernel send this process SIGCONT at intervals, so that no SIGSTOP holds it, even one that
/// has stopped the agent too.
#[cfg(target_os = "linux")]
fn resume_when_stopped() -> io::Result<nix::sys::timer::Timer> {
    use nix::sys::signal::{SigEvent, SigevNotify, Signal};
    use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
    use tokio::signal::unix::{SignalKind, signal};

    // The timer of a signal that has no handler does not repeat. A handler outlasts its listener.
    let _listener = signal(SignalKind::from_raw(Signal::SIGCONT as i32))?;
    let event = SigEvent::new(SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 });
    let mut timer = Timer::new(nix::time::ClockId::CLOCK_MONOTONIC, event)?;
    timer.set(Expiration::Interval(PING_INTERVAL.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// Keeps the container of an agent that has ended alive while Docker is down. Docker hears late of an
/// exit that it has missed, takes that for the end of the container's next run, and loses track of it.
/// A Docker that returns ends the container itself, unless it has `live-restore`.
async fn linger(home: &StateDir, bundle: &Bundle) {
    let engine_returns = async {
        while Docker::is_down(home, bundle).await {
            sleep(Duration::from_millis(200)).await;
        }
    };
    timeout(LONGEST_LINGER, engine_returns).await.ok();
}

/// The agent's side. It returns when the watchdog has gone.
pub(crate) async fn answer() -> io::Result<()> {
    // An agent that is stopped would not notice, and would keep the lock from the next one.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let input = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    input.set_nonblocking(true)?;
    let (mut pings, mut answers) = UnixStream::from_std(input)?.into_split();
    tokio::io::copy(&mut pings, &mut answers).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether an agent that takes so many seconds for each answer is replaced within an hour.
    async fn is_replaced(delay: u64, max_misses: u32, is_stopped: bool) -> bool {
        let (near, mut far) = tokio::io::duplex(8);
        tokio::spawn(async move {
            while let Ok(ping) = far.read_u8().await {
                sleep(Duration::from_secs(delay)).await;
                far.write_u8(ping).await.ok();
            }
        });
        let silence = until_silent(near, max_misses, || is_stopped);
        timeout(Duration::from_secs(3600), silence).await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_agent_stays_and_a_silent_or_stopped_one_goes() {
        assert!(!is_replaced(19, MAX_MISSES, false).await);
        assert!(is_replaced(21, MAX_MISSES, false).await);
        assert!(!is_replaced(21, MOST_MISSES, false).await);
        assert!(is_replaced(21, MOST_MISSES, true).await);
    }
}
