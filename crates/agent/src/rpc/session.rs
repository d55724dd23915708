//! One connection of a CLI: its calls, and the leases that end with it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cutover_protocol::agent::{
    AgentInfo, Answer, Call, Deliver, Generation, LeaseSubject, Lock, Locked, OpenConsole, Request,
    SILENCE_LIMIT,
};
use cutover_protocol::cargo::MAX_SLICE;
use cutover_protocol::console::Job;
use cutover_protocol::report::ServiceStatus;
use cutover_protocol::unknown::lost_field;
use cutover_protocol::{Code, Failure, Progress, lines};
use cutover_runtime::ProgressSink;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::agent::Agent;
use crate::rpc::console::{self, InputQueue};
use crate::rpc::leases::{Lease, Retirement};
use crate::rpc::responder::Responder;
use crate::service::Service;
use crate::telemetry::{access_log, logs};
use crate::{failover, locked};

struct Session {
    agent: Arc<Agent>,
    leases: Mutex<BTreeMap<LeaseSubject, Arc<Lease>>>,
    retirement: Mutex<Option<Retirement>>,
    inputs: tokio::sync::Mutex<InputQueue>,
}

pub async fn serve(agent: Arc<Agent>, stream: UnixStream) {
    let (reader, mut writer) = stream.into_split();
    let mut reader = lines::Reader::new(reader);
    let (answers, mut outbox) = mpsc::channel::<Answer>(128);
    let _writing = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(answer) = outbox.recv().await {
            lines::send(&mut writer, &answer).await.ok();
        }
    }));
    let (feed, inputs) = mpsc::unbounded_channel();
    let session = Arc::new(Session {
        agent,
        leases: Mutex::default(),
        retirement: Mutex::default(),
        inputs: inputs.into(),
    });
    let mut calls = JoinSet::new();
    while let Ok(Ok(Some(Call { id, request }))) =
        tokio::time::timeout(SILENCE_LIMIT, reader.next()).await
    {
        while calls.try_join_next().is_some() {}
        let (session, responder) = (session.clone(), Responder { id, answers: answers.clone() });
        match read_request(&request) {
            // Queued here, because calls run in no fixed order.
            Ok(Request::ConsoleInput(input)) => drop(feed.send((input.0, responder))),
            // Its bytes come before the next call, and are stored in their order.
            Ok(Request::Deliver(call)) => {
                let read = reader.bytes(call.length.min(MAX_SLICE));
                let Ok(Ok(bytes)) = tokio::time::timeout(SILENCE_LIMIT, read).await else { break };
                responder.finish(session.store(*call, bytes).await).await;
            }
            request => drop(calls.spawn(async move {
                let result = session.answer(request, &responder).await;
                responder.finish(result).await;
            })),
        }
    }
    // The calls end before the leases do, so that none goes on without its lease.
    calls.shutdown().await;
}

fn reply(value: impl Serialize) -> Result<Value, Failure> {
    serde_json::to_value(value).map_err(|error| Failure::new(Code::Internal, error.to_string()))
}

/// To carry out a part of a request would report a success for what was not done.
fn read_request(sent: &Value) -> Result<Request, Failure> {
    let request = Request::deserialize(sent).map_err(|_| unknown("it"))?;
    // An upgrade needs the first two, and the last is bulk data.
    if matches!(request, Request::Ping(_) | Request::Retire(_) | Request::ConsoleInput(_)) {
        return Ok(request);
    }
    lost_field(sent, &request).map_or(Ok(request), |path| Err(unknown(&format!("`{path}`"))))
}

fn unknown(what: &str) -> Failure {
    let message = format!("the host's agent is older than this command, and does not know {what}");
    Failure::new(Code::NewerVersion, message)
        .hint("a deploy upgrades the agent, when no other command is at work on the host")
}

