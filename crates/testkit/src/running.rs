//! Runs a child process, and collects its output as it comes.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::Outcome;
use crate::wait::{PATIENCE, until};

#[derive(Default)]
struct Printed {
    /// Standard output, then standard error.
    streams: [Vec<u8>; 2],
    closed: usize,
}

impl Printed {
    fn text(&self, stream: usize) -> String {
        String::from_utf8_lossy(&self.streams[stream]).into_owned()
    }

    fn all(&self) -> String {
        self.text(1) + &self.text(0)
    }
}

/// It is killed on drop.
pub struct Running {
    command: String,
    child: Child,
    printed: Arc<(Mutex<Printed>, Condvar)>,
    patience: Duration,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let child = Self::spawn(command);
        Self::watch(command, child)
    }

    pub(crate) fn spawn(command: &mut Command) -> Child {
        heed_interrupts();
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"))
    }

    pub(crate) fn watch(command: &Command, mut child: Child) -> Self {
        let printed = Arc::<(Mutex<Printed>, Condvar)>::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        for (stream, mut pipe) in pipes.into_iter().enumerate() {
            let printed = printed.clone();
            thread::spawn(move || {
                let mut buffer = [0; 8192];
                while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                    printed.0.lock().unwrap().streams[stream].extend(&buffer[..count]);
                    printed.1.notify_all();
                }
                printed.0.lock().unwrap().closed += 1;
                printed.1.notify_all();
            });
        }
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let command = shell_words::join(words.map(|word| word.to_string_lossy()));
        Self { command, child, printed, patience: PATIENCE }
    }

    /// For a command that is slow by nature.
    pub fn within(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The process is not reaped before [`Self::finish`], so its ID cannot be another's.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Standard error, then standard output.
    pub fn printed(&self) -> String {
        self.printed.0.lock().unwrap().all()
    }

    /// Returns as soon as `text` is on either stream.
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_until(|printed| printed.closed == 2 || printed.all().contains(text));
        let printed = self.printed();
        assert!(printed.contains(text), "`{}` never said `{text}`:\n{printed}", self.command);
    }

    /// Waits for its exit and for the end of its output, which a process left behind would hold open.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let closed = self.wait_until(|printed| printed.closed == 2);
        assert!(closed, "`{}` or its output did not end:\n{}", self.command, self.printed());
        self.outcome()
    }

    /// Sends a signal, and waits for its exit alone.
    #[track_caller]
    pub fn end_with(mut self, signal: Signal) -> Outcome {
        self.signal(signal);
        until("a signal ends the command", || self.child.try_wait().unwrap().is_some());
        self.outcome()
    }

    fn wait_until(&self, done: impl Fn(&Printed) -> bool) -> bool {
        let (printed, changed) = &*self.printed;
        let waited =
            changed.wait_timeout_while(printed.lock().unwrap(), self.patience, |p| !done(p));
        !waited.unwrap().1.timed_out()
    }

    fn outcome(&mut self) -> Outcome {
        let code = self.child.wait().unwrap().code();
        let printed = self.printed.0.lock().unwrap();
        let (stdout, stderr) = (printed.text(0), printed.text(1));
        Outcome { command: self.command.clone(), code, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Tests that are started in a script's background ignore SIGINT, and so would all that they start.
pub(crate) fn heed_interrupts() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let always = Arc::new(true.into());
        signal_hook::flag::register_conditional_default(signal_hook::consts::SIGINT, always)
            .unwrap();
    });
}
