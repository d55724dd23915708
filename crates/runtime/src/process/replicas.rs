//! The life of a process replica, as the agent sees it.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use cutover_protocol::cargo::{Digest, TransferManifest};
use cutover_protocol::console::Size;
use cutover_protocol::report::{Image, LogLine};
use cutover_protocol::{Code, Failure, lines};
use cutover_spec::{ReplicaName, ReplicaSpec, ServiceName, Signal, StopSpec};
use cutover_state::{StateDir, private_dir, socket, store};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rustix::process::Signal as Raw;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::process::Command;
use tokio::sync::broadcast;
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;

use super::copies::Copies;
use super::folder::{Folder, Recipe, Run};
use super::{console, log, meter};
use crate::assets::{AssetCopy, off_thread};
use crate::dock::transfer_failed;
use crate::ports::{Ports, is_free};
use crate::secret_files::{self, Readers, ScratchFolder};
use crate::{
    Address, Bundle, Console, ExecRequest, Exit, ImageRequest, Instance, InstanceState, Launch,
    LaunchKind, LogSpan, ProgressSink, ResourceUsage, Runtime, RuntimeEvent,
};

const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Processes {
    pub(super) home: StateDir,
    pub(super) bundle: Bundle,
    changes: broadcast::Sender<RuntimeEvent>,
    ports: Mutex<Ports>,
}

fn raw(signal: Signal) -> Raw {
    match signal {
        Signal::Term => Raw::TERM,
        Signal::Int => Raw::INT,
        Signal::Quit => Raw::QUIT,
        Signal::Hup => Raw::HUP,
        Signal::Usr1 => Raw::USR1,
        Signal::Usr2 => Raw::USR2,
        Signal::Winch => Raw::WINCH,
        Signal::Kill => Raw::KILL,
    }
}

/// A replica of which only the name is known. That starts with its service's.
fn stray(name: &ReplicaName, life: InstanceState) -> Option<Instance> {
    let service = Vec::from_iter(name.as_str().split('.').take(3)).join(".").parse().ok()?;
    let kind = if name.as_str().ends_with(".scheduled.job") {
        LaunchKind::Job
    } else {
        LaunchKind::Replica
    };
    Some(Instance { name: name.clone(), kind, service, revision: None, index: 0, life })
}

async fn keeper_gone(folder: Folder) {
    if let Ok(mut keeper) = socket::connect(&folder.socket()).await {
        keeper.read_u8().await.ok();
    }
}

impl Processes {
    pub fn new(home: StateDir, bundle: Bundle) -> Self {
        Self { home, bundle, changes: broadcast::channel(4096).0, ports: Mutex::default() }
    }

    fn root(&self) -> PathBuf {
        self.home.runtime().join("replicas")
    }

    /// Holds the secret files of one-off commands.
    fn one_offs(&self) -> PathBuf {
        self.home.runtime().join("one-offs")
    }

    /// Removes what the one-off commands of an earlier agent have left.
    pub fn remove_one_offs(&self) -> Result<(), Failure> {
        Ok(secret_files::remove(&self.one_offs())?)
    }

    fn folder(&self, name: &ReplicaName) -> Folder {
        Folder(self.root().join(name.as_str()))
    }

    pub(super) fn names(&self) -> Vec<ReplicaName> {
        let entries = std::fs::read_dir(self.root()).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .map(ReplicaName::observed)
            .collect()
    }

    /// Reports the end of the replica's present run.
    fn watch_keeper(&self, name: &ReplicaName) {
        let (folder, changes, name) = (self.folder(name), self.changes.clone(), name.clone());
        if let Ok(Recipe { service, .. }) = folder.recipe() {
            tokio::spawn(async move {
                keeper_gone(folder).await;
                changes.send(RuntimeEvent { service, name }).ok();
            });
        }
    }

    /// A port that nothing listens on, and that no replica will want back.
    fn free_port(&self) -> Result<u16, Failure> {
        let recipes = self.names().into_iter().filter_map(|name| self.folder(&name).recipe().ok());
        let taken: HashSet<_> = recipes.map(|recipe| recipe.port).collect();
        self.ports.lock().unwrap_or_else(PoisonError::into_inner).choose(&taken)
    }

    fn workdir(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        copy: Option<&Image>,
    ) -> PathBuf {
        let copy = copy.map(|copy| Copies::of(&self.home, service).path(&copy.id));
        copy.or(template.workdir.clone()).or_else(std::env::home_dir).unwrap_or_else(|| "/".into())
    }