impl Session {
    async fn answer(
        &self,
        request: Result<Request, Failure>,
        responder: &Responder,
    ) -> Result<Value, Failure> {
        let Agent { services, peers, .. } = &*self.agent;
        let report =
            &|progress: Progress| drop(responder.answers.try_send(responder.answer(progress)));
        match request? {
            Request::Ping(_) => reply(AgentInfo {
                build: self.agent.build.clone(),
                proxy: self.agent.proxies.standing(),
                is_retiring: self.agent.leases.is_retiring(),
            }),
            Request::Retire(_) => {
                let mut retirement = locked(&self.retirement);
                *retirement = retirement.take().or_else(|| self.agent.leases.retire());
                reply(retirement.is_some())
            }
            Request::NameClaim(call) => reply(services.check_claim(&call).await?),
            Request::Status(call) => {
                let selected = services.select(&call.selector);
                reply(
                    selected
                        .iter()
                        .filter(|it| it.is_present())
                        .map(|it| self.status(it))
                        .collect::<Vec<_>>(),
                )
            }
            Request::History(call) => reply(
                services
                    .select(&call.selector)
                    .iter()
                    .flat_map(|it| it.history())
                    .collect::<Vec<_>>(),
            ),
            Request::Logs(call) => reply(logs::recent(services, &call, responder).await),
            Request::Follow(call) => logs::follow(services, &call, responder).await,
            Request::AccessLog(call) => reply(access_log::tell(services, &call, responder).await),
            Request::Events(call) => reply(services.events().tell(&call, responder).await),
            Request::Stats(call) => reply(
                join_all(services.select(&call.selector).iter().map(|it| it.usage()))
                    .await
                    .concat(),
            ),
            Request::PollUpdates(call) => reply(self.agent.sampler.recall(services, &call)),
            Request::Compare(call) => reply(services.get(&call.service).differences(*call)),
            Request::Preview(call) => {
                let service = services.get(&call.service);
                reply(service.preview(call.declared, self.status(&service), &services.all()).await?)
            }
            Request::ListSecrets(call) => {
                let members = services.all().into_iter().filter(|it| it.name.group == call.group);
                reply(members.flat_map(|service| service.secrets()).collect::<Vec<_>>())
            }
            Request::OpenConsole(call) => reply(self.open(*call, responder).await?),
            Request::ConsoleInput(_) | Request::Deliver(_) => Err(unknown("it")),
            Request::LockGroup(call) => reply(
                self.lease(LeaseSubject::Group(call.group), &call.holder, call.wait, report)
                    .await?,
            ),
            Request::Lock(call) => reply(self.lock(&call, report).await?),
            Request::Unlock(call) => reply(locked(&self.leases).remove(&call.0).map(drop)),
            Request::Offer(call) => {
                let service = self.leased(&call.turn)?;
                reply(services.runtime().lacking(&service.name, &call.cargo).await?)
            }
            Request::Prepare(call) => {
                reply(self.leased(&call.turn)?.prepare(*call, &services.all(), report).await?)
            }
            Request::Exec(call) => reply(self.leased(&call.turn)?.exec(*call, responder).await?),
            Request::AwaitExec(call) => reply(self.leased(&call.turn)?.join_step(responder).await?),
            Request::FailReadiness(call) => {
                reply(self.leased(&call.turn)?.withdraw(call.is_withdrawn).await?)
            }
            Request::Finish(call) => reply(self.leased(&call.turn)?.finish()?),
            Request::Stage(call) => reply(self.leased(&call.turn)?.stage(*call, report).await?),
            Request::Shift(call) => reply(self.leased(&call.turn)?.shift(&call, report).await?),
            Request::Measure(call) => reply(self.leased(&call.turn)?.measure(&call.turn).await?),
            Request::Annotate(call) => {
                self.leased(&call.turn)?.annotate(*call);
                reply(())
            }
            Request::Hold(call) => reply(self.leased(&call.turn)?.hold(&call, report).await?),
            Request::DiscardHold(call) => {
                reply(self.leased(&call.turn)?.discard(&call, report).await?)
            }
            Request::Swap(call) => reply(self.leased(&call.turn)?.swap(&call, report).await?),
            Request::ReleaseBudget(call) => {
                reply(self.leased(&call.turn)?.yield_budget(&call.turn).await?)
            }
            Request::Commit(call) => {
                let service = self.leased(&call.turn)?;
                service.commit(&call, report).await?;
                service.tell_certificates(report).await;
                reply(())
            }
            Request::Abort(call) => reply(self.leased(&call.turn)?.abort(*call, report).await?),
            Request::SetMaintenance(call) => reply(self.leased(&call.turn)?.maintain(*call).await?),
            Request::Prune(call) => reply(self.leased(&call.turn)?.tidy().await?),
            Request::Delete(call) => reply(self.leased(&call.turn)?.delete(&call, report).await?),
            Request::Replace(call) => reply(self.leased(&call.turn)?.replace(&call, report).await?),
            Request::Pause(call) => reply(self.leased(&call.turn)?.pause(report).await?),
            Request::Resume(call) => reply(self.leased(&call.turn)?.resume(report).await?),
            Request::GetPeerInfo(call) => reply(peers.introduce(call.group, services).await),
            Request::Locate(call) => reply(services.locate(&call.service).await?),
            Request::ConfigurePeers(call) => reply(peers.enrol(call.0, services).await?),
            Request::CheckPeers(call) => reply(peers.knock(call.0).await),
            Request::LeavePeers(call) => reply(peers.part(&call)?),
            Request::Drain(call) => reply(peers.write(|it| it.is_drained = call.is_drained)?),
            Request::GetOverview(_) => reply(peers.overview()),
            Request::RaiseSequence(call) => {
                services.raise_sequence(&call.group, call.sequence);
                reply(())
            }
            Request::ListEtcdMembers(_) => reply(failover::etcd_members(peers).await?),
        }
    }

