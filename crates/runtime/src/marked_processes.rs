//! Ends the processes of one command, which are known by a variable that they have inherited.
//!
//! An orphan goes to the container's first process. Most apps never reap it, and PostgreSQL takes one that
//! was killed for a crash of its own. So children end before their parents, which reap them. All first
//! get INT, as from Ctrl-C, upon which a shell does not go on to its next command.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fmt, fs, io};

use rustix::process::{Pid, Signal, kill_process};

const VARIABLE: &str = "CUTOVER_EXEC_ID";
const PAUSE: Duration = Duration::from_millis(50);
/// The rounds of each phase: after INT, with KILL for those that have no children, and with KILL for all.
const ROUNDS: u32 = 20;

/// Tells one command from all others.
#[derive(Debug, Clone, Copy)]
pub struct Mark(u64);

impl Mark {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(..))
    }

    /// As `NAME=VALUE`.
    pub(crate) fn variable(self) -> String {
        format!("{VARIABLE}={self}")
    }
}

impl From<u64> for Mark {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

struct Process {
    pid: i32,
    parent: i32,
    /// In clock ticks since boot. It tells a process from a later one with the same number.
    started: u64,
    is_marked: bool,
}

impl Process {
    /// None for one that has ended.
    fn read(pid: i32, variables: &[String]) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| *state != "Z")?;
        let (parent, started) = (fields.next()?.parse().ok()?, fields.nth(17)?.parse().ok()?);
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let is_mark = |entry: &[u8]| variables.iter().any(|own| own.as_bytes() == entry);
        let is_marked = environment.split(|byte| *byte == 0).any(is_mark);
        Some(Self { pid, parent, started, is_marked })
    }
}

/// The processes that are marked or `known`, and their descendants, each after its parent.
fn find(variables: &[String], known: &BTreeSet<(i32, u64)>) -> io::Result<Vec<Process>> {
    let pids = fs::read_dir("/proc")?.flatten();
    let pids = pids.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let mut all: Vec<_> = pids.filter_map(|pid| Process::read(pid, variables)).collect();
    all.sort_by_key(|process| (process.started, process.pid));
    let mut found: Vec<Process> = Vec::new();
    for process in all {
        if process.is_marked
            || known.contains(&(process.pid, process.started))
            || found.iter().any(|own| own.pid == process.parent)
        {
            found.push(process);
        }
    }
    Ok(found)
}

/// Returns once no process with one of the marks is left.
pub fn kill(marks: impl IntoIterator<Item = Mark>) -> io::Result<()> {
    let variables: Vec<_> = marks.into_iter().map(Mark::variable).collect();
    let mut known = BTreeSet::new();
    for round in 0..3 * ROUNDS {
        let found = find(&variables, &known)?;
        if found.is_empty() {
            return Ok(());
        }
        for process in &found {
            known.insert((process.pid, process.started));
            let has_children = found.iter().any(|other| other.parent == process.pid);
            let signal = match round / ROUNDS {
                0 if round == 0 => Signal::INT,
                0 => continue,
                1 if has_children => continue,
                _ => Signal::KILL,
            };
            if let Some(pid) = Pid::from_raw(process.pid) {
                kill_process(pid, signal).ok();
            }
        }
        std::thread::sleep(PAUSE);
    }
    Err(io::Error::other("a process has outlasted KILL"))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;
    use std::process::{Child, Command, Stdio};

    use super::*;

    /// Its child has no variables, and neither ends at INT.
    fn start(mark: Mark) -> Child {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", "trap '' INT; env -i /bin/sh -c 'echo; exec /bin/sleep 600'; true"]);
        shell.env(VARIABLE, mark.to_string()).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    }

    #[test]
    fn a_marked_command_ends_with_its_children_and_another_does_not() {
        let marks = [Mark::random(), Mark::random()];
        for (mark, mut child) in marks.into_iter().zip(marks.map(start)) {
            assert!(child.try_wait().unwrap().is_none());
            kill([mark]).unwrap();
            // The pipe closes only when the child's child has ended too.
            assert!(child.wait_with_output().unwrap().stdout.is_empty());
        }
    }
}