    fn recipe(&self, launch: &Launch, secrets: &Path) -> Result<Recipe, Failure> {
        let workdir = self.workdir(&launch.service, &launch.template, launch.image.as_ref());
        Ok(Recipe::new(launch, self.free_port()?, workdir, secrets))
    }

    fn write_recipe(&self, launch: &Launch) -> Result<(), Failure> {
        let folder = self.folder(&launch.name);
        private_dir(&folder.0)?;
        let secrets = folder.secrets();
        secret_files::write(&secrets, &launch.template, Readers::Owner)?;
        store::write(&folder.recipe_path(), &self.recipe(launch, &secrets)?)?;
        Ok(())
    }
}

#[async_trait]
impl Runtime for Processes {
    async fn prepare(
        &self,
        service: &ServiceName,
        _: &ReplicaSpec,
        wish: Option<ImageRequest>,
        _: ProgressSink<'_>,
    ) -> Result<Option<Image>, Failure> {
        let Some(wish) = wish else { return Ok(None) };
        if let (None, ImageRequest::Shipped(cargo)) =
            (self.find_image(service, &wish).await?, &wish)
        {
            let (copies, cargo) = (Copies::of(&self.home, service), cargo.clone());
            off_thread(move || copies.assemble(&cargo).map_err(transfer_failed)).await?;
        }
        self.find_image(service, &wish).await?.map(Some).ok_or_else(|| {
            Failure::new(
                Code::FilesUnavailable,
                "the revision's files have been removed from the host",
            )
            .hint("deploy them again")
        })
    }

    async fn find_image(
        &self,
        service: &ServiceName,
        wish: &ImageRequest,
    ) -> Result<Option<Image>, Failure> {
        let copies = Copies::of(&self.home, service);
        Ok(match wish {
            ImageRequest::Tag { .. } => None,
            ImageRequest::Exact { image, .. } => copies.find(&image.id),
            ImageRequest::Shipped(cargo) => copies.find(cargo.key.as_str()),
        })
    }

    async fn lacking(
        &self,
        service: &ServiceName,
        cargo: &TransferManifest,
    ) -> Result<Vec<Digest>, Failure> {
        let (copies, cargo) = (Copies::of(&self.home, service), cargo.clone());
        off_thread(move || copies.lacking(&cargo).map_err(transfer_failed)).await
    }

