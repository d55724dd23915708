//! Looking into what runs: commands, usage, and how it differs from a file.

use std::time::Duration;

use cutover_protocol::agent::Compare;
use cutover_protocol::console::{Chunk, Data, Job, Size};
use cutover_protocol::report::Usage;
use cutover_protocol::{Code, Failure};
use cutover_runtime::{Console, ExecRequest, Launch, LaunchKind, Output, VolumeWork};
use cutover_spec::ReplicaName;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::Instant;

use super::Service;
use super::picture::Picture;

/// The time over which CPU use is measured.
const SAMPLE: Duration = Duration::from_millis(500);

impl Service {
    pub(super) fn not_deployed(&self) -> Failure {
        let hint = if self.name.is_accessory() {
            "run `cutover start` on its file"
        } else {
            "run `cutover deploy` first"
        };
        Failure::new(Code::NotDeployed, format!("{} is not deployed", self.name)).hint(hint)
    }

    pub(super) fn not_running(&self) -> Failure {
        Failure::new(Code::NoReplica, format!("no replica of {} runs", self.name))
            .hint("`cutover status` says why; `cutover run` needs none")
    }

    /// The current revision's replica of an index, or else its best one that runs.
    pub(super) fn replica_at(
        &self,
        picture: &Picture,
        index: Option<u32>,
    ) -> Result<ReplicaName, Failure> {
        let current = picture.ledger.current().ok_or_else(|| self.not_deployed())?;
        let mut own: Vec<_> = picture
            .replicas
            .values()
            .map(|it| &it.planned)
            .filter(|it| it.belongs_to(&current.revision))
            .collect();
        own.sort_by_key(|it| (!it.is_ready(), it.index));
        let found = own.iter().find(|it| index.map_or(!it.has_exited(), |index| it.index == index));
        found.map(|it| it.name.clone()).ok_or_else(|| match index.filter(|_| !own.is_empty()) {
            Some(index) => {
                Failure::new(Code::NoReplica, format!("{} has no replica {index}", self.name)).hint(
                    format!(
                        "it has {}",
                        own.iter().map(|it| it.index.to_string()).collect::<Vec<_>>().join(", ")
                    ),
                )
            }
            None => self.not_running(),
        })
    }

    pub async fn open(&self, job: Job, terminal: Option<Size>) -> Result<Console, Failure> {
        let request = {
            let mut picture = self.look();
            match job {
                Job::Exec { index, command } => {
                    ExecRequest::Inside { replica: self.replica_at(&picture, index)?, command }
                }
                Job::Restore { command } => {
                    ExecRequest::Inside { replica: self.replica_at(&picture, None)?, command }
                }
                Job::Run { command } => {
                    ExecRequest::OneOff(Box::new(self.one_off(&picture, command)?))
                }
                Job::Archive | Job::Unpack if !picture.is_paused || !picture.is_at_rest() => {
                    return Err(Failure::new(
                        Code::Internal,
                        "the volumes of a running accessory are never copied",
                    ));
                }
                Job::Archive => {
                    ExecRequest::Volumes(self.volume_launch(&picture)?, VolumeWork::Pack)
                }
                Job::Unpack => {
                    picture.write(|ledger| ledger.is_restoring = true)?;
                    ExecRequest::Volumes(self.volume_launch(&picture)?, VolumeWork::Unpack)
                }
            }
        };
        let open = |request| self.around.runtime.open(request, terminal);
        match &request {
            ExecRequest::OneOff(launch) => {
                self.start_with_mounts(&launch.clone(), open(request)).await
            }
            // An archive of what has taken the data's place would pass for a backup.
            ExecRequest::Volumes(launch, VolumeWork::Pack) => {
                self.check_data(launch).await?;
                open(request).await
            }
            _ => open(request).await,
        }
    }

    /// A file with no name, on the disk of the state.
    pub fn temporary_file(&self) -> std::io::Result<tokio::fs::File> {
        tempfile::tempfile_in(self.around.home.runtime()).map(tokio::fs::File::from_std)
    }

    pub fn masking_errors(&self, output: Output) -> Output {
        let redactor = self.look().redactor();
        let mask = move |chunk| match chunk {
            Chunk::Error(data) => Chunk::Error(Data(
                redactor.apply(String::from_utf8_lossy(&data.0).into_owned()).into(),
            )),
            other => other,
        };
        output.map_ok(mask).boxed()
    }

    fn one_off(&self, picture: &Picture, command: Vec<String>) -> Result<Launch, Failure> {
        if self.name.is_accessory() {
            return Err(Failure::new(
                Code::Usage,
                format!("a second copy of {} would share its data", self.name),
            )
            .hint("use `cutover exec`"));
        }
        let current = picture.ledger.current().ok_or_else(|| self.not_deployed())?;
        let name = ReplicaName::observed(format!(
            "{}.{}.run-{:06x}",
            self.name,
            current.revision,
            fastrand::u32(..1 << 24)
        ));
        let mut launch = Launch { kind: LaunchKind::Job, ..current.launch(&self.name, name, 1) };
        if !command.is_empty() {
            launch.template.app.command = command;
        }
        Ok(launch)
    }

    pub async fn usage(&self) -> Vec<Usage> {
        let measure = async |(replica, memory_limit): (ReplicaName, Option<u64>)| {
            let (before, began) = (self.around.runtime.meter(&replica).await?, Instant::now());
            tokio::time::sleep(SAMPLE).await;
            let after = self.around.runtime.meter(&replica).await?;
            let share =
                after.cpu_time.saturating_sub(before.cpu_time).div_duration_f64(began.elapsed());
            Some(Usage {
                replica,
                cpu_percent: (share * 1000.0).round() / 10.0,
                memory_bytes: after.memory_bytes,
                memory_limit,
            })
        };
        join_all(self.running().into_iter().map(measure)).await.into_iter().flatten().collect()
    }

    /// Each replica that has not exited, with its limit of memory.
    pub fn running(&self) -> Vec<(ReplicaName, Option<u64>)> {
        let picture = self.look();
        let limit = |revision| picture.release_of(revision)?.template.app.resources.memory_bytes;
        let running = picture.replicas.values().map(|it| &it.planned).filter(|it| !it.has_exited());
        running.map(|it| (it.name.clone(), limit(it.revision.as_ref()))).collect()
    }

    pub fn differences(&self, call: Compare) -> Vec<String> {
        let Compare { mut template, unfetched, .. } = call;
        let picture = self.look();
        let Some(running) = picture.ledger.current().map(|release| &release.template) else {
            return Vec::new();
        };
        for name in unfetched {
            let value = running
                .secrets
                .get(&name)
                .cloned()
                .unwrap_or_else(|| cutover_spec::Secret::new(""));
            template.secrets.insert(name, value);
        }
        running.differences(&template)
    }
}
