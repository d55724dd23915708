//! Posts to each webhook in order, and repeats a post until the webhook is back.

use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use cutover_net::webhook::{self, Notice, Posted};
use cutover_spec::{Secret, Webhook};

use super::events::{EventKind, EventLog};
use crate::locked;

/// The most posts that wait for one webhook.
const MAX_WAITING: usize = 100;
/// The least time between two rounds of tries.
const PAUSE: Duration = Duration::from_secs(60);
/// An older post gets no further round.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);

/// Each URL has a thread of its own, since an agent that ends would wait for a blocking task.
#[derive(Default)]
pub struct Outbox {
    queues: Mutex<Vec<(Secret, SyncSender<Post>)>>,
}

struct Post {
    webhook: Webhook,
    notice: Notice,
    events: EventLog,
    queued: Instant,
}

impl Outbox {
    /// It never waits. What goes wrong is noted in `events`.
    pub fn add(&self, webhook: Webhook, notice: Notice, events: &EventLog) {
        let why = match self.queue(&webhook.url) {
            Ok(queue) => {
                let post = Post { webhook, notice, events: events.clone(), queued: Instant::now() };
                if queue.try_send(post).is_ok() {
                    return;
                }
                format!("{MAX_WAITING} posts wait for it already")
            }
            Err(error) => error.to_string(),
        };
        events.note(EventKind::Notify, None, format!("a webhook was not told: {why}"));
    }

    fn queue(&self, url: &Secret) -> std::io::Result<SyncSender<Post>> {
        let mut queues = locked(&self.queues);
        if let Some((_, queue)) = queues.iter().find(|(known, _)| known == url) {
            return Ok(queue.clone());
        }
        let (queue, waiting) = sync_channel::<Post>(MAX_WAITING);
        std::thread::Builder::new().spawn(move || waiting.into_iter().for_each(deliver))?;
        queues.push((url.clone(), queue.clone()));
        Ok(queue)
    }
}

fn deliver(Post { webhook, notice, events, queued }: Post) {
    let send = || {
        let mut last = String::new();
        let posted = webhook::post(&webhook, &notice, |why| why.clone_into(&mut last));
        (posted, last)
    };
    let note = |message: String| events.note(EventKind::Notify, None, message);
    repeat(|| queued.elapsed(), send, std::thread::sleep, note);
}

/// `send` makes one round of tries, and says why it failed. Only the first failure is noted, and the last.
fn repeat(
    age: impl Fn() -> Duration,
    mut send: impl FnMut() -> (Posted, String),
    mut wait: impl FnMut(Duration),
    mut note: impl FnMut(String),
) {
    let mut is_first = true;
    loop {
        let (pause, why) = match send() {
            (Posted::Accepted, _) => return,
            (Posted::NotNow(asked), why) if age().saturating_add(asked) < MAX_AGE => {
                (asked.max(PAUSE), why)
            }
            (_, why) => {
                note(format!("{why}; the post is given up"));
                return;
            }
        };
        if std::mem::take(&mut is_first) {
            note(format!("{why}; it is sent again later"));
        }
        wait(pause);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use cutover_spec::{NotifyEvent, WebhookFormat};

    use super::*;

    #[test]
    fn a_post_is_repeated_until_it_is_accepted_refused_or_a_day_old() {
        let not_now = |seconds: u64| Posted::NotNow(Duration::from_secs(seconds));
        let (later, given_up) = ("x; it is sent again later", "x; the post is given up");
        // The last answer repeats.
        for (answers, seconds, expected) in [
            (vec![Posted::Accepted], 0, vec![]),
            (vec![Posted::Refused], 0, vec![given_up]),
            (vec![not_now(0), not_now(3600), Posted::Accepted], 3660, vec![later]),
            (vec![not_now(0)], 86_400, vec![later, given_up]),
            (vec![not_now(u64::MAX)], 0, vec![given_up]),
        ] {
            let (age, mut notes) = (Cell::new(Duration::ZERO), Vec::<String>::new());
            let last = answers[answers.len() - 1];
            let mut answers = answers.into_iter();
            repeat(
                || age.get(),
                || (answers.next().unwrap_or(last), "x".to_owned()),
                |pause| age.set(age.get() + pause),
                |message| notes.push(message),
            );
            assert_eq!(age.get(), Duration::from_secs(seconds));
            assert_eq!(notes, expected);
        }
    }

    #[test]
    fn the_end_of_a_problem_does_not_overtake_its_beginning() {
        let server = cutover_testkit::Webhook::start("", &[503]);
        let folder = tempfile::tempdir().unwrap();
        let (outbox, events) = (Outbox::default(), EventLog::new(folder.path().to_owned()));
        for event in [NotifyEvent::Problem, NotifyEvent::Resolved] {
            let url = Secret::new(server.url.clone());
            let webhook = Webhook { url, format: WebhookFormat::Json, events: [event].into() };
            outbox.add(webhook, Notice::new(event, &"shop".parse().unwrap(), "x".into()), &events);
        }
        assert_eq!(server.post(2)["event"], "problem");
        assert_eq!(server.post(3)["event"], "resolved");
    }
}
