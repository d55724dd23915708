//! Keeps a live view of the hosts or the cluster, for `ui` and `status --watch`.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cutover_backend::{Backend, Error};
use cutover_dashboard::{Board, Live};
use cutover_spec::{Selector, Service};

use crate::arguments::{Options, Selection};
use crate::output::{CommandError, Output, still_out};
use crate::scope::Scope;

/// Asking takes a login on each host that runs an undo.
const DEBTS_INTERVAL: Duration = Duration::from_secs(15);

pub struct Monitor {
    pub board: Rc<Live<Board>>,
    pub destination: Rc<dyn Backend>,
    pub selector: Selector,
    pub files: Vec<Service>,
    options: Options,
}

impl Monitor {
    pub fn new(
        selection: Selection,
        options: &Options,
        output: &Output,
    ) -> Result<Self, CommandError> {
        // The progress of a connection would be told again at each of its tries.
        let silent = Output::redirected(&output.command, options, Arc::new(drop));
        let scope = Scope::new(options, Duration::ZERO, &silent)?;
        let (selector, files) = (scope.selector_to_read(selection), scope.services());
        let hosts = scope.backend.hosts().into_iter().cloned().collect();
        Ok(Self {
            board: Rc::new(Live::new(Board::new(hosts, &files, &selector))),
            options: options.clone(),
            files: files.into_iter().cloned().collect(),
            selector,
            destination: scope.backend.into(),
        })
    }

    /// Keeps the board up to date. It ends only where it cannot begin.
    pub async fn follow(&self) -> Error {
        let see = |sight| self.board.amend(|board| board.see(sight));
        let files: Vec<_> =
            self.files.iter().filter(|it| self.selector.matches(&it.name)).collect();
        let debts = async {
            loop {
                let found = self.destination.outstanding(&files).await.unwrap_or_default();
                self.board.amend(|board| board.still_out = still_out(&found));
                let is_refused = found.failures.iter().any(|it| it.failure.is_refused_login());
                tokio::time::sleep(DEBTS_INTERVAL * if is_refused { 20 } else { 1 }).await;
            }
        };
        let watch = async {
            loop {
                let (edited, accessories) = (self.edited(), self.options.accessories(&self.files));
                let edit = async {
                    while self.edited() == edited {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                };
                tokio::select! {
                    error = self.destination.watch(&self.selector, &accessories, &see) => break error,
                    () = edit => {}
                }
            }
        };
        tokio::select! {
            error = watch => error,
            never = debts => never,
        }
    }

    /// When each accessory's file was written. What runs is compared with the file as it is now.
    fn edited(&self) -> Vec<Option<SystemTime>> {
        let accessories = self.files.iter().filter(|file| file.name.is_accessory());
        accessories.map(|file| file.path.metadata().ok()?.modified().ok()).collect()
    }
}
