//! The first step of a change: everything that can fail before anything starts.

use std::net::{TcpListener, UdpSocket};
use std::sync::Arc;

use cutover_plan::revision::{RevisionStatus, StoredRevision};
use cutover_protocol::agent::{Generation, Prepare, PrepareSource, Prepared, Settings};
use cutover_protocol::proxy::Request;
use cutover_protocol::report::Action;
use cutover_protocol::{Code, Failure};
use cutover_runtime::{ImageRequest, ProgressSink, StagingArea};
use cutover_spec::{NamedContainer, Port, Protocol, ReplicaSpec, Revision, WorkloadKind};

use super::Service;
use super::attempt::{Attempt, Phase};
use super::change::out_of_order;
use super::ledger::{Ledger, Release};
use super::picture::{Custody, Picture};
use super::routing::empty_route;

impl Picture {
    fn previous(&self) -> Result<&(Release, Settings), Failure> {
        self.previous.as_ref().ok_or_else(out_of_order)
    }

    pub fn check_turn(&self, turn: &Generation) -> Result<(), Failure> {
        if let Custody::Unreadable(failure) = &self.custody {
            return Err(failure.clone());
        }
        let next = self.ledger.generation + 1;
        if turn.generation != next {
            let message = format!(
                "a call for generation {} of {} came at generation {next}",
                turn.generation, turn.service
            );
            return Err(Failure::new(Code::Internal, message));
        }
        Ok(())
    }
}

impl Release {
    /// The images to get for its other containers, where `own` is got for its own.
    pub(super) fn container_wishes(
        &self,
        own: Option<&ImageRequest>,
    ) -> Vec<(NamedContainer, ImageRequest)> {
        let login = match own {
            None => return Vec::new(),
            Some(ImageRequest::Tag { login, .. } | ImageRequest::Exact { login, .. }) => {
                login.clone()
            }
            Some(ImageRequest::Shipped(_)) => None,
        };
        let wish = |container: &NamedContainer| {
            let (login, pull) = (login.clone(), container.pull);
            let wish = match self.container_images.get(&container.name) {
                Some(image) => ImageRequest::Exact { image: image.clone(), login },
                None if container.spec.image == self.template.app.image => return None,
                None => ImageRequest::Tag { image: container.spec.image.clone()?, pull, login },
            };
            Some((container.clone(), wish))
        };
        self.template.extra_containers().filter_map(wish).collect()
    }

    /// A container that names the replica's own image gets that very one, also where it was just built.
    pub(super) fn share_own_image(&mut self) {
        let Some(image) = &self.image else { return };
        for container in self.template.extra_containers() {
            if container.spec.image == self.template.app.image {
                self.container_images
                    .entry(container.name.clone())
                    .or_insert_with(|| image.clone());
            }
        }
    }
}

impl Service {
    /// What a new holder of the lease needs to know.
    pub fn next_turn(&self) -> Result<(Generation, Vec<StoredRevision>), Failure> {
        self.amend(|picture| {
            if matches!(picture.custody, Custody::Unreadable(_)) {
                picture.read();
            }
            let turn = Generation {
                service: self.name.clone(),
                generation: picture.ledger.generation + 1,
            };
            picture.check_turn(&turn)?;
            Ok((turn, picture.held(None)))
        })
    }

    pub fn dock(&self) -> StagingArea {
        StagingArea::of(&self.around.home, &self.name)
    }

