//! Runs a short-lived pod, to learn what only a node knows about an image or a path.

use std::collections::BTreeMap;

use cutover_protocol::{Code, Failure};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::api::{Kind, Object};
use crate::change::Change;
use crate::faults::{LONG_PATIENCE, Watcher};
use crate::follow::pause;
use crate::manifest;
use crate::pods::{Container, Pod, text};

/// The pod, as it was when all its containers had ended.
pub struct Trial {
    pub pod: Pod,
    /// What each container has printed, of those that succeeded.
    pub output: BTreeMap<String, String>,
}

impl Change<'_> {
    /// The last object is the pod. All are gone afterwards.
    pub async fn run_trial(&self, objects: &[Object]) -> Result<Trial, Failure> {
        self.lease.check().await?;
        let mut created = Vec::new();
        let trial = async {
            for object in objects {
                created.push((object.kind, self.replace(object).await?));
            }
            let pod = self.await_end(objects.last().map_or("", Object::name)).await?;
            let mut output = BTreeMap::new();
            for container in pod.containers() {
                if container.status["state"]["terminated"]["exitCode"] == 0
                    && let Ok(lines) = self.api.log(pod.name(), container.name(), "").await
                {
                    let lines = lines
                        .map(|line| line.split_once(' ').unwrap_or_default().1.to_owned() + "\n");
                    output.insert(container.name().to_owned(), lines.collect().await);
                }
            }
            Ok(Trial { pod, output })
        };
        let trial = trial.await;
        for (kind, object) in &created {
            self.api.delete(*kind, object).await?;
        }
        trial
    }

    /// A command that was killed may have left one.
    async fn replace(&self, object: &Object) -> Result<Value, Failure> {
        let began = Instant::now();
        while began.elapsed() < LONG_PATIENCE {
            if let Some(created) = self.api.write(object).await? {
                return Ok(created);
            }
            if let Some(earlier) = self.api.get(object.kind, object.name()).await? {
                manifest::check_owner(object.kind, &earlier, &self.service)?;
                self.api.delete(object.kind, &earlier).await?;
            }
            sleep(pause(began)).await;
        }
        Err(did_not_run(object.name(), "an earlier one is still there"))
    }

    async fn await_end(&self, name: &str) -> Result<Pod, Failure> {
        let (mut watcher, began) = (Watcher::new(self.api, None, &[]), Instant::now());
        while began.elapsed() < LONG_PATIENCE {
            let Some(pod) = self.api.get(Kind::Pod, name).await?.map(Pod) else {
                return Err(did_not_run(name, "it was deleted"));
            };
            watcher.check_start(&pod, false).await?;
            let has_ended = |container: Container| {
                // CRI-O does not even create a container whose command is missing.
                let is_refused = container.waiting().0 == "CreateContainerError";
                !container.status["state"]["terminated"].is_null()
                    || (is_refused && container.image().is_some())
            };
            if pod.containers().next().is_some() && pod.containers().all(has_ended) {
                return Ok(pod);
            }
            if pod.has_ended() {
                return Err(did_not_run(name, text(&pod.0["status"]["message"])));
            }
            sleep(pause(began)).await;
        }
        Err(did_not_run(name, "its time is up"))
    }
}

fn did_not_run(pod: &str, why: &str) -> Failure {
    Failure::new(
        Code::ImageUnavailable,
        format!("the pod {pod}, which tries the images, did not run: {why}"),
    )
    .hint("`cutover events` may say more")
}
