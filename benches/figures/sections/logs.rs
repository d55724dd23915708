//! Measures a search of a gigabyte of kept logs, against `zstdcat | grep` on the same files.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cutover_logs::{Entry, Source, Store};
use cutover_spec::ReplicaName;
use cutover_testkit::Local;
use jiff::Timestamp;
use rustix::net::sockopt::socket_peercred;

use crate::ARTIFACTS;
use crate::page::{MEGABYTES, RATIO, Report, SECONDS, Target};
use crate::process::Process;
use crate::sampling::{time, warm_medians};

/// Of the lines with their times, before compression.
const BYTES: usize = 1_000_000_000;
const PATTERNS: [(&str, &str); 2] =
    [("A word", "OperationalError"), ("An expression", "order [0-9]+ (failed|refused)")];

pub fn measure(samples: usize) -> Report {
    let local = Local::new(*ARTIFACTS);
    let mut project = local.project("hello");
    project.set("logs.size", "2G").deploy("v1").ok();
    local.kill_agent();
    let folder = local.home().join("processes/logs/default.hello.web");
    fill(&folder);
    project.deploy("v2").ok();
    let socket = UnixStream::connect(local.home().join("processes/agent.sock")).unwrap();
    let agent = Process::here(socket_peercred(socket).unwrap().pid.as_raw_nonzero().get() as u32);
    let before = agent.megabytes("VmHWM").unwrap();

    let (mut report, mut rows) = (Report::default(), Vec::new());
    for (name, pattern) in PATTERNS {
        let [ours, theirs] = warm_medians(samples, |_| {
            let (mut found, mut expected) = (0, 0);
            let search = format!("logs --grep '{pattern}'");
            let ours = time(|| found = project.run(&search).ok().lines().len());
            let theirs = time(|| expected = zstdcat_grep(&folder, pattern));
            assert!(found == expected && found > 0, "{found} lines, and {expected} by grep");
            [ours, theirs]
        });
        rows.push([name.to_owned(), SECONDS.show(ours), SECONDS.show(theirs)]);
        report.bars(name, SECONDS, &[("cutover", ours)], &[("zstdcat and grep", theirs)]);
        let what = format!("{name}, against `zstdcat` and `grep`");
        report.target(Target::at_most(1.5, RATIO, &what, ours / theirs));
    }
    report.table(["Pattern", "`cutover logs --grep`", "`zstdcat` and `grep`"], rows);
    let peaks = [("Before", before), ("After", agent.megabytes("VmHWM").unwrap())];
    report.table(
        ["The searches", "The agent's peak memory"],
        peaks.map(|(when, peak)| [when.to_owned(), MEGABYTES.show(peak)]),
    );
    report
}

fn zstdcat_grep(folder: &Path, pattern: &str) -> usize {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"zstdcat *.zst | grep -E "$1""#, "sh", pattern]);
    let output = shell.current_dir(folder).env("LC_ALL", "C").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().count()
}

/// Writes an access log of four replicas, in which one line in 10,000 is an error.
fn fill(folder: &Path) {
    let sources = [1, 2, 3, 4].map(|index| Source {
        name: ReplicaName::observed(format!("default.hello.web.v0.{index}")),
        revision: "v0".parse().unwrap(),
        index: Some(index),
    });
    let (mut store, mut random) = (Store::open(folder.into()), fastrand::Rng::with_seed(0));
    let (mut at, mut bytes) = (Timestamp::now() - Duration::from_hours(24), 0);
    while bytes < BYTES {
        let order = random.u32(..1_000_000);
        let text = match random.u32(..10_000) {
            0 => format!("django.db.utils.OperationalError: order {order} failed"),
            _ => format!(
                r#"10.0.{}.{} - - [{}] "GET /orders/{order} HTTP/1.1" 200 {} "-" "Mozilla/5.0 (X11; Linux x86_64)""#,
                random.u8(..),
                random.u8(..),
                at.strftime("%d/%b/%Y:%H:%M:%S +0000"),
                random.u16(..),
            ),
        };
        bytes += text.len() + "2026-01-31T12:00:00.000000000Z \n".len();
        at += Duration::from_nanos(random.u64(..20_000_000));
        store.push(&sources[random.usize(..4)], &Entry { time: at, text, is_probe: false });
    }
    store.maintain(at);
}
