//! Runs `port-forward`: listens on loopback, and hands each connection to the backend.

use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use cutover_protocol::{Code, Failure};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{LocalSet, spawn_local};

use crate::arguments::port_forward::{PortForward, Ports};
use crate::arguments::{Options, Selection};
use crate::output::{CommandResult, Output, print};
use crate::scope::Scope;
use crate::selection::Subject;

type Forward = Rc<dyn cutover_backend::PortForward>;

pub async fn run(flags: PortForward, options: &Options, output: &Output) -> CommandResult {
    let Ports { local, remote } = flags.ports;
    let selection = Selection { selector: Some(flags.selector) };
    let scope = Scope::new(options, Subject::ToChange(selection), Duration::ZERO, output)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(|error| {
        let message = format!("cannot listen on port {local} of this machine: {}", error.kind());
        Failure::new(Code::PortTaken, message)
            .hint(format!("put another before the colon, or let `0:{remote}` pick a free one"))
    })?;
    let address = listener.local_addr().map_err(Failure::from)?;
    let forward = Forward::from(scope.backend.port_forward(&scope.selector, remote).await?);
    let service = forward.service();
    output.clear();
    print(if output.is_json {
        json!({"address": address, "port": address.port(), "service": service, "remote_port": remote})
            .to_string()
    } else {
        format!("forwarding {address} to port {remote} of {service}; Ctrl-C ends it")
    });
    LocalSet::new().run_until(accept(listener, forward, output)).await
}

async fn accept(listener: TcpListener, forward: Forward, output: &Output) -> CommandResult {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(spawn_local(carry(client, forward.clone(), output.clone()))),
            // It may have run out of files, until a connection ends.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn carry(mut client: TcpStream, forward: Forward, output: Output) {
    client.set_nodelay(true).ok();
    if let Err(error) = forward.carry(&mut client).await {
        // With a reset, the client does not take what it has got for the whole.
        client.set_zero_linger().ok();
        let Failure { message, hint, .. } = error.summary();
        let hint = hint.map(|hint| format!("\n  hint: {hint}")).unwrap_or_default();
        output
            .note(output.hints.complete(&format!("warning: a connection failed: {message}{hint}")));
    }
}
