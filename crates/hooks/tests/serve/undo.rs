//! Undos, through every way in which a connection ends.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use cutover_protocol::Code;
use cutover_protocol::call::SILENCE_LIMIT;
use cutover_protocol::hooks::{ListUndos, RecoverUndos, RegisterUndo, RunUndo, Task, Undo};

use crate::cli::{Cli, Machine, skip, until};

pub fn undo(host: Option<&str>, task: Task) -> Undo {
    let (service, host) =
        ("default.shop.web".parse().unwrap(), host.map(|host| host.parse().unwrap()));
    Undo { service, host, step: "take out".into(), task, retries: 0, delay: Duration::ZERO }
}

async fn owe(cli: &mut Cli, number: u64, host: Option<&str>, task: Task) {
    cli.ask(RegisterUndo { number, undo: undo(host, task) }).await.unwrap();
}

fn recover(host: &str) -> RecoverUndos {
    let (service, hosts) = ("default.shop.web".parse().unwrap(), vec![host.parse().unwrap()]);
    RecoverUndos { service, hosts, undos: Vec::new() }
}

/// As if its process were killed.
async fn kill(cli: Cli) {
    cli.runner.abort();
    cli.runner.await.unwrap_err();
}

#[tokio::test]
async fn an_undo_is_private_on_disk_until_it_has_run_once() {
    let machine = Machine::new();
    let (mut cli, mut other) = (machine.connect(), machine.connect());
    assert_eq!(other.ask(ListUndos {}).await.unwrap(), []);
    assert!(!machine.path("steps").exists());
    owe(&mut cli, 1, Some("h1"), machine.script("echo replaced >>log")).await;
    owe(&mut cli, 1, Some("h1"), machine.script("echo paid | tee -a log")).await;
    let files = || std::fs::read_dir(machine.path("steps")).unwrap().map(Result::unwrap);
    assert!(files().all(|file| file.metadata().unwrap().permissions().mode() & 0o777 == 0o600));
    let [owed] = &other.ask(ListUndos {}).await.unwrap()[..] else { panic!() };
    assert!(owed.is_attended && owed.step == "take out" && owed.failure.is_none());

    let paying = cli.start(RunUndo { number: 1 }).await;
    let (lines, result) = cli.finish(paying).await;
    assert_eq!((&*lines[0].text, result), ("paid", Ok(())));
    cli.ask(RunUndo { number: 1 }).await.unwrap();
    cli.ask(RunUndo { number: 2 }).await.unwrap_err();
    cli.close().await;
    assert_eq!((&*machine.read("log"), files().count()), ("paid\n", 0));
}

#[tokio::test]
async fn an_undo_that_cannot_be_stored_is_refused() {
    let machine = Machine::new();
    machine.touch("steps");
    let undo = undo(None, machine.script("true"));
    let failure = machine.connect().ask(RegisterUndo { number: 1, undo }).await.unwrap_err();
    assert!(failure.message.starts_with("could not store its undo: "), "{failure}");
}

#[tokio::test]
async fn at_the_end_tasks_stop_then_hosts_are_paid_side_by_side_newest_first() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let undos = [
        (None, "echo deploy >>log"),
        (None, "echo batch >>log"),
        (Some("h1"), "echo h1 old >>log"),
        (Some("h2"), "await h1; echo h2 >>log; touch h2"),
        (Some("h1"), "touch h1; await h2; echo h1 new >>log"),
    ];
    for (number, (host, script)) in (0..).zip(undos) {
        owe(&mut cli, 9 - number, host, machine.script(script)).await;
    }
    let step = "trap 'sleep 0.2; echo task >>log; exit' TERM; echo >started; await never";
    cli.begin(machine.script(step)).await;
    machine.until_written("started").await;
    cli.close().await;
    assert_eq!(machine.read("log"), "task\nh2\nh1 new\nh1 old\nbatch\ndeploy\n");
}

#[tokio::test]
async fn pings_keep_a_runner_and_silence_ends_it_though_nobody_reads() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    owe(&mut cli, 1, Some("h1"), machine.script("echo >paid")).await;
    for _ in 0..6 {
        skip(SILENCE_LIMIT / 4).await;
        cli.ping().await;
    }
    assert!(!machine.path("paid").exists());

    owe(&mut cli, 2, Some("h2"), machine.script("seq 50000; echo >chatted")).await;
    cli.begin(machine.script("echo >started; yes")).await;
    cli.start(RunUndo { number: 2 }).await;
    machine.until_written("chatted").await;
    machine.until_written("started").await;
    skip(SILENCE_LIMIT).await;
    cli.runner_ends().await;
    assert!(machine.path("paid").exists());
}

