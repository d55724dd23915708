//! `port-forward`.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;

use cutover_testkit::{Endpoint, FreePort, Local, Project, Running, Value, until};

use crate::ARTIFACTS;

/// The command, and the address that it says it listens on.
fn forward(project: &Project, port: u16) -> (Running, SocketAddr) {
    let running = project.start(&format!("port-forward hello 0:{port} --json"));
    running.wait_for("}\n");
    let printed = running.printed();
    let line = printed.lines().find(|line| line.starts_with('{')).unwrap();
    let json: Value = line.parse().unwrap();
    let address: SocketAddr = json["address"].as_str().unwrap().parse().unwrap();
    assert!(address.ip().is_loopback());
    assert_eq!(json["port"], address.port());
    assert_eq!(json["remote_port"], port);
    (running, address)
}

#[test]
fn it_follows_the_service_through_a_deploy_and_a_new_agent() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.run("port-forward hello 0:8000 --json").error(1, "not_deployed");
    project.run("port-forward hello 0.0.0.0:8000").exits(2).says("127.0.0.1");
    project.set("proxy.port", 8000).deploy("v1").ok();
    let taken = format!("port-forward hello {}:8000 --json", local.listen().port());
    project.run(&taken).error(1, "port_taken");

    let (running, address) = forward(&project, 8000);
    let app = Endpoint::new(address, "any.test");
    assert_eq!(app.version(), "v1");
    project.deploy("v2").ok();
    assert_eq!(app.version(), "v2");
    local.kill_agent();
    project.deploy("v3").ok();
    assert_eq!(app.version(), "v3");

    project.run("stop").ok();
    assert!(app.try_get("/").is_err());
    running.wait_for("no replica of default.hello.web is ready");
}

#[test]
fn connections_are_whole_and_half_closed_while_one_is_stalled() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    // A process shares the host's loopback, so this stands for another port of the app.
    let port = FreePort::reserve();
    let (running, address) = forward(&project, port.address().port());
    let refused = TcpStream::connect(address).and_then(|mut client| client.read(&mut [0]));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionReset);
    running.wait_for("cannot be reached");
    let server = port.occupy();

    // Its client reads nothing, so the server must come to a stop.
    let _stalled = TcpStream::connect(address).unwrap();
    let (mut flood, _) = server.accept().unwrap();
    flood.set_nonblocking(true).unwrap();
    let mut sent = 0;
    until("the server can send no more", || {
        let before = sent;
        while let Ok(length) = flood.write(&[0; 1 << 16]) {
            sent += length;
            assert!(sent < 128 << 20, "nothing holds the server back");
        }
        sent == before
    });

    thread::scope(|scope| {
        for seed in 0..8_usize {
            scope.spawn(|| echo_at_the_end(&server));
            scope.spawn(move || {
                let bytes: Vec<_> = (0..600_000).map(|at| ((at + seed) % 251) as u8).collect();
                let (mut client, mut echo) = (TcpStream::connect(address).unwrap(), Vec::new());
                client.write_all(&bytes).unwrap();
                client.shutdown(Shutdown::Write).unwrap();
                client.read_to_end(&mut echo).unwrap();
                assert!(echo == bytes, "{} other bytes came back", echo.len());
            });
        }
    });
}

/// Answers one client, and only after that has closed its direction.
fn echo_at_the_end(server: &TcpListener) {
    let (mut client, mut bytes) = (server.accept().unwrap().0, Vec::new());
    client.read_to_end(&mut bytes).unwrap();
    client.write_all(&bytes).unwrap();
}
