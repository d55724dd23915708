//! Relays the connection from the CLI to a host, to log it or to delay it.
//!
//! This binary acts as either relay when it is started as one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, process, thread};

const DELAY: &str = "--delay";
const RECORD: &str = "--record";

/// A `ProxyCommand` on which a round trip takes so much longer.
pub fn delaying(round_trip: Duration) -> String {
    format!("{} {DELAY} {} %h:%p", own_path(), round_trip.as_millis())
}

/// A script to stand in for `ssh`, which appends the lines of both directions to `log` as they pass.
pub fn recording(log: &Path) -> String {
    let log = shell_words::quote(log.to_str().unwrap());
    format!("#!/bin/sh\nexec {} {RECORD} {log} \"$@\"\n", own_path())
}

fn own_path() -> String {
    shell_words::quote(env::current_exe().unwrap().to_str().unwrap()).into_owned()
}

/// Says whether the arguments were those of a relay, which has then ended.
pub fn serve(arguments: &[String]) -> bool {
    match arguments {
        [mode, millis, address] if mode == DELAY => {
            delay(Duration::from_millis(millis.parse().unwrap()), address)
        }
        [mode, log, for_ssh @ ..] if mode == RECORD => record(log, for_ssh),
        _ => return false,
    }
    true
}

fn delay(round_trip: Duration, address: &str) {
    // TCP's own handshake.
    thread::sleep(round_trip);
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    let outward = stream.try_clone().unwrap();
    thread::spawn(move || {
        copy_late(io::stdin(), &outward, round_trip / 2).ok();
        outward.shutdown(Shutdown::Write).ok();
    });
    copy_late(stream, io::stdout(), round_trip / 2).ok();
}

/// Reading goes on while earlier bytes wait, so the delays do not add up.
fn copy_late(
    mut from: impl Read + Send + 'static,
    mut to: impl Write,
    delay: Duration,
) -> io::Result<()> {
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            sender.send((Instant::now() + delay, buffer[..count].to_vec())).ok();
        }
    });
    for (due, bytes) in in_flight {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        to.write_all(&bytes)?;
        to.flush()?;
    }
    Ok(())
}

fn record(log: &str, arguments: &[String]) {
    let open = || File::options().create(true).append(true).open(log).unwrap();
    let mut ssh = Command::new("/usr/bin/ssh");
    let mut ssh = ssh.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (input, output, calls) = (ssh.stdin.take().unwrap(), ssh.stdout.take().unwrap(), open());
    thread::spawn(move || copy_lines(io::stdin(), input, calls));
    copy_lines(output, io::stdout(), open()).ok();
    process::exit(ssh.wait().unwrap().code().unwrap_or(255));
}

/// A line is logged before it is passed on, so none comes before its cause.
fn copy_lines(from: impl Read, mut to: impl Write, mut log: File) -> io::Result<()> {
    for line in BufReader::new(from).lines() {
        let line = line? + "\n";
        log.write_all(line.as_bytes())?;
        to.write_all(line.as_bytes())?;
        to.flush()?;
    }
    Ok(())
}
