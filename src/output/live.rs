//! On a terminal: each finished phase scrolls up, above one spinning line for each host that says what
//! it is doing now.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cutover_fleet::{Place, StepNews};
use cutover_wire::Progress;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::wording;

const DONE: &str = "done";

#[derive(Default)]
pub struct Live {
    display: MultiProgress,
    /// A host gets its line with its first event, so that nothing draws over a prompt of `ssh`.
    lines: Mutex<BTreeMap<Place, ProgressBar>>,
}

/// What a host goes on to after a phase, or None if the event is itself a phase under way.
fn next_phase(progress: &Progress) -> Option<&'static str> {
    Some(match progress {
        Progress::Uploading { .. }
        | Progress::WaitingForLock { .. }
        | Progress::Pulling { .. }
        | Progress::WaitingForRoom { .. }
        | Progress::Rolling { .. }
        | Progress::Transferred { .. }
        | Progress::Starting { .. } => return None,
        Progress::Running { .. } => "health gate",
        Progress::Shifted { .. } => "verifying",
        Progress::Swapped => "draining the old replicas",
        Progress::StopsFirst { .. } | Progress::OldLeaving { .. } => "stopping",
        Progress::OldStopped
        | Progress::WentBack { .. }
        | Progress::Held
        | Progress::OnStandby { .. }
        | Progress::Halted
        | Progress::Deleted => DONE,
        _ => "waiting for the others",
    })
}

impl Live {
    fn lines(&self) -> MutexGuard<'_, BTreeMap<Place, ProgressBar>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The host's line, with its clock reset.
    fn line(&self, place: &Place) -> ProgressBar {
        let mut lines = self.lines();
        let line = lines.entry(place.clone()).or_insert_with(|| {
            let style = ProgressStyle::with_template(
                "{spinner:.cyan} {prefix:.bold} {elapsed:>3.dim} {wide_msg}",
            );
            let line =
                self.display.add(ProgressBar::new_spinner().with_prefix(wording::place(place)));
            line.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            line.enable_steady_tick(Duration::from_millis(80));
            line
        });
        line.reset_elapsed();
        line.clone()
    }

    /// A host that waits for nothing has no line.
    fn rest(&self, place: &Place) {
        self.lines().remove(place).iter().for_each(ProgressBar::finish_and_clear);
    }

    pub fn show_step(&self, place: &Place, step: &str, news: &StepNews) {
        match news {
            StepNews::Said(_) => {}
            StepNews::Began
            | StepNews::Attached
            | StepNews::Retrying { .. }
            | StepNews::Failing(_) => self.line(place).set_message(step.to_owned()),
            _ => {
                self.rest(place);
            }
        }
    }

    pub fn show(&self, place: &Place, progress: &Progress) {
        let line = self.line(place);
        let is_alone = self.lines().len() == 1;
        match next_phase(progress) {
            None => line.set_message(wording::progress(progress)),
            Some(next) => {
                line.set_message(if is_alone && next.starts_with("waiting") {
                    "working"
                } else {
                    next
                });
                self.above(&format!("{} {}", wording::place(place), wording::progress(progress)));
                if next == DONE {
                    self.rest(place);
                }
            }
        }
    }

    pub fn above(&self, text: &str) {
        self.display.suspend(|| super::tell(text));
    }

    pub fn end(&self) {
        std::mem::take(&mut *self.lines()).values().for_each(ProgressBar::finish_and_clear);
    }
}
