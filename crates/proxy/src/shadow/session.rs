//! Runs one shadow step of one service, on a thread that serves no client and ends with the step.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cutover_plan::analysis::shadow::{Answer, RoundReport, Schedule, Source, Ticket};
use cutover_plan::analysis::shown_path;
use cutover_protocol::proxy::{ShadowRound, Target};
use cutover_spec::below;
use hyper::Request;
use hyper::http::request::Parts;
use jiff::Timestamp;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, sleep_until};

use super::exchange::ask;
use super::redact::without_credentials;

/// With no round for this long, the command has gone.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// Users' requests go only to replicas that the agent has named this recently, since the address of
/// one that is removed may pass to another app.
const ADDRESS_LIFE: Duration = Duration::from_secs(1);
/// The pause after each live request. Under heavy traffic the queue is then full, and the workers
/// spend nothing on copies that would not be sent.
const LIVE_PAUSE: Duration = Duration::from_millis(1);
const LIVE_QUEUE: usize = 32;
/// The new revision gets this, and [`PATIENCE_FACTOR`] times what the old one took.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const PATIENCE_FACTOR: u32 = 4;

/// A user's request, with the answer that the user got.
pub struct LiveRequest {
    pub pattern: String,
    pub head: Parts,
    pub answer: Answer,
}

type RoundCall = (ShadowRound, oneshot::Sender<RoundReport>);

/// The session ends when this is dropped, with all its requests in flight.
pub struct SessionHandle {
    began: Timestamp,
    rounds: mpsc::UnboundedSender<RoundCall>,
    pub live: mpsc::Sender<LiveRequest>,
}

impl SessionHandle {
    pub fn start(first: &ShadowRound, kept: Vec<(String, Arc<Parts>)>) -> io::Result<Self> {
        let schedule = schedule(first, kept)?;
        let (rounds, round_calls) = mpsc::unbounded_channel();
        let (live, live_requests) = mpsc::channel(LIVE_QUEUE);
        crate::thread::spawn("shadow".into(), async move || {
            let session = Session {
                schedule: RefCell::new(schedule),
                old: RefCell::default(),
                new: RefCell::default(),
                old_turn: Mutex::new(()),
            };
            serve(Rc::new(session), round_calls, live_requests).await;
        })?;
        Ok(Self { began: first.began, rounds, live })
    }

    pub fn continues_with(&self, round: &ShadowRound) -> bool {
        self.began == round.began && !self.rounds.is_closed()
    }

    pub async fn run_round(&self, round: ShadowRound) -> RoundReport {
        let (reply, report) = oneshot::channel();
        let _ = self.rounds.send((round, reply));
        // It has just timed out. The next round starts another, so this must not look like the end.
        report.await.unwrap_or(RoundReport { comparisons: Vec::new(), untried: 1, has_more: true })
    }
}

fn schedule(
    round: &ShadowRound,
    kept: Vec<(String, Arc<Parts>)>,
) -> io::Result<Schedule<Arc<Parts>>> {
    let has_old = !round.old.is_empty();
    // Only the old revision can tell what a user's request should get.
    let copies_traffic = round.settings.copies_traffic && has_old;
    let mut schedule = Schedule::new(has_old, copies_traffic);
    for target in &round.settings.requests {
        let mut request = Request::get(target);
        for (name, value) in &round.headers {
            request = request.header(name, value);
        }
        let (head, ()) = request.body(()).map_err(io::Error::other)?.into_parts();
        let path = shown_path(head.uri.path());
        schedule.add(&path, Source::Listed, Arc::new(head));
    }
    for (pattern, head) in kept {
        // It may have been kept under an earlier file.
        let mut excluded = round.settings.excluded.iter();
        if copies_traffic && !excluded.any(|prefix| below(prefix, head.uri.path()).is_some()) {
            schedule.add(&pattern, Source::Replayed, head);
        }
    }
    Ok(schedule)
}

struct Session {
    schedule: RefCell<Schedule<Arc<Parts>>>,
    old: RefCell<Vec<Target>>,
    new: RefCell<Vec<Target>>,
    /// The old replicas serve users, so they get one request of the step at a time.
    old_turn: Mutex<()>,
}

async fn serve(
    session: Rc<Session>,
    mut rounds: mpsc::UnboundedReceiver<RoundCall>,
    mut live: mpsc::Receiver<LiveRequest>,
) {
    let mut last_round = Instant::now();
    loop {
        tokio::select! {
            biased;
            call = rounds.recv() => {
                let Some((round, reply)) = call else { return };
                last_round = Instant::now();
                let _ = reply.send(session.start_round(round));
            }
            () = sleep_until(last_round + IDLE_LIMIT) => return,
            Some(request) = live.recv() => {
                if last_round.elapsed() < ADDRESS_LIFE {
                    session.start_copy(request);
                }
                sleep(LIVE_PAUSE).await;
            }
        }
    }
}

impl Session {
    fn start_round(self: &Rc<Self>, round: ShadowRound) -> RoundReport {
        self.old.replace(round.old);
        self.new.replace(round.new);
        let mut schedule = self.schedule.borrow_mut();
        for (ticket, head) in schedule.start_round(round.focus) {
            spawn_local(self.clone().replay(ticket, head));
        }
        schedule.take_report()
    }

    fn start_copy(self: &Rc<Self>, request: LiveRequest) {
        let ticket = self.schedule.borrow_mut().start_copy(&request.pattern);
        if let Some(ticket) = ticket {
            spawn_local(self.clone().copy(ticket, request));
        }
    }

    async fn replay(self: Rc<Self>, ticket: Ticket, head: Arc<Parts>) {
        let old = self.ask_old(&head, ticket.source).await;
        let new = self.ask_new(&head, ticket.source, old).await;
        self.schedule.borrow_mut().finish(ticket, old, new, None);
    }

    async fn copy(self: Rc<Self>, ticket: Ticket, request: LiveRequest) {
        let LiveRequest { head, answer: mut old, .. } = request;
        let new = self.ask_new(&head, Source::Copied, Some(old)).await;
        // A request may fail only because it comes for the second time. The old revision shows that.
        if old.is_served() && (new.is_error() || new.is_rejected()) {
            old = self.ask_old(&head, Source::Copied).await.unwrap_or(old);
        }
        let replay = without_credentials(&head).map(Arc::new);
        self.schedule.borrow_mut().finish(ticket, Some(old), new, replay);
    }

    async fn ask_old(&self, head: &Parts, source: Source) -> Option<Answer> {
        let _turn = self.old_turn.lock().await;
        let target = any_of(&self.old)?;
        Some(ask(&target, head, source, ANSWER_TIMEOUT).await)
    }

    async fn ask_new(&self, head: &Parts, source: Source, old: Option<Answer>) -> Answer {
        let Some(target) = any_of(&self.new) else { return Answer::Broken };
        let more = match old {
            Some(Answer::Status { latency, .. }) => latency * PATIENCE_FACTOR,
            Some(_) => Duration::ZERO,
            None => ANSWER_TIMEOUT,
        };
        ask(&target, head, source, ANSWER_TIMEOUT + more).await
    }
}

fn any_of(targets: &RefCell<Vec<Target>>) -> Option<Target> {
    fastrand::choice(targets.borrow().iter()).cloned()
}
