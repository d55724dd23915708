//! Protects a member's data: checks its volumes and folders before it starts, and keeps them in use.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use cutover_protocol::agent::ProxyHandover;
use cutover_protocol::report::Action;
use cutover_protocol::{Failure, Progress};
use cutover_runtime::{Contents, Launch, MountState, ProgressSink};
use cutover_spec::{Mount, MountSource};

use super::Service;
use super::ledger::Release;
use super::picture::Custody;
use crate::volumes::rules::{self as mount_rules, KnownMounts};

impl Service {
    async fn mounts_of(&self, launch: &Launch) -> Result<Vec<MountState>, Failure> {
        match self.around.runtime.storage() {
            Some(storage) => storage.inspect_mounts(launch).await,
            None => Ok(Vec::new()),
        }
    }

    async fn mounts_of_release(&self, release: &Release) -> Result<Vec<MountState>, Failure> {
        let name = self.name.replica(&release.revision, 1, 1);
        self.mounts_of(&release.launch(&self.name, name, 1)).await
    }

    fn known_mounts(&self) -> KnownMounts {
        self.look().ledger.mounts.clone().unwrap_or_default()
    }

    /// On a full disk the change stays in memory, and is stored with the next one.
    fn change_known_mounts(&self, change: impl FnOnce(&mut KnownMounts)) {
        let mut picture = self.look();
        let before = picture.ledger.mounts.clone();
        change(picture.ledger.mounts.get_or_insert_default());
        if picture.ledger.mounts != before && picture.custody == Custody::Ours {
            picture.write(|_| ()).unwrap_or_else(|failure| tracing::warn!("{failure}"));
        }
    }

    /// Migrates state of a format before 6, which has no record of mounts. Its revisions may also keep
    /// data in anonymous volumes, which the running one then goes on mounting by their names.
    pub(super) async fn migrate_mounts(&self) -> Result<(), Failure> {
        let _turn = self.mounts_turn.lock().await;
        let (current, container) = {
            let picture = self.look();
            if picture.ledger.mounts.is_some() {
                return Ok(());
            }
            let job = picture.job.as_ref().map(|_| self.job_name());
            let current = picture.ledger.current().cloned();
            let revision = current.as_ref().map(|current| &current.revision);
            let replicas = picture.replicas.values().map(|tracked| &tracked.planned);
            let own = replicas.filter(|replica| replica.revision.as_ref() == revision);
            (
                current.clone(),
                own.min_by_key(|replica| replica.index).map(|replica| replica.name.clone()).or(job),
            )
        };
        let (Some(mut current), Some(storage)) = (current, self.around.runtime.storage()) else {
            self.change_known_mounts(|_| ());
            return Ok(());
        };
        if let (Some(container), Some(image)) = (&container, &current.image)
            && !self.name.is_accessory()
        {
            let paths = storage.uncovered_paths(&current.template.app, image).await?;
            current.inherited_mounts = storage.mounted_volumes(container).await?;
            current.inherited_mounts.retain(|mount| {
                paths.iter().any(|path| Path::new(path) == Path::new(&mount.target))
            });
        }
        let mut states = self.mounts_of_release(&current).await?;
        let has_run = container.is_some() || current.replicas > 0;
        states.retain(|state| has_run || state.contents != Contents::Missing);
        self.look().ledger.set_inherited_mounts(&current);
        self.change_known_mounts(|known| mount_rules::record(known, &states));
        Ok(())
    }

