//! Runs a short-lived pod, to learn what only a node knows about an image or a path.

use std::collections::BTreeMap;

use cutover_protocol::{Code, Failure};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep};

use crate::api::{Api, Manifest, Object, poll_interval, without_timestamp};
use crate::manifest;
use crate::pod_monitor::{LONG_TIMEOUT, PodMonitor};
use crate::resources::{ContainerStatus, Pod};
use crate::service_lock::LockedService;
use crate::state::Release;

pub struct Inspection {
    /// As it was when all its containers had ended.
    pub pod: Pod,
    /// What each container has printed, of those that succeeded.
    pub output: BTreeMap<String, String>,
}

/// Has a node pull each of the release's images, and print the mounts of its container.
pub async fn of_images(
    locked: &LockedService<'_>,
    release: &Release,
) -> Result<Inspection, Failure> {
    run(locked, &manifest::image_inspection(release, &release.containers())).await
}

/// The last manifest is the pod. All are deleted afterwards.
pub async fn run(
    locked: &LockedService<'_>,
    manifests: &[Manifest],
) -> Result<Inspection, Failure> {
    locked.lock.check().await?;
    let (api, mut created) = (locked.api, Vec::new());
    let inspect = async {
        for manifest in manifests {
            created.push(create(locked, manifest).await?);
        }
        let pod = wait_for_end(api, manifests.last().map_or("", Manifest::name)).await?;
        let mut output = BTreeMap::new();
        for container in pod.containers().filter(|container| container.exit_code() == Some(0)) {
            if let Ok(lines) = api.log(pod.name(), &container.name, "").await {
                let lines = lines.map(|line| format!("{}\n", without_timestamp(&line)));
                output.insert(container.name.clone(), lines.collect().await);
            }
        }
        Ok(Inspection { pod, output })
    };
    let result = inspect.await;
    for object in &created {
        api.delete(object).await?;
    }
    result
}

/// Deletes an object of that name that a killed command has left.
async fn create(locked: &LockedService<'_>, manifest: &Manifest) -> Result<Object, Failure> {
    let (api, began) = (locked.api, Instant::now());
    while began.elapsed() < LONG_TIMEOUT {
        if let Some(created) = api.write(manifest).await? {
            return Ok(created);
        }
        if let Some(earlier) = api.get(manifest.kind, manifest.name()).await? {
            earlier.check_owner(&locked.service)?;
            api.delete(&earlier).await?;
        }
        sleep(poll_interval(began)).await;
    }
    Err(did_not_run(manifest.name(), "an earlier one is still there"))
}

async fn wait_for_end(api: &Api, name: &str) -> Result<Pod, Failure> {
    let (mut monitor, began) = (PodMonitor::new(api, None, &[]), Instant::now());
    while began.elapsed() < LONG_TIMEOUT {
        let pod = Pod::get(api, name).await?.ok_or_else(|| did_not_run(name, "it was deleted"))?;
        monitor.check_start(&pod, false).await?;
        let has_ended = |container: &ContainerStatus| {
            // CRI-O does not even create a container whose command is missing.
            let is_refused = container.waiting_reason() == "CreateContainerError";
            container.exit_code().is_some() || (is_refused && container.image().is_some())
        };
        if pod.containers().next().is_some() && pod.containers().all(has_ended) {
            return Ok(pod);
        }
        if pod.has_ended() {
            return Err(did_not_run(name, &pod.status.message));
        }
        sleep(poll_interval(began)).await;
    }
    Err(did_not_run(name, "its time is up"))
}

fn did_not_run(pod: &str, why: &str) -> Failure {
    let message = format!("the pod {pod}, which inspects the images, did not run: {why}");
    Failure::new(Code::ImageUnavailable, message).hint("`cutover events` may say more")
}
