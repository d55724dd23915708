//! Runs the shadow step's schedule and verdict against simulated sites.

use std::time::Duration;

use cutover_plan::analysis::shadow::{
    Answer, FindingKind, Schedule, ShadowAnalysis, ShadowVerdict, Source, Ticket,
};
use cutover_spec::Shadow;
use fastrand::Rng;

const ROUND: f64 = 0.1;
const TIMEOUT: f64 = 5.0;

/// What the new revision does to a page.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Change {
    Same,
    Removed,
    /// This share of its requests.
    Fails(f64),
    /// Replays have no cookie, so only copies show it.
    FailsWhenLoggedIn,
    /// By this many seconds.
    Slower(f64),
}

#[derive(Clone, Copy)]
struct Page {
    seconds: f64,
    /// In both revisions.
    error_rate: f64,
    /// How many of its first requests to the new revision take 1.5 s more.
    cold_requests: u32,
    change: Change,
}

/// The file lists the first page, and the proxy has kept a request for each.
struct Site {
    pages: Vec<Page>,
    requests_per_second: f64,
    has_old: bool,
    copies_traffic: bool,
    /// Latencies have a Pareto tail: 3% are over ten times the least.
    has_tail: bool,
    /// At its start the new revision is this many times slower, which wears off in a few seconds.
    warm_up_factor: f64,
    /// The new revision answers 503 for this long.
    unready_seconds: f64,
    /// When both fail for a second.
    outage: Option<f64>,
}

impl Site {
    fn calm(changes: &[Change]) -> Self {
        let page = |change: &Change| Page {
            seconds: 0.02,
            error_rate: 0.0,
            cold_requests: 0,
            change: *change,
        };
        Self {
            pages: changes.iter().map(page).collect(),
            requests_per_second: 0.0,
            has_old: true,
            copies_traffic: true,
            has_tail: false,
            warm_up_factor: 0.0,
            unready_seconds: 0.0,
            outage: None,
        }
    }

    fn noisy(rng: &mut Rng) -> Self {
        let background = rng.f64() * 0.01;
        let mut pages = Vec::new();
        for _ in 0..rng.usize(1..=40) {
            let error_rate = match rng.u8(..100) {
                0..3 => 1.0,
                3..8 => 0.05 + rng.f64() * 0.45,
                _ => background,
            };
            let (seconds, cold_requests) = (0.002 * 100f64.powf(rng.f64()), rng.u32(..3));
            pages.push(Page { seconds, error_rate, cold_requests, change: Change::Same });
        }
        if pages.len() >= 5 && rng.u8(..10) == 0 {
            pages[4].change = Change::Removed;
        }
        Self {
            pages,
            requests_per_second: 0.01 * 30_000f64.powf(rng.f64()),
            has_tail: true,
            warm_up_factor: if rng.bool() { 9.0 } else { 0.0 },
            unready_seconds: if rng.u8(..5) == 0 { rng.f64() * 2.0 } else { 0.0 },
            outage: (rng.u8(..10) == 0).then(|| rng.f64() * 10.0),
            ..Self::calm(&[])
        }
    }

    fn status(&self, page: usize, now: f64, rng: &mut Rng) -> u16 {
        let is_out = self.outage.is_some_and(|start| (start..start + 1.0).contains(&now));
        if is_out || rng.f64() < self.pages[page].error_rate { 500 } else { 200 }
    }

    fn seconds(&self, page: usize, rng: &mut Rng) -> f64 {
        let tail = if self.has_tail { (1.0 - rng.f64()).powf(-1.0 / 1.5) } else { 1.0 };
        self.pages[page].seconds * tail
    }

    /// The answer, and how long it takes.
    fn ask_old(&self, page: usize, now: f64, rng: &mut Rng) -> (Answer, f64) {
        answer(self.status(page, now, rng), self.seconds(page, rng))
    }

    fn ask_new(&mut self, page: usize, source: Source, now: f64, rng: &mut Rng) -> (Answer, f64) {
        let mut status = self.status(page, now, rng);
        let mut seconds =
            self.seconds(page, rng) * (1.0 + self.warm_up_factor * (-now / 2.0).exp());
        let page = &mut self.pages[page];
        if page.cold_requests > 0 {
            page.cold_requests -= 1;
            seconds += 1.5;
        }
        match page.change {
            _ if now < self.unready_seconds => status = 503,
            Change::Removed => status = 404,
            Change::Fails(share) if rng.f64() < share => status = 500,
            Change::FailsWhenLoggedIn if source == Source::Copied => status = 500,
            Change::Slower(more) => seconds += more,
            _ => {}
        }
        answer(status, seconds)
    }