    pub async fn prepare(
        &self,
        call: Prepare,
        neighbours: &[Arc<Self>],
        report: ProgressSink<'_>,
    ) -> Result<Prepared, Failure> {
        let _images = self.images.lock().await;
        let action = call.intent.action;
        let is_restart = action == Action::Restart;
        let is_from_file = matches!(call.source, PrepareSource::File(_));
        let is_kept = matches!(call.source, PrepareSource::Kept { .. });
        self.migrate_mounts().await?;
        let (mut release, wish, differing_secrets) = {
            let mut picture = self.look();
            picture.check_turn(&call.turn)?;
            if picture.is_staged() {
                return Err(Failure::new(Code::Internal, "another change is staged"));
            }
            let ledger = &picture.ledger;
            picture.check_settled()?;
            if let Some(hold) = ledger.hold.as_ref().filter(|_| {
                !matches!(call.source, PrepareSource::File(_))
                    && !matches!(action, Action::Rollback | Action::Promote)
            }) {
                return Err(Failure::new(
                    Code::Held,
                    format!("rev={} of {} is held", hold.release.revision, self.name),
                )
                .hint("end the hold first, with `cutover promote` or `cutover abort`"));
            }
            let mut settings = match &call.source {
                PrepareSource::File(declared)
                    if declared.keeps_webhooks && !ledger.settings.webhooks.is_empty() =>
                {
                    Settings {
                        webhooks: ledger.settings.webhooks.clone(),
                        ..declared.settings.clone()
                    }
                }
                PrepareSource::File(declared) => declared.settings.clone(),
                PrepareSource::Held => {
                    ledger.hold.as_ref().map_or(&ledger.settings, |hold| &hold.settings).clone()
                }
                PrepareSource::Previous => picture.previous()?.1.clone(),
                _ => ledger.settings.clone(),
            };
            let keeps_count = matches!(call.source, PrepareSource::Previous);
            let (mut release, wish, differing) = self.resolve(&picture, call.source)?;
            if !keeps_count {
                self.allot(&mut release, &mut settings, call.allotment, ledger)?;
            }
            self.fit_count(&mut release, &settings, call.intent.action)?;
            let live_before = picture.serving().count() as u32;
            picture.attempt = Some(Attempt {
                split: None,
                is_judged: false,
                live_before,
                budget: None,
                is_vacating: false,
                has_vacated: false,
                has_checked_mounts: false,
                intent: call.intent,
                release: release.clone(),
                settings,
                phase: Phase::Prepared,
            });
            (release, wish, differing)
        };

        self.check_separation(&release.template, neighbours)?;
        self.check_route_and_ports(&release.template).await?;
        for (container, wish) in release.container_wishes(wish.as_ref()) {
            let template = release.template.of_container(&container);
            let image =
                self.around.runtime.prepare(&self.name, &template, Some(wish), report).await?;
            release.container_images.extend(image.map(|image| (container.name, image)));
        }
        release.image = self
            .around
            .runtime
            .prepare(&self.name, &release.template, wish, report)
            .await?
            .or(release.image);
        release.share_own_image();
        self.dock().clear();
        if is_kept {
            self.inherit_mounts(&mut release, report).await?;
        } else if is_from_file || is_restart {
            self.check_image_volumes(&release).await?;
        }
        let starts = {
            let picture = self.look();
            picture.attempt()?.needs_gate(&picture.ledger)
        };
        let neighbours = is_from_file.then_some(neighbours);
        let has_checked_mounts =
            starts && self.check_mounts(&release, neighbours, call.allows_empty).await?;
        release.assets = self.obtain_assets(&release, action).await?;
        self.amend(|picture| {
            if let Some(attempt) = &mut picture.attempt {
                (attempt.release, attempt.has_checked_mounts) =
                    (release.clone(), has_checked_mounts);
            }
        });
        self.offer_assets(release.assets.clone()).await?;

        let picture = self.look();
        // A restart rolls the same spec, so it needs a name that nothing has.
        let held = picture.held(Some(&release).filter(|_| !is_restart));
        let settings = picture.attempt.as_ref().map_or(&picture.ledger.settings, |it| &it.settings);
        Ok(Prepared {
            is_proxied: release.template.proxy.is_some(),
            budget: picture.goal_under(&release, settings).budget,
            image: release.image.clone(),
            container_images: release.container_images.clone(),
            held,
            replicas: release.replicas,
            is_stopped: release.is_stopped,
            differing_secrets,
            recreates: settings.policy.recreates,
        })
    }

    pub(super) async fn check_route_and_ports(
        &self,
        template: &ReplicaSpec,
    ) -> Result<(), Failure> {
        if let Some(proxy) = &template.proxy {
            self.around.proxies.send(&Request::Check(empty_route(&self.name, proxy))).await?;
        }
        let picture = self.look();
        let running = picture.replicas.values().filter(|it| !it.planned.is_down());
        let running = running.filter_map(|it| picture.release_of(it.planned.revision.as_ref()));
        let held_ports: Vec<_> = running.flat_map(|it| &it.template.ports).collect();
        let is_ours = |port: &&Port| held_ports.iter().any(|held| held.host == port.host);
        template.ports.iter().filter(|port| !is_ours(port)).try_for_each(check_port)
    }

    /// Some services have no count to choose.
    fn fit_count(
        &self,
        release: &mut Release,
        settings: &Settings,
        action: Action,
    ) -> Result<(), Failure> {
        let (count, reason) = match (&release.template.kind, release.template.fixed_port()) {
            (WorkloadKind::Accessory, _) => (1, "is an accessory".to_owned()),
            (WorkloadKind::Singleton, _) => {
                (u32::from(settings.is_lead), "is a singleton".to_owned())
            }
            (WorkloadKind::Scheduled(_), _) => (0, "runs on a schedule".to_owned()),
            (WorkloadKind::Replicated, Some(port)) if release.replicas > 1 => {
                (1, format!("has the fixed host port {port}, so it cannot run twice"))
            }
            (WorkloadKind::Replicated, _) => return Ok(()),
        };
        if action == Action::Scale {
            return Err(Failure::new(
                Code::Usage,
                format!("{} cannot be scaled to {}: it {reason}", self.name, release.replicas),
            )
            .hint("`cutover stop` and `cutover start` switch it off and on"));
        }
        (release.replicas, release.declared) = (count, count);
        Ok(())
    }

