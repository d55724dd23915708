//! What each command picks to run of one service.

use cutover_backend::logins::written_login;
use cutover_backend::operator::with_secrets;
use cutover_backend::{ProgressEvent, RollbackRequest, SecretChanges, SecretChoice, listed};
use cutover_build::{Replaced, replaced};
use cutover_plan::revision::{self, RevisionStatus};
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure};
use cutover_spec::{ArtifactSource, Kubernetes, Revision, Service, StepAction, WorkloadKind};

use crate::change::{Change, Pick};
use crate::found::Found;
use crate::ledger::Record;
use crate::release::Release;
use crate::workload::Workload;
use crate::{Cluster, claims, manifest};

/// A file, with its secrets fetched and its revision known.
pub struct Fetched<'a> {
    pub file: &'a Service,
    pub release: Release,
    pub base: Revision,
}

impl Cluster {
    pub(crate) async fn fetch<'a>(
        &self,
        file: &'a Service,
        base: Option<Revision>,
    ) -> Result<Fetched<'a>, Failure> {
        if file.origin.is_shipped() {
            return Err(Failure::new(
                Code::Usage,
                "no image can be sent to Kubernetes, which pulls from a registry",
            )
            .hint("push the image, and name it with `--image`"));
        }
        let release =
            Release::of(file, with_secrets(file, &self.sink).await?, written_login(file).await?);
        let base = match base.filter(|_| !file.name.is_accessory()) {
            Some(base) => base,
            None => cutover_build::revision(file).await?,
        };
        Ok(Fetched { file, release, base })
    }

    /// Warns where the cluster runs commits that the release lacks.
    pub(crate) async fn tell_if_older(&self, fetched: &Fetched<'_>, found: &Found) {
        let current = found.ledger.current().filter(|_| !fetched.file.name.is_accessory());
        if let Some(live) = current.map(|record| record.revision.clone())
            && let Some(Replaced { commits }) = replaced(fetched.file, &fetched.base, &live).await
        {
            (self.sink)(ProgressEvent::OlderCheckout {
                service: fetched.file.name.clone(),
                live,
                commits,
            });
        }
    }

    pub(crate) async fn build(&self, fetched: &mut Fetched<'_>) -> Result<(), Failure> {
        match &fetched.file.origin {
            ArtifactSource::Build { build, .. } => {
                self.push(fetched.file, build, &mut fetched.release).await
            }
            _ => Ok(()),
        }
    }
}

/// A place after all that these hold.
pub fn next_sequence<'a>(all: impl IntoIterator<Item = &'a Found>) -> u64 {
    let held: Vec<_> = all.into_iter().flat_map(|it| it.held(None)).flatten().collect();
    revision::next_sequence(
        held.iter(),
        jiff::Timestamp::now().as_millisecond().try_into().unwrap_or(0),
    )
}

impl Fetched<'_> {
    /// Under the name that its spec has already, or else a new one.
    pub fn pick(&self, found: &Found, next: u64) -> Pick {
        let held = found.held(Some(&self.release));
        let revision = revision::name(&self.base, &held);
        let record = Record {
            sequence: revision::sequence(&revision, &held, next),
            revision,
            base: self.base.clone(),
            standing: RevisionStatus::Abandoned,
            declared: self.file.replicas,
            replicas: self.file.replicas,
            is_stopped: false,
            volumes: self.release.template.volumes(),
            network: [manifest::service(&self.release), manifest::ingress(&self.release)]
                .into_iter()
                .flatten()
                .map(|object| object.kind.to_string())
                .collect(),
        };
        Pick { record, release: self.release.clone() }
    }
}

