//! Makes calls to one host's agent, over one connection.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use cutover_protocol::agent::{Answer, Body, Call, Method, PING_INTERVAL, Ping, SILENCE_LIMIT};
use cutover_protocol::{Code, Failure, Progress, lines};
use cutover_spec::{Host, ShortName};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::ssh::Connection;
use crate::{EventSink, HostFailure, OnHost, ProgressEvent, Target};

/// No call has this number, so the answers to pings go nowhere.
const PING_ID: u64 = 0;

type Callers = HashMap<u64, mpsc::Sender<Body>>;

/// The open calls, or `None` once the connection is lost.
#[derive(Clone)]
struct Calls(Arc<Mutex<Option<Callers>>>);

impl Calls {
    fn with<T>(&self, act: impl FnOnce(&mut Option<Callers>) -> T) -> T {
        act(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Dropping it closes the connection, which ends its leases.
pub struct AgentClient {
    pub target: Target,
    pub sink: EventSink,
    /// Held from an upload to its `Prepare`, so that the next finds the layers that they share.
    pub shipping: tokio::sync::Mutex<()>,
    /// Set once it has asked for a lock.
    pub(crate) lock_token: OnceLock<Arc<String>>,
    calls: Calls,
    /// Each call, with the raw bytes that follow it.
    outbox: mpsc::UnboundedSender<(Call, Vec<u8>)>,
    next_id: AtomicU64,
    _tasks: [AbortOnDropHandle<()>; 2],
}

fn call(id: u64, method: impl Method) -> Call {
    Call { id, request: method.into_request() }
}

impl AgentClient {
    pub fn new(target: Target, connection: Connection, sink: EventSink) -> Self {
        let Connection { child, mut input, mut output } = connection;
        let calls = Calls(Arc::new(Mutex::new(Some(HashMap::new()))));
        let (outbox, mut queue) = mpsc::unbounded_channel();
        let write = async move {
            loop {
                let ping = || Some((call(PING_ID, Ping {}), Vec::new()));
                let Some((next, bytes)) =
                    timeout(PING_INTERVAL, queue.recv()).await.unwrap_or_else(|_| ping())
                else {
                    break;
                };
                if lines::send(&mut input, &next).await.is_err()
                    || input.write_all(&bytes).await.is_err()
                {
                    break;
                }
            }
        };
        let open = calls.clone();
        let read = async move {
            while let Ok(Ok(Some(Answer { id, body }))) =
                timeout(SILENCE_LIMIT, output.next()).await
            {
                if let Some(caller) = open.with(|calls| calls.as_ref()?.get(&id).cloned()) {
                    caller.send(body).await.ok();
                }
            }
            open.with(Option::take);
            drop(child);
        };
        let tasks = [tokio::spawn(write), tokio::spawn(read)].map(AbortOnDropHandle::new);
        let (shipping, next_id) = (Default::default(), AtomicU64::new(PING_ID + 1));
        let lock_token = OnceLock::new();
        Self { target, sink, shipping, lock_token, calls, outbox, next_id, _tasks: tasks }
    }

    pub fn host(&self) -> &Host {
        &self.target.host
    }

    pub fn reaches(&self, target: &Target) -> bool {
        (self.host(), self.target.runtime) == (&target.host, target.runtime)
    }

    pub fn is_lost(&self) -> bool {
        self.calls.with(|calls| calls.is_none())
    }

    pub fn tag<T>(&self, values: Vec<T>) -> Vec<OnHost<T>> {
        values.into_iter().map(|value| OnHost { host: self.host().clone(), value }).collect()
    }

    pub fn report(&self, member: Option<&ShortName>, progress: Progress) {
        (self.sink)(ProgressEvent::on(self.host(), member, progress));
    }

    pub fn blame(&self, failure: Failure) -> HostFailure {
        HostFailure::new(self.host(), failure)
    }

    pub fn start<M: Method>(&self, method: M) -> Pending<'_, M> {
        self.start_with(method, Vec::new())
    }

    pub fn start_with<M: Method>(&self, method: M, bytes: Vec<u8>) -> Pending<'_, M> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, bodies) = mpsc::channel(64);
        self.calls.with(|calls| calls.as_mut().map(|calls| calls.insert(id, sender)));
        self.outbox.send((call(id, method), bytes)).ok();
        Pending { client: self, id, bodies, method: PhantomData }
    }

    /// Makes a call, and hands each of its items to `each`.
    pub async fn stream<M: Method>(
        &self,
        method: M,
        mut each: impl FnMut(M::Item),
    ) -> Result<M::Reply, HostFailure> {
        let mut pending = self.start(method);
        loop {
            match pending.next().await? {
                Response::Item(item) => each(item),
                Response::Done(reply) => return Ok(reply),
            }
        }
    }

    pub async fn ask<M: Method<Item = ()>>(&self, method: M) -> Result<M::Reply, HostFailure> {
        self.stream(method, drop).await
    }

    /// Makes a call, and shows its progress.
    pub async fn run<M: Method<Item = Progress>>(
        &self,
        method: M,
        member: Option<&ShortName>,
    ) -> Result<M::Reply, HostFailure> {
        self.stream(method, |progress| self.report(member, progress)).await
    }
}

pub enum Response<M: Method> {
    Item(M::Item),
    Done(M::Reply),
}

pub struct Pending<'a, M> {
    client: &'a AgentClient,
    id: u64,
    bodies: mpsc::Receiver<Body>,
    method: PhantomData<fn() -> M>,
}

impl<M: Method> Pending<'_, M> {
    pub async fn next(&mut self) -> Result<Response<M>, HostFailure> {
        let failure = loop {
            match self.bodies.recv().await {
                // An item of a later release is skipped.
                Some(Body::Item(item)) => match serde_json::from_value(item) {
                    Ok(item) => return Ok(Response::Item(item)),
                    Err(_) => continue,
                },
                Some(Body::Done(Ok(reply))) => match serde_json::from_value(reply) {
                    Ok(reply) => return Ok(Response::Done(reply)),
                    Err(_) => {
                        break Failure::new(
                            Code::NewerVersion,
                            "the agent's answer is of a later release",
                        )
                        .hint("upgrade cutover");
                    }
                },
                Some(Body::Done(Err(failure))) => break failure,
                None => {
                    break Failure::new(Code::LinkLost, "the connection to the agent was lost")
                        .hint("the host gives up an uncommitted change by itself; run the command again");
                }
            }
        };
        Err(self.client.blame(failure))
    }
}

impl<M> Drop for Pending<'_, M> {
    fn drop(&mut self) {
        self.client.calls.with(|calls| calls.as_mut().map(|calls| calls.remove(&self.id)));
    }
}
