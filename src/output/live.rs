//! Draws progress on a terminal: finished phases scroll up, above a spinner for each host.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cutover_fleet::{BuildEvent, EventSource, HookEvent};
use cutover_protocol::Progress;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::progress;

const DONE: &str = "done";
const SPINNER: &str = "{spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}";
const BAR: &str = "{spinner:.cyan} {prefix:.bold} shipping {wide_bar:.cyan/dim} {bytes}/{total_bytes} {eta:>3.dim}";

#[derive(Default)]
pub struct Live {
    display: MultiProgress,
    /// A host gets its line with its first event, so that nothing draws over a prompt of `ssh`.
    lines: Mutex<BTreeMap<EventSource, ProgressBar>>,
    /// The line of a build or a push.
    own: Mutex<Option<ProgressBar>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

/// What a host goes on to after a phase, or None if the event is itself a phase under way.
fn next_phase(progress: &Progress) -> Option<&'static str> {
    Some(match progress {
        Progress::Uploading { .. }
        | Progress::WaitingForLock { .. }
        | Progress::Pulling { .. }
        | Progress::Shipping { .. }
        | Progress::Loading
        | Progress::WaitingForRoom { .. }
        | Progress::Rolling { .. }
        | Progress::Transferred { .. }
        | Progress::Starting { .. } => return None,
        Progress::Running { .. } => "health gate",
        Progress::Shifted { .. } => "verifying",
        Progress::Swapped => "draining the old replicas",
        Progress::StopsFirst { .. } | Progress::OldLeaving { .. } => "stopping",
        Progress::OldStopped
        | Progress::PodsLeaving { .. }
        | Progress::WentBack { .. }
        | Progress::Held
        | Progress::OnStandby { .. }
        | Progress::Halted
        | Progress::Deleted => DONE,
        _ => "waiting for the others",
    })
}

impl Live {
    fn lines(&self) -> MutexGuard<'_, BTreeMap<EventSource, ProgressBar>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spinner(&self, prefix: String) -> ProgressBar {
        let line = self.display.add(ProgressBar::new_spinner().with_prefix(prefix));
        line.set_style(style(SPINNER));
        line.enable_steady_tick(Duration::from_millis(80));
        line
    }

    /// The host's line, with its clock reset.
    fn line(&self, place: &EventSource) -> ProgressBar {
        let mut lines = self.lines();
        let line =
            lines.entry(place.clone()).or_insert_with(|| self.spinner(progress::place(place)));
        line.set_style(style(SPINNER));
        line.reset_elapsed();
        line.clone()
    }

    /// A host that waits for nothing has no line.
    fn rest(&self, place: &EventSource) {
        self.lines().remove(place).iter().for_each(ProgressBar::finish_and_clear);
    }

    pub fn show_step(&self, place: &EventSource, step: &str, news: &HookEvent) {
        match news {
            HookEvent::Said(_) => {}
            HookEvent::Began
            | HookEvent::Attached
            | HookEvent::Retrying { .. }
            | HookEvent::Failing(_) => self.line(place).set_message(step.to_owned()),
            _ => {
                self.rest(place);
            }
        }
    }

    /// The engine's lines pass through one line. A failure shows the last of them.
    pub fn show_supply(&self, news: &BuildEvent) {
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        match news {
            BuildEvent::Said(text) => own.iter().for_each(|line| line.set_message(text.clone())),
            BuildEvent::Building { .. } | BuildEvent::Pushing { .. } => {
                *own = Some(self.spinner(progress::supply(news)));
            }
            _ => {
                own.take().iter().for_each(ProgressBar::finish_and_clear);
                self.above(&progress::supply(news));
            }
        }
    }

    pub fn show(&self, place: &EventSource, progress: &Progress) {
        if let Progress::Shipping { sent, total } = *progress {
            if sent == 0 {
                let line = self.line(place);
                line.reset();
                line.set_length(total);
                line.set_style(style(BAR));
            }
            return self.lines().get(place).into_iter().for_each(|line| line.set_position(sent));
        }
        let line = self.line(place);
        let is_alone = self.lines().len() == 1;
        match next_phase(progress) {
            None => line.set_message(progress::progress(progress)),
            Some(next) => {
                line.set_message(if is_alone && next.starts_with("waiting") {
                    "working"
                } else {
                    next
                });
                self.above(&format!("{} {}", progress::place(place), progress::progress(progress)));
                if next == DONE {
                    self.rest(place);
                }
            }
        }
    }

    pub fn above(&self, text: &str) {
        self.display.suspend(|| super::streams::eprint(text));
    }

    pub fn end(&self) {
        let own = self.own.lock().unwrap_or_else(PoisonError::into_inner).take();
        own.iter().for_each(ProgressBar::finish_and_clear);
        std::mem::take(&mut *self.lines()).values().for_each(ProgressBar::finish_and_clear);
    }
}
