//! `wait_for` steps.

use cutover_protocol::hooks::Work;
use cutover_spec::WaitCondition;
use tokio::net::TcpSocket;

use crate::cli::{Machine, brief, with};

#[tokio::test]
async fn a_port_is_awaited_until_it_opens_or_closes() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let task = |is_open| {
        let awaited = WaitCondition::Port { host: "${HOST}".into(), port, is_open };
        with(machine.task(Work::WaitFor(awaited)), &[("HOST", "127.0.0.1")])
    };
    cli.perform(task(false)).await.unwrap();
    let failure = cli.perform(brief(task(true))).await.unwrap_err();
    assert_eq!(failure.message, format!("port {port} of 127.0.0.1 did not open within 200ms"));

    let opening = cli.begin(task(true)).await;
    assert!(cli.is_waiting(&opening).await);
    let listener = socket.listen(1000).unwrap();
    cli.finish(opening).await.1.unwrap();

    let closing = cli.begin(task(false)).await;
    assert!(cli.is_waiting(&closing).await);
    drop(listener);
    cli.finish(closing).await.1.unwrap();
}

#[tokio::test]
async fn a_path_is_awaited_until_it_appears_or_goes() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let task = |exists| {
        let awaited = WaitCondition::Path { path: "$NAME.flag".into(), exists };
        with(machine.task(Work::WaitFor(awaited)), &[("NAME", "a b")])
    };
    cli.perform(task(false)).await.unwrap();
    let appearing = cli.begin(task(true)).await;
    assert!(cli.is_waiting(&appearing).await);
    machine.touch("a b.flag");
    cli.finish(appearing).await.1.unwrap();
    let failure = cli.perform(brief(task(false))).await.unwrap_err();
    assert!(failure.message.ends_with("/a b.flag did not go away within 200ms"), "{failure}");
}