    /// Refuses a service whose image declares a `VOLUME` that its file does not mention.
    pub(super) async fn check_image_volumes(&self, release: &Release) -> Result<(), Failure> {
        let Some(storage) = self.around.runtime.storage() else { return Ok(()) };
        if self.name.is_accessory() {
            return Ok(());
        }
        let own = release.launch(&self.name, self.name.replica(&release.revision, 1, 1), 1);
        let mut containers = vec![(self.name.to_string(), &own.template.app, own.image.as_ref())];
        for sidecar in &release.template.sidecars {
            let subject = format!("the sidecar {} of {}", sidecar.name, self.name);
            containers.push((subject, &sidecar.spec, release.container_images.get(&sidecar.name)));
        }
        for (subject, container, image) in containers {
            if let Some(image) = image
                && let Some(path) = storage.uncovered_paths(container, image).await?.first()
            {
                return Err(mount_rules::uncovered_failure(&subject, path));
            }
        }
        Ok(())
    }

    /// A rollback returns code and settings, and never data. So where the revision that it returns to
    /// mounts nothing, that gets what the running one has written to.
    pub(super) async fn inherit_mounts(
        &self,
        release: &mut Release,
        report: ProgressSink<'_>,
    ) -> Result<(), Failure> {
        let current = self.look().ledger.current().cloned();
        let (Some(storage), Some(image), Some(current)) =
            (self.around.runtime.storage(), &release.image, current)
        else {
            return Ok(());
        };
        let own = &release.template;
        let image_volumes = storage.uncovered_paths(&own.app, image).await?;
        let is_image_volume = |mount: &Mount| {
            image_volumes.iter().any(|path| Path::new(path) == Path::new(&mount.target))
        };
        let is_lacking = |mount: &Mount| {
            let target = Path::new(&mount.target);
            let has_it = own
                .app
                .mounts
                .iter()
                .any(|other| other.source == mount.source || target.starts_with(&other.target));
            let is_scratch =
                own.app.ephemeral_mounts.iter().any(|mount| target.starts_with(&mount.target));
            is_image_volume(mount)
                || !(has_it || is_scratch || mount.read_only || mount.is_temporary())
        };
        let mut states = Vec::new();
        if current.mounts().any(is_lacking) {
            states = self.mounts_of_release(&current).await?;
        }
        let mut inherited = Vec::new();
        for MountState { mount, name, contents, .. } in
            states.into_iter().filter(|state| state.container.is_none())
        {
            let may_have_data =
                matches!(contents, Contents::Folder { is_empty: false, .. } | Contents::Unknown);
            if !is_lacking(&mount) || !(may_have_data || is_image_volume(&mount)) {
                continue;
            }
            // An anonymous volume has the files of the running image, which would hide those of this one.
            if is_image_volume(&mount)
                && current.inherited_mounts.contains(&mount)
                && mount_rules::is_anonymous(&mount)
                && current.image != release.image
                && storage.image_has_files(image, &mount.target).await?
            {
                return Err(mount_rules::uncovered_failure(&self.name.to_string(), &mount.target));
            }
            report(Progress::MountKept { name, path: mount.target.clone() });
            inherited.push(mount);
        }
        if inherited != release.inherited_mounts {
            release.inherited_mounts = inherited;
            self.look().write(|ledger| ledger.set_inherited_mounts(release))?;
        }
        Ok(())
    }

