//! Runs a shell script on a host that need not have cutover.

use std::time::Duration;

use cutover_protocol::bridge::MARKER;
use cutover_protocol::{Code, Failure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::Connector;
use crate::Target;

const MAX_OUTPUT: u64 = 16 << 20;

impl Connector {
    /// Returns whether the script succeeded. Its argument is `CUTOVER_HOME`, or empty.
    pub async fn run(
        &self,
        target: &Target,
        script: &str,
        limit: Duration,
        mut on_line: impl FnMut(&str),
    ) -> Result<bool, Failure> {
        let home = self.home.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        let start = format!("echo; echo {MARKER}; exec sh -s -- \"$1\"");
        let (mut shell, _) = self.log_in(target, &["-c".into(), start, "sh".into(), home]).await?;
        // In braces it is read whole before it runs, and cannot read itself.
        shell.input.write_all(format!("{{\n{script}\n}} </dev/null\n").as_bytes()).await.ok();
        drop(shell.input);
        let mut lines = shell.output.take(MAX_OUTPUT).split(b'\n');
        let ended = timeout(limit, async {
            while let Ok(Some(line)) = lines.next_segment().await {
                on_line(&String::from_utf8_lossy(&line).replace(char::is_control, ""));
            }
            shell.child.wait().await
        });
        let lost = |why: String| Failure::new(Code::LinkLost, why).hint("run the command again");
        match ended.await {
            Ok(Ok(status)) if status.code() != Some(255) => Ok(status.success()),
            Ok(_) => Err(lost("the connection was lost".into())),
            Err(_) => Err(lost(format!("the host did not finish in {} s", limit.as_secs()))),
        }
    }
}
