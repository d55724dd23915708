//! Turns a command's events and outcome into a live display, plain lines or JSON.

mod crossing;
mod failed;
mod hints;
mod live;
mod question;
mod table;
mod wording;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cutover_dashboard::Teller;
use cutover_fleet::{EventSink, ProgressEvent};
use cutover_protocol::{Code, Failure, Progress};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::crossing::{host_table, still_out};
pub use self::failed::Failed;
pub use self::hints::Hints;
use self::live::Live;
pub use self::table::table;
pub use self::wording::{file_changed, size, time};
use crate::arguments::Options;
use crate::certificates::MissingCertificates;
pub use cutover_backend::{age, listed, word};

/// What a command found or did, for programs and for people.
#[derive(Default)]
pub struct Done {
    pub data: Value,
    pub lines: Vec<String>,
    /// That of the user's own command, for `exec` and `run`.
    pub exit_code: u8,
}

impl Done {
    pub fn new(data: impl Serialize, lines: impl IntoIterator<Item = String>) -> Self {
        Self {
            data: serde_json::to_value(data).unwrap_or_default(),
            lines: lines.into_iter().collect(),
            exit_code: 0,
        }
    }
}

/// What a command's events have shown, which its outcome does not say.
#[derive(Default)]
struct Seen {
    has_rolled: AtomicBool,
    went_back: AtomicBool,
    missing_certificates: MissingCertificates,
}

impl Seen {
    fn note(&self, event: &ProgressEvent) {
        let flag = match event {
            ProgressEvent::Host(_, Progress::WentBack { is_deployed: true, .. })
            | ProgressEvent::Returning { .. } => &self.went_back,
            ProgressEvent::Host(
                _,
                Progress::Starting { .. } | Progress::Swapped | Progress::OldStopped,
            ) => &self.has_rolled,
            ProgressEvent::Host(place, Progress::Certificate(status)) => {
                return self.missing_certificates.note(&place.host, status);
            }
            _ => return,
        };
        flag.store(true, Ordering::Relaxed);
    }
}

pub struct Output {
    pub command: &'static str,
    pub is_json: bool,
    pub hints: Hints,
    live: Option<Arc<Live>>,
    /// Somebody at a terminal can answer a question.
    is_attended: bool,
    /// Takes the plain lines that are not data.
    tell: Teller,
    seen: Arc<Seen>,
}

/// Prints data, and says whether anybody still reads it.
pub fn print(line: impl std::fmt::Display) -> bool {
    writeln!(std::io::stdout(), "{line}").is_ok()
}

pub fn term_can_draw() -> bool {
    std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// A closed error stream must not end a deploy.
fn tell(line: impl std::fmt::Display) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

impl Output {
    pub fn new(command: &'static str, options: &Options) -> Self {
        let can_draw = std::io::stderr().is_terminal() && term_can_draw();
        Self {
            command,
            is_json: options.json,
            hints: Hints::new(options),
            live: can_draw.then(Arc::default),
            is_attended: std::io::stdin().is_terminal()
                && std::io::stderr().is_terminal()
                && !options.json,
            tell: Arc::new(tell),
            seen: Arc::default(),
        }
    }

    /// For a command that a page has started.
    pub fn redirected(command: &'static str, options: &Options, tell: Teller) -> Self {
        Self { is_json: false, live: None, is_attended: false, tell, ..Self::new(command, options) }
    }

    /// Whether a host has given a change up, and returned to what it ran.
    pub fn went_back(&self) -> bool {
        self.seen.went_back.load(Ordering::Relaxed)
    }

    /// Whether any replica was started or replaced.
    pub fn has_rolled(&self) -> bool {
        self.seen.has_rolled.load(Ordering::Relaxed)
    }

    pub fn missing_certificates(&self) -> &MissingCertificates {
        &self.seen.missing_certificates
    }

    /// As [`Self::finish`], with all that there is to say in one stream.
    pub fn recount(self, outcome: Result<Done, Failed>) -> u8 {
        let (lines, code) = match outcome.map_err(|failed| failed.with_hints(&self.hints)) {
            Ok(done) => (done.lines, done.exit_code),
            Err(failed) => ([failed.findings(), failed.lines()].concat(), failed.exit_code()),
        };
        lines.into_iter().for_each(&*self.tell);
        code
    }

    pub fn sink(&self) -> EventSink {
        let (live, hints) = (self.live.clone(), self.hints.clone());
        let (tell, seen) = (self.tell.clone(), self.seen.clone());
        let show = move |event| match (&live, &event) {
            (Some(live), ProgressEvent::Host(place, progress)) => live.show(place, progress),
            (Some(live), ProgressEvent::Supply(news)) => live.show_supply(news),
            (Some(live), ProgressEvent::Step { place, step, news, .. }) => {
                live.show_step(place, step, news);
                live.above(&wording::event(&event, &hints));
            }
            (Some(live), _) => live.above(&wording::event(&event, &hints)),
            (None, ProgressEvent::Host(_, Progress::Shipping { sent: 1.., .. })) => {}
            (None, _) => tell(wording::event(&event, &hints)),
        };
        Arc::new(move |event| {
            seen.note(&event);
            show(event);
        })
    }

    /// Takes the live display off the terminal.
    pub fn clear(&self) {
        self.live.iter().for_each(|live| live.end());
    }

    /// A line for the user that is not data.
    pub fn note(&self, line: impl std::fmt::Display) {
        self.clear();
        (self.tell)(line.to_string());
    }

    pub fn finish(self, outcome: Result<Done, Failed>) -> ExitCode {
        self.clear();
        let outcome = outcome.map_err(|failed| failed.with_hints(&self.hints));
        if self.is_json {
            print(match &outcome {
                Ok(done) => json!({"ok": true, "command": self.command, "data": done.data}),
                Err(failed) => {
                    json!({"ok": false, "command": self.command, "error": failed.json()})
                }
            });
        } else {
            let lines = outcome.as_ref().map_or_else(Failed::findings, |done| done.lines.clone());
            // What was found or done comes last, so that a group's report ends the output.
            outcome.as_ref().err().iter().flat_map(|failed| failed.lines()).for_each(tell);
            lines.iter().all(print);
        }
        ExitCode::from(outcome.map_or_else(|failed| failed.exit_code(), |done| done.exit_code))
    }
}

/// Shows help, or an error in the arguments, as JSON where that was asked for.
pub fn usage(error: &clap::Error) -> ExitCode {
    let words: Vec<_> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    if !error.use_stderr() || !words.iter().any(|word| word == "--json") {
        error.exit();
    }
    let known = <crate::arguments::Arguments as clap::CommandFactory>::command();
    let command = words.iter().find(|word| known.find_subcommand(word).is_some());
    let text = error.to_string();
    let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    let failed = Failed::from(Failure::new(
        Code::Usage,
        message.split_whitespace().collect::<Vec<_>>().join(" "),
    ));
    print(json!({"ok": false, "command": command, "error": failed.json()}));
    ExitCode::from(failed.exit_code())
}