    /// The verdict, and after how many seconds it came.
    fn shadow(mut self, rng: &mut Rng) -> (ShadowVerdict, f64) {
        let takes_copies = self.has_old && self.copies_traffic;
        let mut schedule = Schedule::new(self.has_old, takes_copies);
        let path = |page: usize| format!("/page{page}");
        schedule.add(&path(0), Source::Listed, 0);
        for page in (0..self.pages.len()).filter(|_| takes_copies) {
            schedule.add(&path(page), Source::Replayed, page);
        }
        let mut analysis = ShadowAnalysis::new(&Shadow::default());
        let mut in_flight: Vec<Exchange> = Vec::new();
        let (mut now, mut old_is_free, mut next_user) = (0.0_f64, 0.0_f64, 0.0_f64);
        loop {
            let elapsed = Duration::from_secs_f64(now);
            for (ticket, page) in schedule.start_round(analysis.focus(0, elapsed)) {
                let (mut old, mut start) = (None, now);
                if self.has_old {
                    start = start.max(old_is_free);
                    let (answer, seconds) = self.ask_old(page, start, rng);
                    start += seconds;
                    (old, old_is_free) = (Some(answer), start);
                }
                let (new, seconds) = self.ask_new(page, ticket.source, start, rng);
                in_flight.push(Exchange { ticket, page, old, new, end: start + seconds });
            }
            analysis.add(0, schedule.take_report(), elapsed);
            if let Some(verdict) = analysis.verdict(elapsed) {
                return (verdict, now);
            }
            now += ROUND;
            while self.requests_per_second > 0.0 && next_user < now {
                let start = next_user;
                next_user -= (1.0 - rng.f64()).ln() / self.requests_per_second;
                finish(&mut schedule, &mut in_flight, start);
                // The first pages are the popular ones.
                let page = (rng.f64().powi(2) * self.pages.len() as f64) as usize;
                let Some(ticket) = schedule.start_copy(&path(page)) else { continue };
                let (mut old, _) = self.ask_old(page, start, rng);
                let (new, seconds) = self.ask_new(page, Source::Copied, start, rng);
                if old.is_served() && (new.is_error() || new.is_rejected()) {
                    old = self.ask_old(page, start + seconds, rng).0;
                }
                in_flight.push(Exchange {
                    ticket,
                    page,
                    old: Some(old),
                    new,
                    end: start + seconds,
                });
            }
            finish(&mut schedule, &mut in_flight, now);
        }
    }
}

struct Exchange {
    ticket: Ticket,
    page: usize,
    old: Option<Answer>,
    new: Answer,
    end: f64,
}

fn finish(schedule: &mut Schedule<usize>, in_flight: &mut Vec<Exchange>, now: f64) {
    for done in in_flight.extract_if(.., |exchange| exchange.end <= now) {
        schedule.finish(done.ticket, done.old, done.new, Some(done.page));
    }
}

fn answer(status: u16, seconds: f64) -> (Answer, f64) {
    if seconds > TIMEOUT {
        return (Answer::TimedOut, TIMEOUT);
    }
    (Answer::Status { status, latency: Duration::from_secs_f64(seconds) }, seconds)
}

fn findings(site: Site) -> Vec<(FindingKind, String)> {
    let (verdict, _) = site.shadow(&mut Rng::with_seed(1));
    verdict.findings.into_iter().map(|finding| (finding.kind, finding.path)).collect()
}

#[test]
fn under_one_in_a_hundred_healthy_releases_is_refused() {
    let is_refused = |seed: &u64| {
        let mut rng = Rng::with_seed(*seed);
        Site::noisy(&mut rng).shadow(&mut rng).0.is_refused()
    };
    let refused: Vec<u64> = (0..1000).filter(is_refused).collect();
    println!("{} of 1,000 healthy releases were refused", refused.len());
    assert!(refused.len() < 10, "{refused:?}");
}

#[test]
fn a_release_that_breaks_one_page_is_refused_for_that_page() {
    for (change, least) in [
        (Change::Fails(1.0), 185),
        (Change::Fails(0.5), 140),
        (Change::Slower(2.0), 160),
        (Change::Slower(60.0), 175),
        (Change::FailsWhenLoggedIn, 175),
    ] {
        let is_caught = |seed: &u64| {
            let mut rng = Rng::with_seed(*seed);
            let mut site = Site::noisy(&mut rng);
            let broken = rng.usize(..site.pages.len());
            site.pages[broken] = Page { error_rate: 0.005, change, ..site.pages[broken] };
            if change == Change::FailsWhenLoggedIn {
                site.requests_per_second = 100.0;
            }
            let (verdict, _) = site.shadow(&mut rng);
            verdict.is_refused() && verdict.findings[0].path == format!("/page{broken}")
        };
        let caught = (0..200).filter(is_caught).count();
        println!("{change:?}: {caught} of 200 were refused");
        assert!(caught >= least, "{change:?}: {caught}");
    }
}

#[test]
fn the_step_ends_as_soon_as_it_is_certain() {
    let seconds = |site: Site| site.shadow(&mut Rng::with_seed(1)).1;
    assert!(seconds(Site::calm(&[Change::Fails(1.0); 100])) < 5.0);
    assert!(seconds(Site { copies_traffic: false, ..Site::calm(&[Change::Same]) }) < 2.0);
    assert!(seconds(Site { has_old: false, ..Site::calm(&[Change::Same]) }) < 1.0);
    assert!((9.9..10.5).contains(&seconds(Site::calm(&[Change::Same]))));
}

#[test]
fn a_page_may_be_removed_unless_it_is_listed_or_most_are() {
    use Change::{Removed, Same};
    let found = |changes: &[Change]| findings(Site::calm(changes)).swap_remove(0);
    assert_eq!(found(&[Same, Removed]), (FindingKind::Gone, "/page1".into()));
    assert_eq!(found(&[Removed, Same]), (FindingKind::Fails, "/page0".into()));
    assert_eq!(found(&[Same, Removed, Removed, Removed]).0, FindingKind::GoneWithMost);
}

#[test]
fn a_page_that_always_fails_refuses_a_release_only_where_no_old_one_fails_too() {
    for (has_old, expected) in [(true, FindingKind::Unserved), (false, FindingKind::Fails)] {
        let mut site = Site { has_old, ..Site::calm(&[Change::Same]) };
        site.pages[0].error_rate = 1.0;
        assert_eq!(findings(site), [(expected, "/page0".to_owned())]);
    }
}
