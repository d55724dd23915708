//! The debts of this runner, by the numbers that its CLI gave them.

use std::sync::Arc;

use cutover_protocol::runner::Undo;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use tokio::sync::Mutex;

use super::ledger::{Claim, Id, Ledger};
use super::payment;
use crate::outbox::Audience;

enum State {
    Open(Box<Claim>),
    /// The claim is given up, so a debt that failed is there for any runner to recover.
    Settled(Result<(), Failure>),
}

/// It is locked while it is being paid.
#[derive(Clone)]
pub struct Account(Arc<Mutex<State>>);

impl Account {
    /// Pays it once, however often it is asked to.
    pub async fn settle(self, audience: Audience<'_>) -> Result<(), Failure> {
        let mut state = self.0.lock().await;
        let result = match &mut *state {
            State::Open(claim) => payment::pay(claim, audience).await,
            State::Settled(result) => result.clone(),
        };
        *state = State::Settled(result.clone());
        result
    }
}

struct Entry {
    number: u64,
    id: Id,
    host: Option<Host>,
    account: Account,
}

pub struct Accounts {
    ledger: Ledger,
    /// The oldest first.
    entries: Vec<Entry>,
}

impl Accounts {
    pub fn new(ledger: Ledger) -> Self {
        Self { ledger, entries: Vec::new() }
    }

    /// A debt that replaces another keeps its place in the order.
    pub fn owe(&mut self, number: u64, debt: Undo) -> Result<(), Failure> {
        let host = debt.host.clone();
        if let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.number == number)
            && let Ok(mut state) = entry.account.0.try_lock()
            && let State::Open(claim) = &mut *state
        {
            claim.record.debt = debt;
            entry.host = host;
            return claim.save().map_err(not_stored);
        }
        let claim = self.ledger.enter(debt).map_err(not_stored)?;
        let id = claim.id.clone();
        let account = Account(Arc::new(Mutex::new(State::Open(Box::new(claim)))));
        self.entries.push(Entry { number, id, host, account });
        Ok(())
    }

    pub fn get(&self, number: u64) -> Result<Account, Failure> {
        let entry = self.entries.iter().rfind(|entry| entry.number == number);
        entry
            .map(|entry| entry.account.clone())
            .ok_or_else(|| Failure::new(Code::Internal, format!("there is no undo {number}")))
    }

    pub fn ids(&self) -> Vec<Id> {
        self.entries.iter().map(|entry| entry.id.clone()).collect()
    }

    pub async fn settle_all(self) {
        let accounts = self.entries.into_iter().map(|entry| (entry.host, entry.account));
        payment::in_order(accounts, |account| account.settle(Audience::Nobody)).await;
    }
}

fn not_stored(error: std::io::Error) -> Failure {
    Failure::reported(Code::StepFailed, format!("could not store its undo: {error}"))
        .or_hint("let the SSH user write there, or choose another folder with CUTOVER_HOME")
}