    async fn store(&self, call: Deliver, bytes: Vec<u8>) -> Result<Value, Failure> {
        reply(self.leased(&call.turn)?.dock().store(call, bytes).await?)
    }

    fn status(&self, service: &Service) -> ServiceStatus {
        let status = service.status();
        let holder = self.agent.leases.holder(&LeaseSubject::Service(service.name.clone()));
        ServiceStatus { locked_by: holder.or(status.locked_by), ..status }
    }

    async fn open(&self, call: OpenConsole, responder: &Responder) -> Result<i32, Failure> {
        let visit = self.agent.leases.visit();
        let mut inputs = self.inputs.lock().await;
        let service = self.agent.services.get(&call.service);
        let mut whole_input = None;
        if let Job::Restore { .. } = call.job {
            whole_input = Some(console::receive(service.temporary_file()?, &mut inputs).await?);
        }
        let mut console = service.open(call.job, call.terminal).await?;
        if call.masks_errors {
            console.output = service.masking_errors(console.output);
        }
        let Some(file) = whole_input else {
            return console::attend(console, &mut inputs, responder).await;
        };
        // A task of its own, so that it gets all of its input even where the CLI goes away. It keeps
        // the lease, so that no other command meets a database that is half restored.
        let lease = locked(&self.leases).get(&LeaseSubject::Service(call.service)).cloned();
        let responder = responder.clone();
        let restore = tokio::spawn(async move {
            let _held = (visit, lease);
            console::attend_with_file(console, file, &responder).await
        });
        restore.await.map_err(std::io::Error::from)?
    }

    async fn lease(
        &self,
        subject: LeaseSubject,
        holder: &str,
        wait: Duration,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        if !locked(&self.leases).contains_key(&subject) {
            let service = match &subject {
                LeaseSubject::Service(name) => Some(self.agent.services.get(name)),
                LeaseSubject::Group(_) => None,
            };
            let lease = self.agent.leases.acquire(&subject, service, holder, wait, report).await?;
            locked(&self.leases).insert(subject, lease);
        }
        Ok(())
    }

    async fn lock(&self, call: &Lock, report: ProgressSink<'_>) -> Result<Locked, Failure> {
        let (subject, began) = (LeaseSubject::Service(call.service.clone()), Instant::now());
        let is_new = !locked(&self.leases).contains_key(&subject);
        self.lease(subject.clone(), &call.holder, call.wait, report).await?;
        let service = self.agent.services.get(&call.service);
        let wait = call.wait.saturating_sub(began.elapsed());
        if is_new && let Err(failure) = service.admit(call.resumes.as_ref(), wait, report).await {
            locked(&self.leases).remove(&subject);
            return Err(failure);
        }
        let (turn, held) = service.next_turn()?;
        let last_sequence = Some(self.agent.services.last_sequence(&service.name.group));
        Ok(Locked { turn, held, status: self.status(&service), last_sequence })
    }

    fn leased(&self, turn: &Generation) -> Result<Arc<Service>, Failure> {
        let service = locked(&self.leases)
            .get(&LeaseSubject::Service(turn.service.clone()))
            .and_then(|lease| lease.service.clone());
        service.ok_or_else(|| {
            Failure::new(
                Code::Internal,
                format!("this connection has no lease of {}", turn.service),
            )
        })
    }
}
