//! Runs one attempt of a step.

mod http;
mod http_request;
mod output;
mod shell;
mod variables;
mod wait_for;

use cutover_protocol::Failure;
use cutover_protocol::hooks::{Output, Task, Work};
use tokio_util::sync::CancellationToken;

use crate::context::{Context, Interruption};
use crate::haproxy;
use crate::outbox::Listener;

pub async fn perform(
    task: &Task,
    listener: Listener<'_>,
    cancel: &CancellationToken,
) -> Result<Output, Failure> {
    let context = Context { task, listener, cancel };
    if cancel.is_cancelled() {
        return Err(context.failure(Interruption::Cancelled, ""));
    }
    match &task.work {
        Work::Run(script) => return shell::run(script, context).await,
        Work::Http(call) => return http::call(call, context).await,
        Work::WaitFor(awaited) => wait_for::wait_for(awaited, context).await?,
        Work::TakeOut(server) => haproxy::take_out(server, context).await?,
        Work::PutBack { server, was_up } => haproxy::put_back(server, *was_up, context).await?,
    }
    Ok(Output(Some(String::new())))
}