#[tokio::test]
async fn a_payment_in_progress_runs_to_its_end_once() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    owe(&mut cli, 1, Some("h1"), machine.script("echo began >>log; await go; echo ended >>log"))
        .await;
    owe(&mut cli, 2, Some("h2"), machine.script("touch go")).await;
    cli.start(RunUndo { number: 1 }).await;
    machine.until_written("log").await;
    cli.close().await;
    assert_eq!(machine.read("log"), "began\nended\n");
}

#[tokio::test]
async fn an_undo_that_fails_its_retries_stays_for_a_later_runner() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let task = machine.script("echo try >>log; test -e mended || exit 7");
    let cutover_protocol::hooks::Work::Run(script) = task.work.clone() else { unreachable!() };
    let recover = |host| RecoverUndos { undos: vec![script.clone()], ..recover(host) };
    cli.ask(RegisterUndo { number: 1, undo: Undo { retries: 2, ..undo(Some("h1"), task) } })
        .await
        .unwrap();
    let failure = cli.ask(RunUndo { number: 1 }).await.unwrap_err();
    assert_eq!((failure.code, &*failure.message), (Code::UndoFailed, "exited with code 7"));
    let listed = cli.ask(ListUndos {}).await.unwrap();
    assert!(!listed[0].is_attended && listed[0].failure == Some(failure.message));
    cli.close().await;
    assert_eq!(machine.read("log"), "try\n".repeat(3));

    let mut cli = machine.connect();
    assert_eq!(cli.ask(recover("h1")).await.unwrap(), listed);
    machine.touch("mended");
    assert_eq!(cli.ask(recover("h1")).await.unwrap()[0].failure, None);
    assert_eq!(cli.ask(ListUndos {}).await.unwrap(), []);
    assert_eq!(machine.read("log"), "try\n".repeat(7));
}

#[tokio::test]
async fn recovery_runs_a_killed_runners_undos_for_these_hosts_only() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    for (number, host) in (0..).zip([None, Some("h1"), Some("h2")]) {
        let script = format!("echo {} >>log", host.unwrap_or("none"));
        owe(&mut cli, number, host, machine.script(&script)).await;
    }
    let other =
        Undo { service: "default.shop.api".parse().unwrap(), ..undo(None, machine.script("true")) };
    cli.ask(RegisterUndo { number: 3, undo: other }).await.unwrap();
    kill(cli).await;

    let mut cli = machine.connect();
    owe(&mut cli, 0, Some("h1"), machine.script("echo own >>log")).await;
    assert_eq!(cli.ask(recover("h1")).await.unwrap().len(), 2);
    assert_eq!(machine.read("log"), "h1\nnone\n");
    let left = cli.ask(ListUndos {}).await.unwrap();
    assert_eq!(left.iter().map(|it| it.is_attended).collect::<Vec<_>>(), [false, false, true]);
}

#[tokio::test]
async fn recovery_waits_for_a_living_runner_but_not_for_ever() {
    let machine = Machine::new();
    let (mut first, mut second) = (machine.connect(), machine.connect());
    owe(&mut first, 1, Some("h1"), machine.script("echo paid >>log")).await;
    let recovering = second.start(recover("h1")).await;
    assert!(second.is_waiting(&recovering).await);
    for _ in 0..18 {
        skip(Duration::from_secs(5)).await;
        first.ping().await;
        second.ping().await;
    }
    let failure = second.finish(recovering).await.1.unwrap_err();
    assert_eq!(failure.code, Code::Locked);
    assert!(failure.message.contains("has yet to undo `take out` for h1"), "{failure}");

    let recovering = second.start(recover("h1")).await;
    assert!(second.is_waiting(&recovering).await);
    first.hang_up();
    assert_eq!(second.finish(recovering).await.1.unwrap(), []);
    until("the first runner ends", async || first.runner.is_finished()).await;
    assert_eq!(machine.read("log"), "paid\n");
}

#[tokio::test]
async fn winding_up_pays_orphans_and_removes_the_folder_whatever_fails() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    owe(&mut cli, 1, Some("h1"), machine.script("echo paid >>log")).await;
    owe(&mut cli, 2, Some("h1"), machine.script("false")).await;
    kill(cli).await;
    machine.touch("steps/damaged.json");
    let failure = machine.connect().ask(ListUndos {}).await.unwrap_err();
    assert!(failure.code == Code::StateDamaged && failure.message.contains("damaged.json"));
    for _ in 0..2 {
        cutover_hooks::run_leftover_undos(&machine.path("steps")).await.unwrap();
        assert!(machine.read("log") == "paid\n" && !machine.path("steps").exists());
    }
}
