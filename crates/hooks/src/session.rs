//! Serves the calls of one CLI connection, and cleans up when it ends.

use std::collections::HashMap;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use cutover_protocol::call::{Call, SILENCE_LIMIT};
use cutover_protocol::hooks::{Cancel, RecoverUndos, Request, RunTask, RunUndo};
use cutover_protocol::{Code, Failure, lines};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::outbox::{Caller, Listener, Outbox};
use crate::undo::{self, RegisteredUndos, UndoStore};
use crate::{haproxy, signals, task};

/// How long the last answers may take to leave.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Answers calls until the input ends or goes silent, or a signal arrives. It then cancels the
/// tasks and runs the pending undos, which it stores in `folder`.
pub async fn serve(
    folder: &Path,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
) {
    signals::handle_ignored();
    let mut termination = pin!(signals::termination());
    let (outbox, writing) = Outbox::new(output);
    let writing = AbortOnDropHandle::new(tokio::spawn(writing));
    let mut input = lines::Reader::new(input);
    let mut session = Session::new(UndoStore::new(folder));
    loop {
        let message = tokio::select! {
            message = timeout(SILENCE_LIMIT, input.next()) => message,
            () = &mut termination => break,
        };
        let Ok(Ok(Some(Call { id, request }))) = message else { break };
        session.dispatch(serde_json::from_value(request).ok(), outbox.caller(id));
    }
    session.end().await;
    drop(outbox);
    timeout(FLUSH_TIMEOUT, writing).await.ok();
}

struct Session {
    store: UndoStore,
    registered: RegisteredUndos,
    tasks: HashMap<u64, RunningTask>,
    /// Every call but a task.
    calls: TaskTracker,
    ending: CancellationToken,
}

/// A task in progress.
#[derive(Clone)]
struct RunningTask {
    cancel: CancellationToken,
    ended: CancellationToken,
}

impl Session {
    fn new(store: UndoStore) -> Self {
        Self {
            registered: RegisteredUndos::new(store.clone()),
            store,
            tasks: HashMap::new(),
            calls: TaskTracker::new(),
            ending: CancellationToken::new(),
        }
    }

    /// Tasks and undos are recorded before the next call is read, so that it finds them.
    fn dispatch(&mut self, request: Option<Request>, caller: Caller) {
        match request {
            Some(Request::RunTask(call)) => self.perform(*call, caller),
            Some(Request::Cancel(call)) => self.cancel(&call, caller),
            Some(Request::RegisterUndo(call)) => {
                caller.finish(self.registered.register(call.number, call.undo))
            }
            Some(Request::RunUndo(call)) => self.run_undo(&call, caller),
            Some(Request::ListUndos(_)) => caller.finish(self.store.list()),
            Some(Request::RecoverUndos(call)) => self.recover(*call, caller),
            Some(Request::ListServers(call)) => {
                self.calls.spawn(async move { caller.finish(haproxy::list_servers(&call).await) });
            }
            None => {
                caller.finish(Err::<(), _>(Failure::new(Code::Internal, "unknown runner call")))
            }
        }
    }

    fn perform(&mut self, call: RunTask, caller: Caller) {
        let ticket =
            RunningTask { cancel: self.ending.child_token(), ended: CancellationToken::new() };
        self.tasks.retain(|_, ticket| !ticket.ended.is_cancelled());
        self.tasks.insert(call.ticket, ticket.clone());
        tokio::spawn(async move {
            let _ended = ticket.ended.drop_guard();
            let result =
                task::perform(&call.task, Listener::Awaited(&caller), &ticket.cancel).await;
            caller.finish(result);
        });
    }

    fn cancel(&self, call: &Cancel, caller: Caller) {
        let Some(ticket) = self.tasks.get(&call.ticket) else { return caller.finish(Ok(())) };
        ticket.cancel.cancel();
        self.calls.spawn(ticket.ended.clone().cancelled_owned().map(|()| caller.finish(Ok(()))));
    }

    fn run_undo(&self, call: &RunUndo, caller: Caller) {
        let undo = self.registered.get(call.number);
        self.calls.spawn(async move {
            let result = async { undo?.run_once(Listener::Optional(&caller)).await }.await;
            caller.finish(result);
        });
    }

    fn recover(&self, call: RecoverUndos, caller: Caller) {
        let (store, own, ending) = (self.store.clone(), self.registered.ids(), self.ending.clone());
        self.calls.spawn(async move {
            caller.finish(undo::recover(&store, &call, &own, &ending).await);
        });
    }

    /// The tasks end first, so that nothing is undone while it is still being done.
    async fn end(self) {
        self.ending.cancel();
        for ticket in self.tasks.values() {
            ticket.ended.cancelled().await;
        }
        self.registered.run_all().await;
        self.calls.close();
        self.calls.wait().await;
    }
}
