//! `run` steps.

use std::time::Duration;

use cutover_protocol::Code;
use cutover_protocol::hooks::{Cancel, MAX_OUTPUT, RunTask, Task};

use crate::cli::{Machine, brief, skip, until, with};

/// A shell with a child, which ignores TERM.
const STUBBORN: &str = "sh -c 'trap \"\" TERM; echo $$ >child; exec sleep 100' & wait";

#[tokio::test]
async fn lines_are_streamed_and_only_standard_output_is_kept() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let step = cli.begin(machine.script(r"echo one; printf careful >&2; printf 'two\r\n\n'")).await;
    let (lines, output) = cli.finish(step).await;
    let said = |is_diagnostic| {
        lines
            .iter()
            .filter(|it| it.is_diagnostic == is_diagnostic)
            .map(|it| &*it.text)
            .collect::<Vec<_>>()
    };
    assert_eq!(said(false), ["one", "two", ""]);
    assert_eq!(said(true), ["careful"]);
    assert_eq!(output.unwrap().0.unwrap(), "one\ntwo");
}

#[tokio::test]
async fn a_value_stays_text_and_there_is_no_input() {
    let machine = Machine::new();
    let value = "$(touch spliced); 'a' \"b\"\nc";
    let task = with(machine.script(r#"cat; printf %s "$VALUE""#), &[("VALUE", value)]);
    assert_eq!(machine.connect().perform(task).await.unwrap().unwrap(), value);
    assert!(!machine.path("spliced").exists());
}

#[tokio::test]
async fn a_failure_says_how_it_ended_and_has_the_last_lines() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let failure = cli.perform(machine.script("seq 100; exit 3")).await.unwrap_err();
    assert_eq!((failure.code, &*failure.message), (Code::StepFailed, "exited with code 3"));
    assert_eq!(failure.details, (81..=100).map(|n| n.to_string()).collect::<Vec<_>>());

    let failure = cli.perform(machine.script("kill -9 $$")).await.unwrap_err();
    assert_eq!(failure.message, "was killed by signal 9");
    let failure = cli.perform(brief(machine.script("sleep 100"))).await.unwrap_err();
    assert_eq!(failure.message, "did not end within 200ms");
    let task = Task { workdir: Some(machine.path("gone")), ..machine.script("true") };
    assert!(cli.perform(task).await.unwrap_err().message.contains("/gone: No such file"));
}

#[tokio::test]
async fn output_is_bounded_and_no_line_is_lost() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let letters = |count| machine.script(&format!(r"head -c {count} /dev/zero | tr '\0' x; echo"));
    assert_eq!(cli.perform(letters(MAX_OUTPUT)).await.unwrap().unwrap().len(), MAX_OUTPUT);
    let step = cli.begin(letters(MAX_OUTPUT + 1)).await;
    let (lines, output) = cli.finish(step).await;
    assert_eq!(output.unwrap().0, None);
    assert_eq!(lines.len(), 1);
    assert_eq!(lines[0].text, "x".repeat(4096) + "…");
    for binary in [r"printf '\377'", r"printf 'a\0b'"] {
        assert_eq!(cli.perform(machine.script(binary)).await.unwrap(), None);
    }

    let step = cli.begin(machine.script("seq 20000")).await;
    let (lines, _) = cli.finish(step).await;
    assert!(lines.iter().map(|line| line.text.parse::<u32>().unwrap()).eq(1..=20000));
}

#[tokio::test]
async fn cancel_answers_once_the_whole_group_is_gone() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let task = machine.script(&format!("trap 'echo >asked' TERM; {STUBBORN}"));
    let step = cli.start(RunTask { ticket: 7, task }).await;
    machine.until_written("child").await;
    cli.ask(Cancel { ticket: 7 }).await.unwrap();
    assert!(machine.path("asked").exists() && !machine.runs("child"));
    assert_eq!(cli.finish(step).await.1.unwrap_err().message, "was cancelled");
    cli.ask(Cancel { ticket: 7 }).await.unwrap();
}

#[tokio::test]
async fn a_time_out_ends_the_whole_group() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let task = Task { timeout: Duration::from_secs(15), ..machine.script(STUBBORN) };
    let step = cli.begin(task).await;
    machine.until_written("child").await;
    cli.ping().await;
    skip(Duration::from_secs(15)).await;
    cli.ping().await;
    assert_eq!(cli.finish(step).await.1.unwrap_err().message, "did not end within 15s");
    assert!(!machine.runs("child"));
}

#[tokio::test]
async fn a_child_in_the_background_outlives_a_success_and_the_runner_and_may_go_on_printing() {
    let machine = Machine::new();
    let mut cli = machine.connect();
    let task = machine.script("(await go; seq 50000 && seq 9 >&2 && echo >alive) & echo started");
    assert_eq!(cli.perform(task).await.unwrap().unwrap(), "started");
    cli.close().await;
    machine.touch("go");
    machine.until_written("alive").await;
}

#[tokio::test]
async fn a_child_in_the_background_does_not_outlive_a_failure() {
    let machine = Machine::new();
    let task = machine.script("sleep 100 & echo $! >child; exit 1");
    machine.connect().perform(task).await.unwrap_err();
    until("the child is gone", async || !machine.runs("child")).await;
}
