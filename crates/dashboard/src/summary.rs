//! A service over all hosts, as the overview and the terminal show it.

use std::collections::{BTreeMap, BTreeSet};

use cutover_protocol::report::{Health, Outcome, ReplicaState, ReplicaStatus};
use cutover_spec::{Revision, ServiceName};

use crate::board::{Board, Contact, Presence};
use crate::journey::Journey;

pub struct Summary<'a> {
    pub service: &'a ServiceName,
    pub standing: Standing,
    /// On the hosts that answer.
    pub live: u32,
    pub desired: u32,
    /// Each that is committed somewhere or has a replica.
    pub revisions: BTreeSet<&'a Revision>,
    /// The change that is under way or waits, in words.
    pub activity: Option<String>,
    /// A command is at work on it.
    pub is_changing: bool,
    pub cells: Vec<Cell<'a>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Healthy,
    Changing,
    Degraded,
    Down,
    Stopped,
    Idle,
    NotDeployed,
    /// None of its hosts answers.
    Unknown,
}

/// The replicas on one host, or on one node of a cluster.
pub struct Cell<'a> {
    pub place: String,
    pub replicas: Vec<&'a ReplicaStatus>,
    /// The host no longer answers.
    pub is_stale: bool,
    pub remark: Option<&'static str>,
}

impl Standing {
    pub fn words(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Changing => "changing",
            Self::Degraded => "degraded",
            Self::Down => "down",
            Self::Stopped => "stopped",
            Self::Idle => "idle",
            Self::NotDeployed => "not deployed",
            Self::Unknown => "unknown",
        }
    }
}

/// The sign of a state, for those who do not see its colour.
pub fn mark(state: ReplicaState) -> &'static str {
    match state {
        ReplicaState::Ready => "✓",
        ReplicaState::Starting => "…",
        ReplicaState::Waiting | ReplicaState::Standby => "‖",
        ReplicaState::Unready => "!",
        ReplicaState::Exited => "✕",
        ReplicaState::CrashLoop => "↻",
        ReplicaState::Draining | ReplicaState::Stopping => "↓",
        ReplicaState::Stopped => "■",
    }
}

pub fn summaries(board: &Board) -> Vec<Summary<'_>> {
    board.services().into_iter().map(|service| Summary::of(board, service)).collect()
}

impl<'a> Summary<'a> {
    pub(crate) fn of(board: &'a Board, service: &'a ServiceName) -> Self {
        let presences = board.presences_of(service);
        let fresh: Vec<_> =
            presences.iter().filter(|it| !it.is_stale).map(|it| it.status).collect();
        let cells = cells(board, service, &presences);
        let journey =
            Journey::last(board, service).filter(|it| it.outcome == Some(Outcome::Running));
        let holder = fresh.iter().find_map(|it| it.locked_by.as_ref());
        let all = |healths: &[Health]| fresh.iter().all(|it| healths.contains(&it.health));
        let has_gap = cells.iter().any(|it| it.is_stale || it.remark == Some(MISSING));
        let is_changing = journey.is_some() || holder.is_some();
        let standing = match () {
            () if fresh.is_empty() && cells.iter().any(|it| it.is_stale) => Standing::Unknown,
            () if fresh.is_empty() => Standing::NotDeployed,
            () if fresh.iter().all(|it| it.is_deployed && it.health == Health::Down) => {
                Standing::Down
            }
            () if is_changing => Standing::Changing,
            () if all(&[Health::Stopped]) => Standing::Stopped,
            () if all(&[Health::Idle, Health::Stopped]) => Standing::Idle,
            () if all(&[Health::Down, Health::Idle]) => Standing::Down,
            () if all(&[Health::Healthy, Health::Idle]) && !has_gap => Standing::Healthy,
            () => Standing::Degraded,
        };
        let under_way = journey.map(|it| {
            let batch = it.batch().map(|(number, of)| format!(", batch {number} of {of}"));
            format!("{} by {}{}", it.title(), it.intent.user, batch.unwrap_or_default())
        });
        let held = fresh.iter().find_map(|it| it.hold.as_ref());
        let replicas = fresh.iter().flat_map(|it| &it.replicas).flat_map(|it| &it.revision);
        let wanted = presences.iter().map(|it| it.status).filter(|it| it.health != Health::Stopped);
        let total =
            fresh.iter().filter(|it| it.health != Health::Stopped).find_map(|it| it.spread());
        Self {
            service,
            standing,
            live: fresh.iter().map(|it| it.live).sum(),
            desired: total.map_or(wanted.map(|it| it.desired).sum(), |pool| pool.total),
            revisions: presences
                .iter()
                .flat_map(|it| &it.status.revision)
                .chain(replicas)
                .collect(),
            activity: (under_way.or(holder.map(|holder| format!("locked by {holder}"))))
                .or(held.map(|hold| format!("{} is held", hold.revision))),
            is_changing,
            cells,
        }
    }
}

const MISSING: &str = "not deployed";

fn cells<'a>(board: &Board, service: &ServiceName, presences: &[Presence<'a>]) -> Vec<Cell<'a>> {
    let (expected, mut cells) = (board.outline(service).hosts, Vec::new());
    for host in &board.hosts {
        let Some(&Presence { status, is_stale, .. }) = presences.iter().find(|it| it.host == host)
        else {
            let (is_stale, remark) = match board.contact(host) {
                Contact::Answering => (false, MISSING),
                Contact::Connecting => (true, "connecting"),
                Contact::Lost { .. } => (true, "unreachable"),
            };
            let cell = Cell {
                place: host.to_string(),
                replicas: Vec::new(),
                is_stale,
                remark: Some(remark),
            };
            cells.extend(expected.contains(host).then_some(cell));
            continue;
        };
        let remark = match () {
            () if is_stale => Some("unreachable"),
            () if status.is_withdrawn => Some("out"),
            () if status.is_drained && status.spread().is_some() => Some("drained"),
            () if status.maintenance.is_some() => Some("maintenance"),
            () => None,
        };
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for replica in &status.replicas {
            let place = replica.node.clone().unwrap_or_else(|| host.to_string());
            places.entry(place).or_default().push(replica);
        }
        if places.is_empty() {
            places.insert(host.to_string(), Vec::new());
        }
        cells.extend(places.into_iter().map(|(place, replicas)| Cell {
            place,
            replicas,
            is_stale,
            remark,
        }));
    }
    cells
}