    /// Checks a release before it is staged. `neighbours` are given for one that comes from a file.
    /// Says whether its replicas can start with no further look at their mounts.
    pub(super) async fn check_mounts(
        &self,
        release: &Release,
        neighbours: Option<&[Arc<Self>]>,
        allows_empty: bool,
    ) -> Result<bool, Failure> {
        let states = self.mounts_of_release(release).await?;
        let lost = mount_rules::lost(&self.name, &self.known_mounts(), &states);
        if let Some(state) = lost.first() {
            let picture = self.look();
            let is_running = !picture.is_at_rest();
            // A replica that stays would go on with the folder that has gone.
            let is_restart =
                picture.attempt().is_ok_and(|attempt| attempt.intent.action == Action::Restart);
            let stays = is_running
                && !is_restart
                && picture.ledger.current().is_some_and(|current| current.has_same_spec(release));
            if !allows_empty || stays {
                return Err(mount_rules::lost_failure(&self.name, state, is_running));
            }
        }
        mount_rules::check_missing(&states)?;
        if let Some(neighbours) = neighbours {
            let mut others = Vec::new();
            for other in neighbours {
                others.extend(
                    other
                        .live_templates()
                        .into_iter()
                        .map(|template| (other.name.clone(), template)),
                );
            }
            mount_rules::check_owners(&self.name, &release.template, &states, &others)?;
            let current = self.look().ledger.current().cloned();
            if let Some(current) = current
                .filter(|current| !allows_empty && current.may_mount_otherwise(release, &self.name))
            {
                let anonymous = self.anonymous_volumes(&current).await?;
                let is_at_rest = self.look().is_at_rest();
                mount_rules::check_anonymous(&self.name, &anonymous, &states, is_at_rest)?;
                let mut running = self.mounts_of_release(&current).await?;
                running.retain(|state| !anonymous.contains(state));
                mount_rules::check_left_behind(&self.name, &running, &states, &release.template)?;
                for (new, folder) in mount_rules::covered_folders(&running, &states) {
                    if let Some(storage) = self.around.runtime.storage()
                        && storage.inspect_folder(&folder).await?.has_files()
                    {
                        return Err(mount_rules::covered_failure(&self.name, new, &folder));
                    }
                }
            }
        }
        if !lost.is_empty() {
            self.change_known_mounts(|known| {
                known.retain(|name, _| lost.iter().all(|state| state.name != *name))
            });
        }
        let mut known = self.known_mounts();
        let before = known.clone();
        mount_rules::record(&mut known, &states);
        Ok(known == before && states.iter().all(|state| state.contents != Contents::Missing))
    }

    /// Those of all replicas of a revision that was first stored in a format before 6.
    async fn anonymous_volumes(&self, current: &Release) -> Result<Vec<MountState>, Failure> {
        let mut all = current.clone();
        let Some(storage) = self.around.runtime.storage() else { return Ok(Vec::new()) };
        if !current.inherited_mounts.iter().any(mount_rules::is_anonymous) {
            return Ok(Vec::new());
        }
        for (container, _) in self.runs() {
            for mount in storage.mounted_volumes(&container).await? {
                let is_there =
                    current.inherited_mounts.iter().any(|own| own.target == mount.target);
                if is_there && !all.inherited_mounts.contains(&mount) {
                    all.inherited_mounts.push(mount);
                }
            }
        }
        let mut states = self.mounts_of_release(&all).await?;
        states.retain(|state| mount_rules::is_anonymous(&state.mount));
        Ok(states)
    }

    /// Fails where the data of a replica is lost.
    pub(super) async fn check_data(&self, launch: &Launch) -> Result<Vec<MountState>, Failure> {
        let states = self.mounts_of(launch).await?;
        match mount_rules::lost(&self.name, &self.known_mounts(), &states).first() {
            Some(state) => Err(mount_rules::lost_failure(&self.name, state, false)),
            None => Ok(states),
        }
    }

