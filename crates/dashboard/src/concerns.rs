//! What needs somebody's attention, the worst first.

use std::collections::BTreeSet;

use cutover_backend::check::findings;
use cutover_backend::{OnHost, age, listed};
use cutover_protocol::report::{CertificateStatus, Health, Outcome, ReplicaState};
use cutover_spec::{Host, Selector, ServiceName};
use jiff::{SignedDuration, Timestamp};

use crate::board::{Board, Contact, Presence};
use crate::journey::Journey;
use crate::pages::clock;
use crate::summary::Summary;

const CERTIFICATE_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
/// For how long a change that failed is pointed out, unless another follows it.
const FAILURE_NOTICE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Fault,
    Warning,
}

pub struct Concern {
    pub level: Level,
    pub service: Option<ServiceName>,
    pub text: String,
    /// The rollout that explains it.
    pub(crate) rollout: Option<Timestamp>,
}

pub fn concerns(board: &Board, summaries: &[Summary]) -> Vec<Concern> {
    let of_hosts = |level, text| Concern { level, service: None, text, rollout: None };
    let mut all = Vec::new();
    for host in &board.hosts {
        if let Contact::Lost { since, failure } = board.contact(host) {
            let text =
                format!("{host} is unreachable since {}: {failure}", clock(since, "%H:%M:%S"));
            all.push(of_hosts(Level::Fault, text));
        }
    }
    all.extend(board.still_out.iter().map(|line| of_hosts(Level::Warning, line.clone())));
    all.extend(summaries.iter().flat_map(|summary| of_service(board, summary)));
    all.sort_by_key(|concern| concern.level);
    all
}

/// Such as `h1, h2, h3 and 4 more`.
fn few(hosts: &[&Presence]) -> String {
    let named = listed(hosts.iter().take(3).map(|it| it.host));
    if hosts.len() > 3 { format!("{named} and {} more", hosts.len() - 3) } else { named }
}

fn ends_soon(certificate: &&CertificateStatus) -> bool {
    let is_near = |end: Timestamp| end.duration_since(Timestamp::now()) < CERTIFICATE_NOTICE;
    // A short-lived one is always near its end, and is no concern before its renewal is due.
    let awaits_renewal = certificate.next_order.is_some_and(|next| next > Timestamp::now());
    certificate.is_well() && certificate.expires.is_some_and(is_near) && !awaits_renewal
}

pub fn of_service(board: &Board, summary: &Summary) -> Vec<Concern> {
    let (service, mut all) = (summary.service, Vec::new());
    let mut add = |level, text, rollout| {
        all.push(Concern { level, service: Some(service.clone()), text, rollout });
    };
    let mut presences = board.presences_of(service);
    presences.retain(|it| !it.is_stale);
    // Said once for all the hosts that have it, in the words of the first.
    let mut tell = |level, find: &dyn Fn(&Presence) -> Option<String>| {
        let having: Vec<_> = presences.iter().filter(|it| find(it).is_some()).collect();
        let text = having.first().and_then(|first| find(first));
        text.map(|text| add(level, text.replacen("{}", &few(&having), 1), None)).is_some()
    };
    let is_looping = tell(Level::Fault, &|it| {
        let looping = it.status.replicas.iter().find(|it| it.state == ReplicaState::CrashLoop)?;
        let why = looping.detail.as_ref().map(|detail| format!(", {detail}")).unwrap_or_default();
        Some(format!("{service} is in a crash loop on {{}}: {} restart(s){why}", looping.restarts))
    });
    let is_troubled = tell(Level::Fault, &|it| {
        Some(format!("{service} has trouble on {{}}: {}", it.status.trouble.as_ref()?))
    });
    tell(Level::Warning, &|it| {
        let certificate = it.status.certificates.iter().find(ends_soon)?;
        let end = certificate.expires?;
        Some(format!("the certificate for {} on {{}} ends at {end:.0}", certificate.name))
    });
    tell(Level::Warning, &|it| {
        let keys = Some(&it.status.differences).filter(|keys| !keys.is_empty())?;
        Some(format!("{service} on {{}} has drifted from its file: {}", listed(keys)))
    });
    tell(Level::Warning, &|it| {
        let since = it.status.maintenance.as_ref()?;
        Some(format!("{service} is in maintenance on {{}}, by {}", since.user))
    });
    tell(Level::Warning, &|it| {
        it.status.is_withdrawn.then(|| format!("{service} is out of its balancer on {{}}"))
    });
    tell(Level::Fault, &|it| {
        let is_down = it.status.is_deployed && it.status.health == Health::Down;
        (is_down && summary.is_changing && !is_looping)
            .then(|| format!("{service} is down on {{}}"))
    });
    tell(Level::Warning, &|it| {
        let text =
            format!("the steps after the last change of {service} have not all passed on {{}}");
        (it.status.is_unfinished && !summary.is_changing).then_some(text)
    });
    let is_watched = |host: &&Host| board.hosts.iter().any(|it| it.name() == host.name());
    let others: BTreeSet<_> = presences
        .iter()
        .flat_map(|it| &it.status.deployed_to)
        .filter(|it| !is_watched(it))
        .collect();
    if !others.is_empty() {
        add(
            Level::Warning,
            format!("{service} also runs on hosts that are not watched: {}", listed(others)),
            None,
        );
    }
    let mut counts = presences.iter().map(|it| it.status.counts());
    if let Some((count, declared)) = counts.find(|(count, declared)| count != declared)
        && !summary.is_changing
    {
        let text =
            format!("{service} has drifted: it is scaled to {count}, and its file says {declared}");
        add(Level::Warning, text, None);
    }
    // Hosts differ while a change crosses them.
    if !presences.is_empty() && !summary.is_changing {
        let answering = board.hosts.iter().filter(|it| board.answers(it));
        let tagged = |it: &Presence| OnHost { host: it.host.clone(), value: it.status.clone() };
        let statuses: Vec<_> = presences.iter().map(tagged).collect();
        let mut found = findings(&answering.collect::<Vec<_>>(), &statuses, &Selector::new("*"));
        let is_explained = |line: &String| {
            (is_looping || is_troubled)
                && [" is degraded on ", " is down on "].iter().any(|it| line.contains(it))
        };
        found.retain(|line| !is_explained(line));
        let more = found.split_off(found.len().min(4));
        found.extend(
            (!more.is_empty()).then(|| format!("{service} has {} more faults", more.len())),
        );
        found.into_iter().for_each(|text| add(Level::Fault, text, None));
    }
    if let Some(journey) = Journey::last_of_note(board, service)
        && matches!(journey.outcome, Some(Outcome::Failed | Outcome::Interrupted))
        && Timestamp::now().duration_since(journey.intent.time) < FAILURE_NOTICE
    {
        let (title, time) = (journey.title(), journey.intent.time);
        let text = match journey.reason() {
            Some(reason) => format!("{service}: the {title} failed {} ago: {reason}", age(time)),
            None => format!("{service}: the {title} was interrupted {} ago", age(time)),
        };
        add(Level::Warning, text, Some(time));
    }
    all
}