    async fn save_image(
        &self,
        service: &ServiceName,
        image: &Image,
        to: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> io::Result<()> {
        let (copies, id) = (Copies::of(&self.home, service), image.id.clone());
        let (mut reader, writer) = tokio::io::duplex(64 << 10);
        let writer = SyncIoBridge::new(writer);
        let packing = spawn_blocking(move || copies.pack(&id, writer));
        tokio::io::copy(&mut reader, to).await?;
        packing.await?
    }

    async fn load_image(
        &self,
        service: &ServiceName,
        image: &Image,
        from: Box<dyn AsyncRead + Send + Unpin>,
    ) -> io::Result<Image> {
        let id = image.id.clone().try_into().map_err(io::Error::other)?;
        let (copies, from) = (Copies::of(&self.home, service), SyncIoBridge::new(from));
        spawn_blocking(move || copies.unpack(&id, from)).await??;
        Ok(image.clone())
    }

    async fn release_images(
        &self,
        service: &ServiceName,
        kept: &[Image],
    ) -> Result<Vec<String>, Failure> {
        let (copies, kept) = (Copies::of(&self.home, service), kept.to_vec());
        off_thread(move || Ok(copies.prune(&kept)?)).await
    }

    async fn copy_assets(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        copy: Option<&Image>,
        order: AssetCopy,
    ) -> Result<String, Failure> {
        let root = self.workdir(service, template, copy).join(&order.from);
        off_thread(move || order.copy_folder(&root)).await
    }

    async fn create(&self, launch: &Launch) -> Result<(), Failure> {
        self.write_recipe(launch)?;
        self.start(&launch.name).await
    }

    async fn start(&self, name: &ReplicaName) -> Result<(), Failure> {
        let folder = self.folder(name);
        let port = folder.recipe()?.port;
        // Whatever took the port meanwhile would pass the replica's check and get its requests.
        if !is_free(port) {
            return Err(Failure::new(Code::PortTaken, format!("port {port} of {name} is taken")));
        }
        let mut command = Command::new(self.bundle.launcher());
        command
            .arg("keep")
            .arg(&folder.0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let outcome = match command.spawn()?.stdout.take() {
            Some(output) => lines::Reader::new(output).next::<Result<(), Failure>>().await?,
            None => None,
        };
        outcome.ok_or_else(|| {
            Failure::new(Code::StartFailed, format!("the keeper of {name} did not start"))
        })??;
        self.watch_keeper(name);
        Ok(())
    }

    async fn stop(&self, name: &ReplicaName, stop: StopSpec) -> Result<(), Failure> {
        let folder = self.folder(name);
        for (signal, patience) in
            [(stop.signal.map_or(Raw::TERM, raw), stop.timeout), (Raw::KILL, KILL_TIMEOUT)]
        {
            if let Some(Run::Started { process, .. }) = folder.run() {
                // As in a container, the first process hears the signal and passes it on as it likes.
                if signal == Raw::KILL {
                    process.signal_group(signal)
                } else {
                    process.signal(signal)
                }
            }
            if tokio::time::timeout(patience, keeper_gone(folder.clone())).await.is_ok() {
                return Ok(());
            }
        }
        if let Err(error) = store::read::<Run>(&folder.run_path()) {
            let message = format!("the process of {name} is not known: {error}");
            return Err(Failure::new(Code::StateDamaged, message)
                .hint("end that process yourself; the agent then replaces it"));
        }
        Err(Failure::new(Code::Engine, format!("{name} does not end, even when killed")))
    }

    async fn remove(&self, name: &ReplicaName) -> Result<(), Failure> {
        self.stop(name, StopSpec { signal: Some(Signal::Kill), timeout: KILL_TIMEOUT }).await?;
        match fs_err::remove_dir_all(self.folder(name).0) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn inspect(&self, name: &ReplicaName) -> Result<Option<Instance>, Failure> {
        let folder = self.folder(name);
        let recipe = match store::read::<Recipe>(&folder.recipe_path()) {
            Ok(None) => return Ok(None),
            // The ledger has all that it had. As a stray, the replica is replaced.
            Err(error @ store::Error::Damaged { .. }) => {
                tracing::error!("{error}");
                None
            }
            other => other?,
        };
        let is_kept = socket::connect(&folder.socket()).await.is_ok();
        let address = recipe.as_ref().map(|recipe| Address::Loopback(recipe.port));
        let life = match folder.run() {
            Some(Run::Ended { code }) => {
                InstanceState::Exited(Exit { code: Some(code), ..Exit::default() })
            }
            Some(Run::Started { at, .. }) if is_kept => {
                InstanceState::Running { started: at, address }
            }
            None if is_kept => {
                InstanceState::Running { started: jiff::Timestamp::default(), address: None }
            }
            Some(Run::Started { process, .. }) => {
                // Without its keeper nothing reads its output or sees it end.
                process.signal_group(Raw::KILL);
                InstanceState::Exited(Exit::default())
            }
            None => InstanceState::Exited(Exit::default()),
        };
        let Some(Recipe { service, kind, revision, index, .. }) = recipe else {
            return Ok(stray(name, life));
        };
        Ok(Some(Instance {
            name: name.clone(),
            kind,
            service,
            revision: Some(revision),
            index,
            life,
        }))
    }

    async fn list(&self) -> Result<Vec<Instance>, Failure> {
        let mut instances = Vec::new();
        for name in self.names() {
            instances.extend(self.inspect(&name).await?);
        }
        Ok(instances)
    }

    fn watch(&self) -> BoxStream<'static, RuntimeEvent> {
        let changes = self.changes.subscribe();
        self.names().iter().for_each(|name| self.watch_keeper(name));
        stream::unfold(changes, |mut changes| async { Some((changes.recv().await.ok()?, changes)) })
            .boxed()
    }

    async fn open(&self, errand: ExecRequest, terminal: Option<Size>) -> Result<Console, Failure> {
        let (recipe, secrets) = match errand {
            ExecRequest::Inside { replica, command } => {
                (Recipe { command, ..self.folder(&replica).recipe()? }, None)
            }
            ExecRequest::OneOff(launch) => {
                let secrets = ScratchFolder(self.one_offs().join(launch.name.as_str()));
                secret_files::write(&secrets.0, &launch.template, Readers::Owner)?;
                (self.recipe(&launch, &secrets.0)?, Some(secrets))
            }
            ExecRequest::Volumes(..) => {
                return Err(Failure::new(Code::Usage, "a process has no volumes"));
            }
        };
        console::open(&recipe, &self.bundle.folder, terminal, secrets)
    }

    async fn meter(&self, name: &ReplicaName) -> Option<ResourceUsage> {
        match self.folder(name).run()? {
            Run::Started { process, .. } if process.is_alive() => meter::of_group(process.pid()),
            _ => None,
        }
    }

    fn logs(&self, name: &ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine> {
        log::read(self.folder(name), name.clone(), span)
    }
}
