//! One connection of a CLI: its calls, and what happens when it ends.

use std::collections::HashMap;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use cutover_protocol::call::{Call, SILENCE_LIMIT};
use cutover_protocol::runner::{Cancel, RecoverUndos, Request, RunTask, RunUndo};
use cutover_protocol::{Code, Failure, lines};
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::debts::{self, Accounts, Ledger};
use crate::outbox::{Audience, Caller, Outbox};
use crate::{haproxy, signals, task};

/// How long the last answers may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);

/// Answers calls until the input ends or falls silent, or a signal comes. It then ends the tasks and
/// pays the debts, which it keeps in `folder`.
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
    let mut session = Session::new(Ledger::new(folder));
    loop {
        let message = tokio::select! {
            message = timeout(SILENCE_LIMIT, input.next()) => message,
            () = &mut termination => break,
        };
        let Ok(Ok(Some(Call { id, request }))) = message else { break };
        session.take(serde_json::from_value(request).ok(), outbox.caller(id));
    }
    session.end().await;
    drop(outbox);
    timeout(FAREWELL, writing).await.ok();
}

struct Session {
    ledger: Ledger,
    accounts: Accounts,
    tickets: HashMap<u64, Ticket>,
    /// Every call but a task.
    calls: TaskTracker,
    ending: CancellationToken,
}

/// A task in progress.
#[derive(Clone)]
struct Ticket {
    cancel: CancellationToken,
    ended: CancellationToken,
}

impl Session {
    fn new(ledger: Ledger) -> Self {
        Self {
            accounts: Accounts::new(ledger.clone()),
            ledger,
            tickets: HashMap::new(),
            calls: TaskTracker::new(),
            ending: CancellationToken::new(),
        }
    }

    /// Tickets and debts are noted before the next call is read, so that it finds them.
    fn take(&mut self, request: Option<Request>, caller: Caller) {
        match request {
            Some(Request::RunTask(call)) => self.perform(*call, caller),
            Some(Request::Cancel(call)) => self.cancel(&call, caller),
            Some(Request::RegisterUndo(call)) => {
                caller.finish(self.accounts.owe(call.number, call.debt))
            }
            Some(Request::RunUndo(call)) => self.pay(&call, caller),
            Some(Request::ListUndos(_)) => caller.finish(self.ledger.list()),
            Some(Request::RecoverUndos(call)) => self.recover(*call, caller),
            Some(Request::ListServers(call)) => {
                self.calls.spawn(async move { caller.finish(haproxy::survey(&call).await) });
            }
            None => caller.finish(Err::<(), _>(Failure::new(
                Code::Internal,
                "a runner does not know this call",
            ))),
        }
    }

    fn perform(&mut self, call: RunTask, caller: Caller) {
        let ticket = Ticket { cancel: self.ending.child_token(), ended: CancellationToken::new() };
        self.tickets.retain(|_, ticket| !ticket.ended.is_cancelled());
        self.tickets.insert(call.ticket, ticket.clone());
        tokio::spawn(async move {
            let _ended = ticket.ended.drop_guard();
            let result =
                task::perform(&call.task, Audience::Awaited(&caller), &ticket.cancel).await;
            caller.finish(result);
        });
    }

    fn cancel(&self, call: &Cancel, caller: Caller) {
        let Some(ticket) = self.tickets.get(&call.ticket) else { return caller.finish(Ok(())) };
        ticket.cancel.cancel();
        self.calls.spawn(ticket.ended.clone().cancelled_owned().map(|()| caller.finish(Ok(()))));
    }

    fn pay(&self, call: &RunUndo, caller: Caller) {
        let account = self.accounts.get(call.number);
        self.calls.spawn(async move {
            let result = async { account?.settle(Audience::Optional(&caller)).await }.await;
            caller.finish(result);
        });
    }

    fn recover(&self, call: RecoverUndos, caller: Caller) {
        let (ledger, own, ending) = (self.ledger.clone(), self.accounts.ids(), self.ending.clone());
        self.calls.spawn(async move {
            caller.finish(debts::recover(&ledger, &call, &own, &ending).await);
        });
    }

    /// The tasks end first, so that nothing is undone while it is still being done.
    async fn end(self) {
        self.ending.cancel();
        for ticket in self.tickets.values() {
            ticket.ended.cancelled().await;
        }
        self.accounts.settle_all().await;
        self.calls.close();
        self.calls.wait().await;
    }
}