impl Change<'_> {
    pub async fn pick_file(&self, fetched: &mut Fetched<'_>, next: u64) -> Result<Pick, Failure> {
        self.cluster.tell_if_older(fetched, &self.found).await;
        let release = &mut fetched.release;
        self.pin(release).await?;
        let running = self.found.current_release();
        release.shared_claims = claims::shared(self.api, release, running).await?;
        release.host_paths = match running {
            Some(running) if running.has_same_spec(release) => running.host_paths.clone(),
            _ => self.type_host_paths(release).await?,
        };
        let (pick, current) = (fetched.pick(&self.found, next), self.found.ledger.current());
        let (Record { revision, base, replicas, .. }, sink) = (&pick.record, &self.cluster.sink);
        if let Some(it) =
            current.filter(|it| it.replicas != it.declared && it.replicas != *replicas)
        {
            sink(ProgressEvent::CountRestored { from: it.replicas, to: *replicas });
        }
        if revision != base
            && !self.service.is_accessory()
            && current.is_none_or(|it| it.revision != *revision)
        {
            sink(ProgressEvent::Suffixed { base: base.clone(), revision: revision.clone() });
        }
        Ok(pick)
    }

    /// Only a restart recreates an accessory that exists. Anything else starts it as it is.
    pub async fn pick_accessory(
        &self,
        fetched: &mut Fetched<'_>,
        next: u64,
    ) -> Result<Pick, Failure> {
        let is_restart = self.intent.action == Action::Restart;
        if is_restart || self.found.ledger.current().is_none() {
            if is_restart && self.found.workloads.is_empty() {
                self.current()?;
            }
            self.refuse_to_take_over(is_restart)?;
            self.cluster.build(fetched).await?;
            let mut pick = self.pick_file(fetched, next).await?;
            if is_restart {
                pick.record.revision = revision::name(&pick.record.base, &self.found.held(None));
            }
            return Ok(pick);
        }
        let current = self.switched(false)?;
        if self.found.workloads.iter().all(Workload::is_halted) && !self.cluster.allows_empty {
            let objects = manifest::image_trial(&current.release, &current.release.parts());
            let trial = self.run_trial(&objects).await?;
            // A start does not read the file's `volumes`, so to edit them is not enough.
            self.check_image_volumes(&current.release, &trial).await.map_err(|failure| {
                let edit = failure.hint.clone().unwrap_or_default();
                failure.hint(format!(
                    "{edit}; then run `cutover restart` on its file. `--allow-empty` starts it as it is"
                ))
            })?;
        }
        let keys = current.release.differences(&Release {
            pinned: current.release.pinned.clone(),
            ..fetched.release.clone()
        });
        if !keys.is_empty() {
            let (host, service, file) =
                (self.cluster.host.clone(), self.service.clone(), fetched.file.path.clone());
            (self.cluster.sink)(ProgressEvent::FileChanged { host, service, keys, file });
        }
        Ok(current)
    }

    /// Taking over an accessory of rendered manifests replaces its pod.
    fn refuse_to_take_over(&self, is_restart: bool) -> Result<(), Failure> {
        let is_ours = |it: &Workload| {
            it.body["metadata"]["annotations"][Kubernetes::SETTINGS].is_null()
                && it.revision().is_some_and(|it| self.found.ledger.record(&it).is_some())
        };
        if is_restart || self.found.workloads.iter().all(is_ours) {
            return Ok(());
        }
        let message = format!(
            "the accessory {} was applied by another tool, and no deploy recreates one",
            self.service
        );
        Err(Failure::new(Code::NameTaken, message)
            .hint("`cutover restart` on its file takes it over, with its data"))
    }

    pub fn scaled(&self, replicas: u32) -> Result<Pick, Failure> {
        let Pick { record, release } = self.settled()?;
        let reason = match (&release.template.kind, release.template.fixed_port()) {
            _ if release.is_daemon => "is a daemon".to_owned(),
            (WorkloadKind::Singleton, _) => "is a singleton".to_owned(),
            (WorkloadKind::Scheduled(_), _) => "runs on a schedule".to_owned(),
            (_, Some(port)) if replicas > 1 => {
                format!("has the fixed host port {port}, so it cannot run twice")
            }
            _ => {
                return Ok(Pick {
                    record: Record { replicas, is_stopped: false, ..record },
                    release,
                });
            }
        };
        Err(Failure::new(
            Code::Usage,
            format!("{} cannot be scaled to {replicas}: it {reason}", self.service),
        )
        .hint("`cutover stop` and `cutover start` switch it off and on"))
    }

    pub fn switched(&self, is_stopped: bool) -> Result<Pick, Failure> {
        let Pick { record, release } = if is_stopped { self.current()? } else { self.settled()? };
        Ok(Pick { record: Record { is_stopped, ..record }, release })
    }

    pub fn restarted(&self) -> Result<Pick, Failure> {
        let Pick { record, release } = self.settled()?;
        let revision = revision::name(&record.base, &self.found.held(None));
        Ok(Pick { record: Record { revision, is_stopped: false, ..record }, release })
    }

    /// Where a rollback leads by itself. After an interrupted change, that is the committed revision.
    pub fn earlier(&self) -> Option<Revision> {
        let ledger = &self.found.ledger;
        match (ledger.pending_rollback(), self.found.unsettled()) {
            (Some(pending), _) => Some(pending.clone()),
            (_, Some(_)) if !ledger.is_rolling_back() => {
                ledger.current().map(|it| it.revision.clone())
            }
            _ => revision::to_roll_back_to(&self.found.held(None)),
        }
    }

    pub fn nothing_earlier(&self, named: Option<&Revision>) -> Failure {
        let message = match named {
            Some(revision) => format!("revision {revision} of {} is not kept", self.service),
            None => format!("no earlier revision of {} is kept", self.service),
        };
        let kept = self.found.ledger.kept();
        Failure::new(Code::NoSuchRevision, message).hint(match kept.is_empty() {
            true => "deploy the one that you want".to_owned(),
            false => format!("name one with `--to-revision`: {}", listed(kept)),
        })
    }

    /// The revision that a rollback returns to, as it ran, and how its secrets differ.
    pub fn rollback_target(&self, to: &RollbackRequest) -> Result<(Pick, SecretChanges), Failure> {
        let now = self.current()?.release;
        let target = to.revision.clone().or_else(|| self.earlier());
        let stored = target
            .and_then(|it| self.found.stored(&it))
            .filter(|it| it.record.standing != RevisionStatus::Abandoned);
        let Pick { mut record, mut release } =
            stored.ok_or_else(|| self.nothing_earlier(to.revision.as_ref()))?;
        (record.is_stopped, release.settings) = (false, now.settings);
        if record.replicas == 0 {
            record.replicas = record.declared;
        }
        let (then, now) = (&mut release.template, now.template);
        if let Some((then, now)) = then.proxy.as_mut().zip(now.proxy.as_ref()) {
            then.keep_certificate_of(now);
        }
        let (service, revision) = (self.service.clone(), record.revision.clone());
        let changes = SecretChanges { service, revision, names: then.differing_secrets(&now) };
        Ok((Pick { record, release }, changes))
    }

    pub fn rolled_back(
        &self,
        Pick { mut record, mut release }: Pick,
        secrets: SecretChoice,
        file: Option<&Service>,
    ) -> Result<Pick, Failure> {
        let now = self.current()?.release.template;
        if secrets == SecretChoice::Current && !release.template.differing_secrets(&now).is_empty()
        {
            release.template.take_secrets_of(&now);
            record.revision = revision::name(&record.base, &self.found.held(Some(&release)));
        }
        let steps = file
            .iter()
            .flat_map(|it| it.strategy.steps.all())
            .filter(|(_, it)| matches!(it.action, StepAction::Exec(_)));
        let steps: Vec<_> = steps.map(|(_, step)| step.name.clone()).collect();
        if !steps.is_empty() {
            (self.cluster.sink)(ProgressEvent::SchemaStays { steps });
        }
        Ok(Pick { record, release })
    }
}
