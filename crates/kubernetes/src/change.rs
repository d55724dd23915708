//! One change of one service, under its lock: staged, and then committed or undone.
//!
//! The cluster carries on with what was applied if the command dies. The ledger then still has the
//! earlier revision as current, which is how status, a rerun and a rollback know.

use std::collections::BTreeMap;

use cutover_backend::{Deployed, EventSource, HostChange, ProgressEvent, not_deployed};
use cutover_plan::revision::RevisionStatus;
use cutover_protocol::report::{Action, HistoryEntry, Intent, Outcome};
use cutover_protocol::{Code, Failure, Progress};
use cutover_spec::{Hook, Redactor, Revision, Service, ServiceName, ShortName};

use crate::aliases::Aliases;
use crate::api::{Api, Kind, Object};
use crate::claims::Claims;
use crate::follow::{Aim, Follower, patiently};
use crate::found::Found;
use crate::lease::Lease;
use crate::ledger::Record;
use crate::manifest::Shape;
use crate::pods::Pod;
use crate::release::Release;
use crate::undo::unless_undone;
use crate::workload::Workload;
use crate::{Cluster, certificate, claims, classes, names, objects};

/// What is to run.
#[derive(Clone)]
pub struct Pick {
    pub record: Record,
    pub release: Release,
}

impl Pick {
    pub fn shape<'a>(&'a self, aliases: &'a Aliases) -> Shape<'a> {
        let Record { revision, replicas, is_stopped, .. } = &self.record;
        let secret = names::of_revision(&self.release.service, revision);
        Shape {
            release: &self.release,
            revision,
            replicas: *replicas,
            is_stopped: *is_stopped,
            aliases,
            secret,
        }
    }
}

pub struct Change<'a> {
    pub cluster: &'a Cluster,
    pub api: &'a Api,
    pub service: ServiceName,
    pub member: Option<ShortName>,
    pub lease: Lease,
    pub intent: Intent,
    /// As it was at the start, but for the ledger.
    pub found: Found,
    pub staged: Option<Staged>,
}

pub struct Staged {
    pub pick: Pick,
    pub aliases: Aliases,
    /// Its workload and its pods, once it is live.
    live: Option<(Workload, Vec<Pod>)>,
    /// A daemon's count is known only then.
    replicas: u32,
    pub has_changed: bool,
    startup: Option<f64>,
    /// The keys in which it differs from what was current.
    changes: Vec<String>,
    /// The UID of each of its claims.
    claims: BTreeMap<String, String>,
}

