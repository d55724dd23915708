//! Passes a spread service's budget from host to host, where it is too small for all at once.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use cutover_plan::Budget;
use cutover_plan::placement::BudgetSlot;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// The slots of the budget in one change.
#[derive(Default)]
pub struct BudgetSlots(BTreeMap<usize, Rc<Slot>>);

#[derive(Default)]
struct Slot {
    token: Arc<Mutex<()>>,
    /// The hosts that have not had their turn.
    waiting: Cell<usize>,
}

/// One host's right to a slot, which it may share with others.
pub struct BudgetShare {
    slot: Rc<Slot>,
    budget: Budget,
    token: RefCell<Option<OwnedMutexGuard<()>>>,
    is_done: Cell<bool>,
}

impl BudgetSlots {
    pub fn join(&mut self, BudgetSlot { number, budget }: BudgetSlot) -> Rc<BudgetShare> {
        let slot = self.0.entry(number).or_default().clone();
        slot.waiting.update(|count| count + 1);
        Rc::new(BudgetShare { slot, budget, token: RefCell::default(), is_done: Cell::new(false) })
    }
}

impl BudgetShare {
    /// Its budget if its slot is free, and otherwise none at all for now.
    pub fn try_take(&self) -> Budget {
        let mut token = self.token.borrow_mut();
        *token = token.take().or_else(|| self.slot.token.clone().try_lock_owned().ok());
        if token.is_some() { self.budget } else { Budget::start_first(0) }
    }

    /// Waits for its turn. None once that is over.
    pub async fn take(&self) -> Option<Budget> {
        if self.is_done.get() {
            return None;
        }
        if self.token.borrow().is_none() {
            let token = self.slot.token.clone().lock_owned().await;
            self.token.replace(Some(token));
        }
        Some(self.budget)
    }

    pub fn is_awaited(&self) -> bool {
        !self.is_done.get() && self.slot.waiting.get() > 1
    }

    pub fn release(&self) {
        if !self.is_done.replace(true) {
            self.slot.waiting.update(|count| count - 1);
        }
        self.token.take();
    }
}
