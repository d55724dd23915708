//! Passing a spread service's budget from host to host, where it is too small for all at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use cutover_plan::Budget;
use cutover_plan::placement::BudgetSlot;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// The lanes of one change.
#[derive(Default)]
pub struct Track(BTreeMap<usize, Rc<Shared>>);

#[derive(Default)]
struct Shared {
    baton: Arc<Mutex<()>>,
    /// The hosts that have not had their turn.
    to_come: Cell<usize>,
}

/// One host in its lane.
pub struct Runner {
    lane: Rc<Shared>,
    budget: Budget,
    baton: RefCell<Option<OwnedMutexGuard<()>>>,
    is_done: Cell<bool>,
}

impl Track {
    pub fn enter(&mut self, BudgetSlot { number, budget }: BudgetSlot) -> Rc<Runner> {
        let lane = self.0.entry(number).or_default().clone();
        lane.to_come.update(|count| count + 1);
        Rc::new(Runner { lane, budget, baton: RefCell::default(), is_done: Cell::new(false) })
    }
}

impl Runner {
    /// Its budget if its lane is free, and otherwise none at all for now.
    pub fn start(&self) -> Budget {
        let mut baton = self.baton.borrow_mut();
        *baton = baton.take().or_else(|| self.lane.baton.clone().try_lock_owned().ok());
        if baton.is_some() { self.budget } else { Budget::start_first(0) }
    }

    /// Waits for its turn. None once that is over.
    pub async fn turn(&self) -> Option<Budget> {
        if self.is_done.get() {
            return None;
        }
        if self.baton.borrow().is_none() {
            let baton = self.lane.baton.clone().lock_owned().await;
            self.baton.replace(Some(baton));
        }
        Some(self.budget)
    }

    pub fn is_awaited(&self) -> bool {
        !self.is_done.get() && self.lane.to_come.get() > 1
    }

    pub fn finish(&self) {
        if !self.is_done.replace(true) {
            self.lane.to_come.update(|count| count - 1);
        }
        self.baton.take();
    }
}
