//! Runs a command in a process replica's environment, on pipes or on a terminal.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;

use async_trait::async_trait;
use cutover_protocol::console::{Chunk, Data, Size};
use cutover_protocol::{Code, Failure};
use futures_util::future::ready;
use futures_util::{Stream, StreamExt, stream};
use rustix::process::{Pid, Signal};
use rustix::termios::Winsize;
use tokio::io::AsyncRead;
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio_util::io::ReaderStream;

use super::folder::ProcessSpec;
use super::supervisor::exit_code;
use crate::secret_files::TempSecrets;
use crate::{Console, Control};

/// A terminal reports its end as an error.
fn chunks(
    source: impl AsyncRead + Send + 'static,
    kind: fn(Data) -> Chunk,
) -> impl Stream<Item = Result<Chunk, Failure>> {
    ReaderStream::new(source)
        .filter_map(move |read| ready(read.ok().map(|bytes| Ok(kind(Data(bytes.into()))))))
}

pub fn open(
    spec: &ProcessSpec,
    bundle: &Path,
    terminal: Option<Size>,
    secrets: Option<TempSecrets>,
) -> Result<Console, Failure> {
    if let Some(size) = terminal {
        return on_terminal(spec, bundle, size, secrets).map_err(|error| spec.not_started(error));
    }
    let mut command = spec.command(bundle);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| spec.not_started(error))?;
    let (Some(input), Some(output), Some(errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Failure::new(Code::Internal, "a child has no pipes"));
    };
    Ok(Console {
        input: Box::pin(input),
        output: stream::select(chunks(output, Chunk::Output), chunks(errors, Chunk::Error)).boxed(),
        control: Box::new(Running { child: Mutex::new(child), terminal: None, _secrets: secrets }),
    })
}

fn on_terminal(
    spec: &ProcessSpec,
    bundle: &Path,
    size: Size,
    secrets: Option<TempSecrets>,
) -> pty_process::Result<Console> {
    let (ours, theirs) = pty_process::open()?;
    ours.resize(pty_process::Size::new(size.rows, size.columns))?;
    let command = pty_process::Command::new(spec.program()).args(spec.command.iter().skip(1));
    let command = command
        .current_dir(&spec.workdir)
        .env_clear()
        .env("TERM", "xterm")
        .envs(spec.environment(bundle));
    let child = Mutex::new(command.spawn(theirs)?);
    let terminal = Some(ours.as_fd().try_clone_to_owned()?);
    let (output, input) = ours.into_split();
    Ok(Console {
        input: Box::pin(input),
        output: chunks(output, Chunk::Output).boxed(),
        control: Box::new(Running { child, terminal, _secrets: secrets }),
    })
}

struct Running {
    child: Mutex<Child>,
    terminal: Option<OwnedFd>,
    _secrets: Option<TempSecrets>,
}

#[async_trait]
impl Control for Running {
    async fn resize(&self, size: Size) {
        if let Some(terminal) = &self.terminal {
            let size =
                Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
            rustix::termios::tcsetwinsize(terminal, size).ok();
        }
    }

    async fn exit_code(&self) -> Result<i32, Failure> {
        Ok(exit_code(self.child.lock().await.wait().await?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) =
            self.child.get_mut().id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
        {
            rustix::process::kill_process_group(group, Signal::KILL).ok();
        }
    }
}
