//! Tracks the undos that this runner's CLI has registered, by the numbers that it gave them.

use std::sync::Arc;

use cutover_protocol::hooks::Undo;
use cutover_protocol::{Code, Failure};
use cutover_spec::Host;
use tokio::sync::Mutex;

use super::run;
use super::store::{Claim, UndoId, UndoStore};
use crate::outbox::Listener;

enum State {
    Open(Box<Claim>),
    /// The claim is released, so any runner can recover an undo that failed.
    Done(Result<(), Failure>),
}

/// The mutex is held while the undo runs.
#[derive(Clone)]
pub struct RegisteredUndo(Arc<Mutex<State>>);

impl RegisteredUndo {
    /// Runs the undo once, however often this is called.
    pub async fn run_once(self, listener: Listener<'_>) -> Result<(), Failure> {
        let mut state = self.0.lock().await;
        let result = match &mut *state {
            State::Open(claim) => run::run_claim(claim, listener).await,
            State::Done(result) => result.clone(),
        };
        *state = State::Done(result.clone());
        result
    }
}

struct Entry {
    number: u64,
    id: UndoId,
    host: Option<Host>,
    handle: RegisteredUndo,
}

pub struct RegisteredUndos {
    store: UndoStore,
    /// The oldest first.
    entries: Vec<Entry>,
}

impl RegisteredUndos {
    pub fn new(store: UndoStore) -> Self {
        Self { store, entries: Vec::new() }
    }

    /// An undo that replaces another keeps its place in the order.
    pub fn register(&mut self, number: u64, undo: Undo) -> Result<(), Failure> {
        let host = undo.host.clone();
        if let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.number == number)
            && let Ok(mut state) = entry.handle.0.try_lock()
            && let State::Open(claim) = &mut *state
        {
            claim.record.undo = undo;
            entry.host = host;
            return claim.save().map_err(not_stored);
        }
        let claim = self.store.insert(undo).map_err(not_stored)?;
        let id = claim.id.clone();
        let handle = RegisteredUndo(Arc::new(Mutex::new(State::Open(Box::new(claim)))));
        self.entries.push(Entry { number, id, host, handle });
        Ok(())
    }

    pub fn get(&self, number: u64) -> Result<RegisteredUndo, Failure> {
        let entry = self.entries.iter().rfind(|entry| entry.number == number);
        entry
            .map(|entry| entry.handle.clone())
            .ok_or_else(|| Failure::new(Code::Internal, format!("there is no undo {number}")))
    }

    pub fn ids(&self) -> Vec<UndoId> {
        self.entries.iter().map(|entry| entry.id.clone()).collect()
    }

    pub async fn run_all(self) {
        let registered = self.entries.into_iter().map(|entry| (entry.host, entry.handle));
        run::in_order(registered, |handle| handle.run_once(Listener::Nobody)).await;
    }
}

fn not_stored(error: std::io::Error) -> Failure {
    Failure::reported(Code::StepFailed, format!("could not store its undo: {error}"))
        .or_hint("let the SSH user write there, or choose another folder with CUTOVER_HOME")
}
