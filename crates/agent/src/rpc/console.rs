//! Passes a command's input and output over the connection of a CLI.

use cutover_protocol::console::Input;
use cutover_protocol::{Code, Failure};
use cutover_runtime::{Console, Control, Output};
use futures_util::StreamExt;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::rpc::responder::Responder;

/// Input in the order that it came, each with the call that awaits its delivery. The CLI sends only a
/// few ahead of their answers, which bounds the queue.
pub type InputQueue = UnboundedReceiver<(Input, Responder)>;

/// Passes input and output until the command ends, and gives its exit code.
pub async fn attach(
    console: Console,
    inputs: &mut InputQueue,
    responder: &Responder,
) -> Result<i32, Failure> {
    let Console { input, output, control } = console;
    let feed = async {
        let mut input = Some(input);
        while let Some((next, call)) = inputs.recv().await {
            match (next, &mut input) {
                (Input::Resize(size), _) => control.resize(size).await,
                // A command that has stopped reading says why in its output.
                (Input::Data(data), Some(input)) => drop(input.write_all(&data.0).await),
                (Input::End, Some(open)) => {
                    open.shutdown().await.ok();
                    input = None;
                }
                (_, None) => {}
            }
            call.finish(Ok(serde_json::Value::Null)).await;
        }
        Ok(())
    };
    relay(output, &*control, responder, feed).await
}

/// Stores all input in `file`. A program cannot tell input that broke off from input that has ended,
/// and `psql` would commit half of a restore.
pub async fn receive(mut file: File, inputs: &mut InputQueue) -> Result<File, Failure> {
    let mut stored = 0;
    while let Some((next, call)) = inputs.recv().await {
        if let Input::Data(data) = &next {
            file.write_all(&data.0).await?;
            stored += data.0.len() as u64;
            // The database that runs may be on the same disk.
            let disk = rustix::fs::fstatvfs(&file).map_err(std::io::Error::from)?;
            if stored > disk.f_bavail * disk.f_frsize {
                let message = "the backup would take more than half of the room on the host's disk";
                return Err(Failure::new(Code::DiskFull, message)
                    .hint("free some space, or pipe it into the command with `cutover exec`"));
            }
        }
        call.finish(Ok(serde_json::Value::Null)).await;
        if let Input::End = next {
            file.flush().await?;
            file.rewind().await?;
            return Ok(file);
        }
    }
    Err(Failure::new(Code::LinkLost, "the input broke off"))
}

/// Runs the command on the input in `file`.
pub async fn attach_to_file(
    console: Console,
    mut file: File,
    responder: &Responder,
) -> Result<i32, Failure> {
    let Console { mut input, output, control } = console;
    let feed = async move {
        let mut blob = vec![0; 64 << 10];
        loop {
            let length = match file.read(&mut blob).await {
                Ok(length) => length,
                Err(error) => {
                    // To close the input would tell the command that it has got all of it.
                    std::mem::forget(input);
                    let message = format!("the host could not read the backup: {error}");
                    return Err(Failure::new(Code::BackupFailed, message).hint(
                        "the command is ended, and the data may be half restored; restore again",
                    ));
                }
            };
            // A command that has stopped reading says why in its output.
            if length == 0 || input.write_all(&blob[..length]).await.is_err() {
                input.shutdown().await.ok();
                return Ok(());
            }
        }
    };
    relay(output, &*control, responder, feed).await
}

/// Passes output on until the command ends, with `feed` running meanwhile.
async fn relay(
    mut output: Output,
    control: &dyn Control,
    responder: &Responder,
    feed: impl Future<Output = Result<(), Failure>>,
) -> Result<i32, Failure> {
    let mut relay = std::pin::pin!(async {
        while let Some(chunk) = output.next().await {
            responder.send(chunk?).await;
        }
        control.exit_code().await
    });
    tokio::select! {
        ended = &mut relay => ended,
        fed = feed => {
            fed?;
            relay.await
        }
    }
}
