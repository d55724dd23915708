//! Runs a command in a pod, and passes its input and output through.

use async_trait::async_trait;
use cutover_backend::{Console, Error, HostFailure, not_deployed};
use cutover_protocol::console::{Chunk, Data, Input, Job, Size};
use cutover_protocol::{Code, Failure};
use cutover_spec::{Host, Kubernetes, ServiceName};
use futures_util::SinkExt;
use kube::api::{AttachParams, AttachedProcess, TerminalSize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::api::{Api, failed};
use crate::cluster::only_on_hosts;
use crate::names;
use crate::resources::{Pod, Workload};

pub struct PodExec {
    pub api: Api,
    pub host: Host,
    pub service: ServiceName,
}

/// Gives None at the stream's end. After that, or with no stream, it waits for ever.
async fn next(source: &mut Option<impl AsyncRead + Unpin>) -> Option<Data> {
    let Some(reader) = source else { return std::future::pending().await };
    let mut piece = Vec::with_capacity(64 << 10);
    let read = reader.read_buf(&mut piece).await.unwrap_or(0);
    source.take_if(|_| read == 0);
    (read > 0).then_some(Data(piece))
}

/// The input's end is passed on by dropping its writer.
fn forward_input(
    process: &mut AttachedProcess,
    first: Option<Size>,
    mut input: mpsc::Receiver<Input>,
) -> impl Future<Output = ()> + use<> {
    let (mut writer, mut sizes) = (process.stdin(), process.terminal_size());
    async move {
        let mut first = first.map(Input::Resize);
        while let Some(piece) = if first.is_some() { first.take() } else { input.recv().await } {
            match (piece, &mut writer, &mut sizes) {
                (Input::Data(data), Some(writer), _) => drop(writer.write_all(&data.0).await),
                (Input::Resize(size), _, Some(sizes)) => {
                    sizes.send(TerminalSize { width: size.columns, height: size.rows }).await.ok();
                }
                (Input::End, Some(open), _) => {
                    open.shutdown().await.ok();
                    writer = None;
                }
                _ => {}
            }
        }
        std::future::pending().await
    }
}

impl PodExec {
    /// Pods have no index, so they count from the oldest.
    async fn pod(&self, index: Option<u32>) -> Result<Pod, Failure> {
        let mut pods = Pod::replicas(&self.api, &self.service).await?;
        pods.retain(|pod| !pod.has_ended());
        let found = match index {
            Some(index) => pods.get(index as usize - 1),
            None => pods
                .iter()
                .rfind(|pod| pod.is_ready())
                .or(pods.iter().rfind(|pod| pod.is_active() && pod.started().is_some())),
        };
        if let Some(pod) = found {
            return Ok(pod.clone());
        }
        if Workload::all(&self.api, &names::selector(&self.service)).await?.is_empty() {
            return Err(not_deployed(&self.service));
        }
        let message = match index {
            Some(index) => format!("{} has no replica {index}", self.service),
            None => format!("no replica of {} runs", self.service),
        };
        Err(Failure::new(Code::NoReplica, message).hint("`cutover status` says which there are"))
    }

    pub async fn exec(
        &self,
        job: Job,
        terminal: Option<Size>,
        input: mpsc::Receiver<Input>,
        output: &mut dyn FnMut(Chunk) -> Result<(), Failure>,
    ) -> Result<i32, Failure> {
        let Job::Exec { index, command } = job else { return Err(only_on_hosts("`run`")) };
        let pod = self.pod(index).await?;
        let (what, has_terminal) = (format!("run a command in {}", pod.name()), terminal.is_some());
        let options = AttachParams::default()
            .container(Kubernetes::OWN_CONTAINER)
            .stdin(true)
            .stderr(!has_terminal)
            .tty(has_terminal);
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(
            self.api.client.clone(),
            &self.api.namespace,
        );
        let mut process =
            pods.exec(pod.name(), command, &options).await.map_err(|error| failed(&what, error))?;
        let (mut out, mut errors, status) =
            (process.stdout(), process.stderr(), process.take_status());
        let mut forwarding = std::pin::pin!(forward_input(&mut process, terminal, input));
        while out.is_some() || errors.is_some() {
            let chunk = tokio::select! {
                data = next(&mut out) => data.map(Chunk::Output),
                data = next(&mut errors) => data.map(Chunk::Error),
                () = &mut forwarding => None,
            };
            if let Some(chunk) = chunk {
                output(chunk)?;
            }
        }
        let status = match status {
            Some(status) => status.await,
            None => None,
        };
        let status = status.ok_or_else(|| {
            Failure::new(Code::LinkLost, format!("the connection to {} was lost", pod.name()))
        })?;
        let causes = status.details.and_then(|pod| pod.causes).unwrap_or_default();
        let code = causes
            .into_iter()
            .find(|cause| cause.reason.as_deref() == Some("ExitCode"))
            .and_then(|cause| cause.message?.parse().ok());
        code.or((status.status.as_deref() == Some("Success")).then_some(0)).ok_or_else(|| {
            let why = status.message.unwrap_or_default();
            Failure::new(Code::StartFailed, format!("could not {what}: {why}"))
        })
    }
}

#[async_trait(?Send)]
impl Console for PodExec {
    fn host(&self) -> &Host {
        &self.host
    }

    async fn run(
        &self,
        job: Job,
        terminal: Option<Size>,
        input: mpsc::Receiver<Input>,
        output: &mut dyn FnMut(Chunk) -> Result<(), Failure>,
    ) -> Result<i32, Error> {
        self.exec(job, terminal, input, output)
            .await
            .map_err(|failure| HostFailure::new(&self.host, failure).into())
    }
}