    /// The release that a source stands for, the image to get, and the secrets that differ.
    pub(super) fn resolve(
        &self,
        picture: &Picture,
        source: PrepareSource,
    ) -> Result<(Release, Option<ImageRequest>, Vec<String>), Failure> {
        let ledger = &picture.ledger;
        let current = || ledger.current().ok_or_else(|| self.not_deployed());
        Ok(match source {
            PrepareSource::File(declared) => {
                let (pull, login) = (declared.pull, declared.login);
                let wish =
                    match (declared.cargo, declared.exact_image, &declared.template.app.image) {
                        (Some(cargo), ..) => Some(ImageRequest::Shipped(cargo)),
                        (None, Some(image), _) => Some(ImageRequest::Exact { image, login }),
                        (None, None, tag) => {
                            tag.clone().map(|image| ImageRequest::Tag { image, pull, login })
                        }
                    };
                let release = Release {
                    base: declared.revision.clone(),
                    revision: declared.revision,
                    sequence: 0,
                    standing: RevisionStatus::Abandoned,
                    template: declared.template,
                    image: None,
                    container_images: declared.exact_container_images,
                    assets: None,
                    declared: declared.replicas,
                    replicas: declared.replicas,
                    is_stopped: false,
                    is_spread: false,
                    inherited_mounts: Vec::new(),
                };
                (release, wish, Vec::new())
            }
            PrepareSource::Scaled { replicas } => {
                (Release { replicas, is_stopped: false, ..current()?.clone() }, None, Vec::new())
            }
            PrepareSource::Switched { is_stopped } => {
                (Release { is_stopped, ..current()?.clone() }, None, Vec::new())
            }
            PrepareSource::Held => {
                let hold = ledger.hold.as_ref().ok_or_else(|| {
                    Failure::new(Code::NotHeld, format!("no revision of {} is held", self.name))
                })?;
                (hold.release.clone(), None, Vec::new())
            }
            PrepareSource::Previous => (picture.previous()?.0.clone(), None, Vec::new()),
            PrepareSource::Restarted => {
                (Release { is_stopped: false, ..current()?.clone() }, None, Vec::new())
            }
            PrepareSource::Kept { revision, current_secrets } => {
                let mut release =
                    Release { is_stopped: false, ..self.kept(ledger, &revision)?.clone() };
                if release.replicas == 0 {
                    release.replicas = release.declared;
                }
                if let Some((then, now)) =
                    release.template.proxy.as_mut().zip(current()?.template.proxy.as_ref())
                {
                    then.keep_certificate_of(now);
                }
                let differing = release.template.differing_secrets(&current()?.template);
                if current_secrets {
                    release.template.take_secrets_of(&current()?.template);
                }
                let wish =
                    release.image.clone().map(|image| ImageRequest::Exact { image, login: None });
                (release, wish, differing)
            }
        })
    }

    fn kept<'a>(&self, ledger: &'a Ledger, revision: &Revision) -> Result<&'a Release, Failure> {
        ledger
            .release(revision)
            .filter(|release| release.standing != RevisionStatus::Abandoned)
            .ok_or_else(|| {
                let kept: Vec<_> =
                    ledger.kept().iter().map(|release| release.revision.as_str()).collect();
                let hint = match kept.is_empty() {
                    true => {
                        "no earlier revision is kept here; deploy the one that you want".to_owned()
                    }
                    false => format!("the kept revisions are {}", kept.join(", ")),
                };
                Failure::new(
                    Code::NoSuchRevision,
                    format!("revision {revision} of {} is not kept", self.name),
                )
                .hint(hint)
            })
    }
}

/// A service that stops first must not be stopped for a port that it cannot have.
fn check_port(port: &Port) -> Result<(), Failure> {
    let Some(number) = port.host else { return Ok(()) };
    let bound = match port.protocol {
        Protocol::Tcp => TcpListener::bind((port.address, number)).map(drop),
        Protocol::Udp => UdpSocket::bind((port.address, number)).map(drop),
    };
    bound.map_err(|error| {
        Failure::new(
            Code::PortTaken,
            format!("port {number} of {} cannot be published: {}", port.address, error.kind()),
        )
        .hint("stop what listens there (`ss -ltnp` shows it), or change `ports`")
    })
}
