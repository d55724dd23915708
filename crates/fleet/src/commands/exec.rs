//! `exec` and `run`: run a command on a host, with its input and output on this machine.

use cutover_protocol::Failure;
use cutover_protocol::agent::{ConsoleInput, OpenConsole, Status};
use cutover_protocol::bridge::Access;
use cutover_protocol::console::{Chunk, Input, Job, Size};
use cutover_protocol::status::ServiceStatus;
use cutover_spec::{Host, Selector};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::agent_client::{AgentClient, Response};
use crate::{Error, HostFailure, Partial, SshBackend};
use cutover_backend::{not_deployed, single_service};

/// How many pieces of input may be on their way.
const WINDOW: usize = 8;

impl AgentClient {
    /// Gives the command's exit code. An error from `output` ends it.
    pub(crate) async fn run_console(
        &self,
        open: OpenConsole,
        mut input: mpsc::Receiver<Input>,
        mut output: impl FnMut(Chunk) -> Result<(), Failure>,
    ) -> Result<i32, HostFailure> {
        let mut command = self.start(open);
        // Each call is sent as it is made, so their order is that of the input.
        let calls = stream::poll_fn(|context| input.poll_recv(context))
            .map(|next| self.start(ConsoleInput(next)));
        let feed = calls
            .map(async |mut call| drop(call.next().await))
            .buffered(WINDOW)
            .for_each(async |()| ());
        let relay = async {
            loop {
                match command.next().await? {
                    Response::Item(chunk) => {
                        output(chunk).map_err(|failure| self.blame(failure))?
                    }
                    Response::Done(code) => return Ok(code),
                }
            }
        };
        tokio::pin!(relay);
        tokio::select! {
            ended = &mut relay => ended,
            () = feed => relay.await,
        }
    }
}

/// The host on which a command is to run.
pub struct ExecTarget {
    pub(super) client: AgentClient,
    pub(super) status: ServiceStatus,
}

impl ExecTarget {
    /// The first host where the service runs, or else the first that has it. Hosts that do not answer
    /// matter only if no other has it.
    pub async fn find(backend: &SshBackend, selector: &Selector) -> Result<Self, Error> {
        let Partial { answers: clients, mut failures } = backend.connect(Access::Look).await?;
        let asked = Partial::of(clients.into_iter().map(async |client| {
            Ok((client.ask(Status { selector: selector.clone() }).await?, client))
        }))
        .await;
        failures.extend(asked.failures);
        let names = asked
            .answers
            .iter()
            .flat_map(|(statuses, _)| statuses)
            .map(|status| status.service.clone());
        if names.clone().next().is_some() {
            single_service(selector, names.collect())?;
        }
        let found = asked.answers.into_iter().filter_map(|(statuses, client)| {
            Some(Self { status: statuses.into_iter().next()?, client })
        });
        found.min_by_key(|candidate| candidate.status.live == 0).ok_or_else(|| {
            match failures.is_empty() {
                true => not_deployed(selector).into(),
                false => failures.into(),
            }
        })
    }

    pub fn host(&self) -> &Host {
        self.client.host()
    }

    pub async fn run(
        &self,
        job: Job,
        terminal: Option<Size>,
        input: mpsc::Receiver<Input>,
        output: impl FnMut(Chunk) -> Result<(), Failure>,
    ) -> Result<i32, Error> {
        let open = OpenConsole {
            service: self.status.service.clone(),
            job,
            terminal,
            masks_errors: false,
        };
        Ok(self.client.run_console(open, input, output).await?)
    }
}

/// Reads a stream into pieces of input, up to its end. An error leaves the input open, so that the
/// command does not take what it has for the whole.
pub async fn feed(
    mut source: impl tokio::io::AsyncRead + Unpin,
    input: &mpsc::Sender<Input>,
    mut count: impl FnMut(usize),
) -> std::io::Result<()> {
    loop {
        let mut blob = Vec::with_capacity(64 << 10);
        let read = tokio::io::AsyncReadExt::read_buf(&mut source, &mut blob).await?;
        count(read);
        let next =
            if read == 0 { Input::End } else { Input::Data(cutover_protocol::console::Data(blob)) };
        if input.send(next).await.is_err() || read == 0 {
            return Ok(());
        }
    }
}