    /// Every container of the member starts through this. It runs `start` unless the data is lost,
    /// with what is new created before, and recorded after.
    pub(super) async fn start_with_mounts<T>(
        &self,
        launch: &Launch,
        start: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let is_checked = self.look().attempt().is_ok_and(|attempt| {
            attempt.has_checked_mounts && attempt.release.revision == launch.revision
        });
        let Some(storage) = self.around.runtime.storage().filter(|_| !is_checked) else {
            return start.await;
        };
        self.migrate_mounts_once_upgraded().await?;
        let turn = self.mounts_turn.lock().await;
        let states = self.check_data(launch).await?;
        mount_rules::check_missing(&states)?;
        let (missing, present): (Vec<_>, Vec<_>) =
            states.iter().partition(|state| state.contents == Contents::Missing);
        // A member that only reads a volume may have come first, and left it to root.
        let known = self.known_mounts();
        let is_new = |state: &&MountState| match state.mount.source {
            _ if state.mount.read_only => false,
            MountSource::Volume(_) => {
                state.contents.is_missing_or_empty() && !known.contains_key(&state.name)
            }
            _ => state.contents == Contents::Missing,
        };
        storage.create_mounts(launch, &states.iter().filter(is_new).collect::<Vec<_>>()).await?;
        drop(turn);

        let started = start.await?;
        // A job can still be starting when its service is deleted.
        if !states.is_empty() && self.is_present() && self.look().ledger.mounts.is_some() {
            self.change_known_mounts(|known| mount_rules::record(known, present));
            if !missing.is_empty()
                && let Err(failure) = self.record_mounts(launch).await
            {
                tracing::warn!("{failure}");
            }
            // What is there during a first start may be gone by its end. The files count from the commit.
            self.change_known_mounts(|all| {
                for (_, mount) in all.iter_mut().filter(|(name, _)| !known.contains_key(*name)) {
                    mount.had_files = false;
                }
            });
            self.hold_volumes().await.unwrap_or_else(|failure| tracing::warn!("{failure}"));
        }
        Ok(started)
    }

    /// Names all that the launch mounts.
    async fn record_mounts(&self, launch: &Launch) -> Result<Vec<String>, Failure> {
        let states = self.mounts_of(launch).await?;
        // What is lost keeps its record, or its replacement would pass for it.
        let lost = mount_rules::lost(&self.name, &self.known_mounts(), &states);
        let found = states
            .iter()
            .filter(|state| state.contents != Contents::Missing && !lost.contains(state));
        self.change_known_mounts(|known| mount_rules::record(known, found));
        Ok(states.into_iter().map(|state| state.name).collect())
    }

    /// The agent of the earlier build comes back where this build's proxy has failed, and must still
    /// be able to read the state.
    async fn migrate_mounts_once_upgraded(&self) -> Result<(), Failure> {
        match self.around.proxies.standing() {
            ProxyHandover::Failed(_) => Ok(()),
            _ => self.migrate_mounts().await,
        }
    }

    /// Forgets the mounts that no revision has any more, and lets go of their volumes.
    pub(super) async fn release_mounts(&self) -> Result<(), Failure> {
        self.migrate_mounts_once_upgraded().await?;
        if self.look().ledger.mounts.is_none() {
            return Ok(());
        }
        let mut needed = BTreeSet::new();
        // By now an accessory has written its first files. Only its image names all its volumes.
        let accessory = self.look().ledger.current().filter(|_| self.name.is_accessory()).cloned();
        if let Some(current) = accessory {
            let launch = current.launch(&self.name, self.name.replica(&current.revision, 1, 1), 1);
            needed.extend(self.record_mounts(&launch).await?);
        }
        {
            let picture = self.look();
            // A change that has begun meanwhile may have recorded a mount.
            if picture.attempt.is_some() {
                return Ok(());
            }
            let mounts = picture.ledger.releases.iter().flat_map(Release::mounts);
            needed.extend(mounts.map(|mount| mount.source.on_host(&self.name.group)));
        }
        self.change_known_mounts(|known| known.retain(|name, _| needed.contains(name)));
        self.hold_volumes().await
    }

    async fn hold_volumes(&self) -> Result<(), Failure> {
        let Some(storage) = self.around.runtime.storage() else { return Ok(()) };
        let _turn = self.mounts_turn.lock().await;
        let mut names: Vec<_> = self.known_mounts().into_keys().collect();
        names.retain(|name| !name.starts_with('/'));
        storage.hold_volumes(&self.name, &names).await
    }

    /// Starts the holder of its volumes again, where somebody has removed it.
    pub fn restore_volume_holder(self: &Arc<Self>) {
        if !self.known_mounts().is_empty() {
            let service = self.clone();
            tokio::spawn(async move {
                service.hold_volumes().await.inspect_err(|failure| tracing::warn!("{failure}"))
            });
        }
    }
}