impl Change<'_> {
    pub fn place(&self) -> EventSource {
        EventSource { host: self.cluster.host.clone(), member: self.member.clone() }
    }

    pub fn tell(&self, progress: Progress) {
        (self.cluster.sink)(ProgressEvent::Host(self.place(), progress));
    }

    /// Pods of the revisions from before may be quoted too.
    fn masked(&self, pick: &Pick, failure: Failure) -> Failure {
        let releases = self.found.releases.values().chain([&pick.release]);
        let redactor = Redactor::new(releases.flat_map(|release| release.template.secret_values()));
        let details = failure.details.into_iter().map(|line| redactor.apply(line)).collect();
        Failure { message: redactor.apply(failure.message), details, ..failure }
    }

    /// The committed revision.
    pub fn current(&self) -> Result<Pick, Failure> {
        let revision =
            &self.found.ledger.current().ok_or_else(|| not_deployed(&self.service))?.revision;
        self.found.stored(revision).ok_or_else(|| {
            let secret = names::of_revision(&self.service, revision);
            Failure::new(Code::StateDamaged, format!("the Secret {secret} is gone or damaged"))
                .hint("what runs is left alone; deploy it again")
        })
    }

    /// The same, where nothing else runs beside it.
    pub fn settled(&self) -> Result<Pick, Failure> {
        let current = self.current()?;
        let Some(other) = self.found.unsettled() else { return Ok(current) };
        let message = format!("a change of {} to rev={other} was never finished", self.service);
        Err(Failure::new(Code::Mixed, message).hint("deploy or roll back first"))
    }

    pub async fn note(&mut self, outcome: Outcome, reason: Option<String>) -> Result<(), Failure> {
        let Some(Staged { pick, replicas, startup, changes, .. }) = &self.staged else {
            return Ok(());
        };
        self.found.ledger.note(HistoryEntry {
            intent: self.intent.clone(),
            revision: Some(pick.record.revision.clone()).filter(|_| !self.service.is_accessory()),
            image: pick.release.template.app.image.clone(),
            replicas: *replicas,
            outcome,
            reason,
            startup: *startup,
            changes: changes.clone(),
        });
        self.lease.check().await?;
        self.found.ledger.save(self.api, &self.service).await
    }

    /// Pods that stay keep the addresses that they have.
    async fn aliases(&self, pick: &Pick) -> Result<Aliases, Failure> {
        let running = self.found.workload(pick.release.kind());
        let running = running
            .filter(|it| it.revision().as_ref() == Some(&pick.record.revision) && !it.is_halted());
        match running.filter(|_| self.intent.action != Action::Deploy) {
            Some(running) => Ok(Aliases::of_workload(running)),
            None => Aliases::of_group(self.api, &self.service.group).await,
        }
    }

    /// Creates its Service if that is absent, for the address. An Ingress would take requests too early.
    pub async fn open(&self, release: &Release, absent: &[Object]) -> Result<(), Failure> {
        self.lease.check().await?;
        for object in absent.iter().filter(|it| it.kind == Kind::Service) {
            if objects::create(self.api, release, object).await? {
                let message = format!(
                    "{} has a new address, which the other members do not know",
                    self.service
                );
                let hint = "deploy them again, and restart the accessories that call it";
                self.tell(Progress::HostWarning(Failure::new(Code::Degraded, message).hint(hint)));
            }
        }
        Ok(())
    }

    /// All that can be known against it before anything changes. Gives its surroundings that are absent.
    pub async fn check(&self, pick: &Pick) -> Result<Vec<Object>, Failure> {
        let (api, found, aliases) = (self.api, &self.found, Aliases::default());
        let (shape, allows_empty) = (&pick.shape(&aliases), self.cluster.allows_empty);
        let absent = objects::check(api, shape).await?;
        self.check_steps(pick).await?;
        let is_same_pod = self.running(shape).is_some() && !pick.record.is_stopped;
        if !is_same_pod && !allows_empty {
            self.check_data_in_pod(Some(&pick.release)).await?;
        }
        if pick.record.is_stopped {
            return Ok(absent);
        }
        let is_current =
            found.ledger.current().is_some_and(|it| it.revision == pick.record.revision);
        let is_from_file =
            self.intent.action == Action::Deploy || (self.service.is_accessory() && !is_current);
        Claims { api, found, shape, is_from_file, allows_empty }.check().await?;
        // What has run before must not be kept from a rollback or a scale.
        if is_from_file {
            classes::check_ingress(api, &pick.release).await?;
            for object in shape.surroundings().into_iter().chain([shape.workload()]) {
                api.try_out(&object).await?;
            }
        }
        Ok(absent)
    }

    /// The workload that runs this very revision.
    fn running(&self, shape: &Shape) -> Option<&Workload> {
        let workload = self.found.workload(shape.release.kind())?;
        (workload.revision().as_ref() == Some(shape.revision) && !workload.is_halted())
            .then_some(workload)
    }

    /// Only a restart replaces the pod of an accessory that runs, whatever has been done to it.
    pub fn workload(&self, shape: &Shape) -> Object {
        let mut workload = shape.workload();
        if let Some(running) = self.running(shape).filter(|_| self.service.is_accessory()) {
            workload.body["spec"]["template"] = running.pod().clone();
        }
        workload
    }

    async fn warn_if_accessory_differs(&self, shape: &Shape<'_>) -> Result<(), Failure> {
        if let Some(running) = self.running(shape)
            && self.service.is_accessory()
            && self.api.try_out(&shape.workload()).await?["spec"]["template"] != *running.pod()
        {
            let message =
                format!("the pod of {} differs from its file, and is left as it is", self.service);
            let hint = "`cutover restart` on its file replaces it";
            self.tell(Progress::HostWarning(Failure::new(Code::Degraded, message).hint(hint)));
        }
        Ok(())
    }

    /// A controller stops only its own pods first, and not those of a workload of another kind.
    async fn stop_other_kinds(&self, release: &Release) -> Result<(), Failure> {
        let mut others =
            self.found.workloads.iter().filter(|it| it.kind != release.kind()).peekable();
        if !release.stops_first() || others.peek().is_none() {
            return Ok(());
        }
        for other in others {
            self.api.delete(other.kind, &other.body).await?;
        }
        self.await_no_pods(&self.found.pods).await
    }

    /// Makes it live, with the steps of the file that it is from. After a failure the caller must [`Self::undo`] it.
    pub async fn stage(&mut self, pick: Pick, file: Option<&Service>) -> Result<(), Failure> {
        self.try_to_stage(pick.clone(), file).await.map_err(|failure| self.masked(&pick, failure))
    }

    async fn try_to_stage(&mut self, pick: Pick, file: Option<&Service>) -> Result<(), Failure> {
        let (api, no_aliases) = (self.api, Aliases::default());
        let absent = self.check(&pick).await?;
        let before = self.found.ledger.current().cloned();
        let (record, kind) = (&pick.record, pick.release.kind());
        let is_new = before.as_ref().is_none_or(|it| it.revision != record.revision);
        let has_changed = is_new
            || !absent.is_empty()
            || before.as_ref().is_some_and(|it| {
                (it.replicas, it.is_stopped) != (record.replicas, record.is_stopped)
            });
        if self.found.ledger.record(&record.revision).is_none() {
            self.found
                .ledger
                .records
                .push(Record { standing: RevisionStatus::Abandoned, ..record.clone() });
        }
        let changes = self.current().map(|it| it.release.differences(&pick.release));
        let staged = |aliases| Staged {
            pick: pick.clone(),
            aliases,
            live: None,
            replicas: record.replicas,
            has_changed,
            startup: None,
            changes: changes.clone().unwrap_or_default(),
            claims: BTreeMap::new(),
        };
        self.staged = Some(staged(no_aliases));
        self.note(Outcome::Running, None).await?;
        self.open(&pick.release, &absent).await?;
        let aliases = self.aliases(&pick).await?;
        self.staged = Some(staged(aliases.clone()));
        for warning in file.iter().flat_map(|file| aliases.lacking(file, &pick.release.template)) {
            self.tell(Progress::HostWarning(warning));
        }
        let shape = pick.shape(&aliases);
        objects::supply(api, &shape).await?;
        if !record.is_stopped {
            let claims = claims::create(api, &shape).await?;
            self.amend(|staged| staged.claims = claims);
            self.warn_if_accessory_differs(&shape).await?;
        }
        self.run_steps(file, Hook::BeforeDeploy).await?;
        self.run_steps(file, Hook::BeforeBatch).await?;

        self.lease.check().await?;
        self.stop_other_kinds(&pick.release).await?;
        let (earlier, began) = (self.found.workload(kind), tokio::time::Instant::now());
        let workload = self.workload(&shape);
        let applied = Workload { kind, body: patiently(|| api.apply(&workload)).await? };
        if record.is_stopped && kind == Kind::CronJob {
            objects::end_runs(api, &applied).await?;
            let mut runs = Pod::all(api, &names::selector(&self.service)).await?;
            runs.retain(|pod| !pod.has_ended());
            self.await_no_pods(&runs).await?;
        }
        let shrinks = before.is_some_and(|it| !it.is_stopped && record.replicas < it.replicas);
        let aim = match self.intent.action {
            _ if record.is_stopped => Aim::Gone,
            Action::Scale if shrinks => Aim::Fewer,
            _ => Aim::Well,
        };
        let has_moved = earlier.is_none_or(|it| it.body["spec"] != applied.body["spec"]);
        let mut follower = Follower::new(
            api,
            (&pick.release, &record.revision),
            &applied,
            (earlier, &self.found.pods),
        );
        let pods = follower.reach(aim, |progress| self.tell(progress)).await?;
        let live = pods
            .iter()
            .filter(|it| it.is_ready() && it.revision().as_ref() == Some(&record.revision));
        let live = live.count() as u32;
        let has_started =
            pods.iter().any(|pod| self.found.pods.iter().all(|it| it.uid() != pod.uid()));
        let startup = (has_started && is_new)
            .then(|| began.elapsed().saturating_sub(pick.release.template.proving_time()));
        if aim == Aim::Well && (has_moved || is_new) && live > 0 {
            self.tell(Progress::GatePassed { targets: live });
        }
        self.lease.check().await?;
        let has_settled = objects::settle(api, &self.service, Some(&shape)).await?;
        if absent.iter().any(|it| it.kind == Kind::Ingress) {
            // No old pod answers for it until the controller has taken it up.
            tokio::time::sleep(pick.release.settings.options.endpoint_delay).await;
        }
        if self.intent.action == Action::Deploy
            && let Some(warning) = classes::doubt_ingress(api, &pick.release).await
        {
            self.tell(Progress::HostWarning(warning));
        }
        if is_new && live > 0 && pick.release.template.proxy.is_some() {
            self.tell(Progress::Swapped);
        }
        let verify = pick.release.settings.policy.verify;
        if let Some(verify) =
            verify.filter(|_| is_new && self.intent.action == Action::Deploy && live > 0)
        {
            let (service, duration) = (self.service.clone(), verify.duration);
            (self.cluster.sink)(ProgressEvent::Verifying { service, share: None, duration });
            follower.verify(duration).await?;
        }
        self.amend(|staged| {
            staged.replicas = if pick.release.is_daemon { live } else { record.replicas };
            staged.live = Some((applied, pods));
            staged.has_changed |= has_moved || has_settled;
            staged.startup = startup.map(|it| it.as_secs_f64());
        });
        self.run_steps(file, Hook::AfterBatch).await
    }

    fn amend(&mut self, change: impl FnOnce(&mut Staged)) {
        self.staged.iter_mut().next().map(change);
    }

    /// Fails if a pod has crashed or relapsed since it went live.
    pub async fn confirm(&self) -> Result<(), Failure> {
        let Some(Staged { pick, live: Some((applied, pods)), .. }) = &self.staged else {
            return Ok(());
        };
        let mut follower =
            Follower::new(self.api, (&pick.release, &pick.record.revision), applied, (None, pods));
        follower
            .reach(Aim::Well, drop)
            .await
            .map(drop)
            .map_err(|failure| self.masked(pick, failure))
    }

    /// [`Self::finish`] must follow.
    pub async fn commit(&mut self, file: Option<&Service>) -> Result<Deployed, Failure> {
        let Some(Staged { pick, replicas, has_changed, claims, .. }) = &self.staged else {
            return Err(Failure::new(Code::Internal, "nothing is staged"));
        };
        let (Pick { record, release }, before) =
            (pick.clone(), self.found.ledger.current().cloned());
        let standing = match &before {
            // It is the same spec, and would only crowd out a revision that is worth keeping.
            _ if self.intent.action == Action::Restart => RevisionStatus::Abandoned,
            Some(before) if record.sequence < before.sequence => RevisionStatus::RolledBack,
            _ => RevisionStatus::Kept,
        };
        let shown =
            |revision: &Revision| Some(revision.clone()).filter(|_| !self.service.is_accessory());
        let (host, previous) =
            (self.cluster.host.clone(), before.as_ref().and_then(|it| shown(&it.revision)));
        let rolled = Deployed {
            service: self.service.clone(),
            revision: shown(&record.revision),
            changed: *has_changed,
            hosts: vec![HostChange { host, previous, replicas: *replicas }],
            verification: Vec::new(),
            report: Vec::new(),
            preview_token: None,
            declared: before.as_ref().map_or(record.declared, |it| it.declared),
            is_spread: true,
        };
        let is_stopped = record.is_stopped;
        let ledger = &mut self.found.ledger;
        if !is_stopped {
            ledger.claims = claims.clone();
        }
        let left = before.filter(|it| it.revision != record.revision).map(|it| it.sequence);
        ledger.untold_rollback =
            left.or(ledger.untold_rollback).filter(|_| self.intent.action == Action::Rollback);
        ledger.is_unfinished |= *has_changed
            && file.is_some_and(|it| !it.strategy.steps.at(Hook::AfterDeploy).is_empty());
        ledger.commit(record, standing, release.settings.keep);
        self.note(Outcome::Succeeded, None).await.map_err(|cause| {
            Failure::new(
                Code::Mixed,
                format!("{} is live, but that could not be recorded", self.service),
            )
            .details([cause.message])
            .hint("running the command again finishes it")
        })?;
        // What is left now goes with the next change.
        let (pruned, pods) = tokio::join!(
            objects::prune(self.api, &self.service, &self.found.ledger, Some(&release)),
            Pod::replicas(self.api, &self.service)
        );
        pruned.err().into_iter().for_each(|failure| self.tell(Progress::HostWarning(failure)));
        let pods = pods.unwrap_or_default();
        let leaving: Vec<_> =
            pods.iter().filter(|it| it.is_leaving() && !it.has_ended()).map(Pod::replica).collect();
        let has_gone = |old: &Pod| {
            old.is_staying() && pods.iter().all(|it| it.uid() != old.uid() || !it.is_staying())
        };
        match self.found.pods.iter().any(has_gone) {
            _ if is_stopped => self.tell(Progress::Halted),
            true if leaving.is_empty() => self.tell(Progress::OldStopped),
            true => self.tell(Progress::PodsLeaving { replicas: leaving }),
            false => {}
        }
        Ok(rolled)
    }

    /// Stages and commits it, or leaves all as it was.
    pub async fn carry_out(
        &mut self,
        pick: Pick,
        file: Option<&Service>,
    ) -> Result<Deployed, Failure> {
        if let Err(cause) = self.stage(pick, file).await {
            let undone = self.undo(&cause).await;
            return Err(unless_undone(cause, &self.service, undone));
        }
        let rolled = self.commit(file).await?;
        self.finish(file).await.map(|()| rolled)
    }

    /// Runs the steps after the commit, and records that nothing is left for a rerun.
    pub async fn finish(&mut self, file: Option<&Service>) -> Result<(), Failure> {
        self.run_last_steps(file).await?;
        let ledger = &mut self.found.ledger;
        let is_owed = file.is_some() && std::mem::take(&mut ledger.is_unfinished);
        if ledger.untold_rollback.take().is_some() || is_owed {
            // At worst, the next such command repeats this one.
            ledger.save(self.api, &self.service).await.ok();
        }
        match &self.staged {
            Some(staged) if self.intent.action == Action::Deploy => {
                certificate::wait(self.api, &staged.pick.release).await
            }
            _ => Ok(()),
        }
    }
}
