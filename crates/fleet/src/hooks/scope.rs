//! What a step belongs to.

use std::cell::RefCell;
use std::time::Duration;

use cutover_spec::Host;

use super::{Crossing, Seat};

/// A host's turn, a batch or the whole deploy: what its steps are told, and what must be undone when
/// it ends.
pub struct Scope {
    /// The host being deployed, or the first of several.
    pub seat: Seat,
    pub seats: Vec<Seat>,
    pub is_per_host: bool,
    pub batch: Option<usize>,
    pub has_change: bool,
    /// It is part of a rollback, which runs no `exec` and is never cut short.
    pub is_return: bool,
    pub undos: RefCell<Vec<UndoState>>,
}

pub enum UndoState {
    Debt { executor: Host, number: u64, step: String },
    Readmit { wait: Duration },
}

impl Scope {
    pub fn of_host(crossing: &Crossing, seat: Seat, batch: Option<usize>) -> Self {
        let (has_change, undos) = (crossing.changes(seat), RefCell::default());
        Self {
            seat,
            seats: vec![seat],
            is_per_host: true,
            batch,
            has_change,
            is_return: false,
            undos,
        }
    }

    pub fn of_several(crossing: &Crossing, seats: &[Seat], batch: Option<usize>) -> Option<Self> {
        // A change whose later steps failed or never ran is still owed those of `when: changed`.
        let is_news = |seat: &Seat| {
            crossing.changes(*seat) || crossing.lease(*seat).locked.status.is_unfinished
        };
        let has_change = seats.iter().any(is_news);
        let first = Self::of_host(crossing, *seats.first()?, batch);
        Some(Self { seats: seats.to_vec(), is_per_host: false, has_change, ..first })
    }

    pub fn on_the_way_back(self) -> Self {
        Self { is_return: true, ..self }
    }
}

/// One step, on one of the hosts that run it.
pub struct Errand<'a> {
    pub scope: &'a Scope,
    pub name: &'a str,
    pub executor: &'a Host,
}
