//! Implements [`Runtime`] for plain processes: creates, starts, stops, removes and watches them.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use cutover_protocol::console::Size;
use cutover_protocol::status::{Image, LogLine};
use cutover_protocol::transfer::{Digest, TransferManifest};
use cutover_protocol::{Code, Failure, lines};
use cutover_spec::{ReplicaName, ReplicaSpec, ServiceName, Signal, StopSpec};
use cutover_state::{StateDir, private_dir, socket, store};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use rustix::process::Signal as OsSignal;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::process::Command;
use tokio::sync::broadcast;

use super::folder::{Folder, ProcessSpec, RunState};
use super::{console, log, usage};
use crate::assets::{AssetCopy, off_thread};
use crate::file_copies::FileCopies;
use crate::ports::{Ports, is_free};
use crate::secret_files::{self, Readers, TempSecrets};
use crate::staging::transfer_failed;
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

fn to_os_signal(signal: Signal) -> OsSignal {
    match signal {
        Signal::Term => OsSignal::TERM,
        Signal::Int => OsSignal::INT,
        Signal::Quit => OsSignal::QUIT,
        Signal::Hup => OsSignal::HUP,
        Signal::Usr1 => OsSignal::USR1,
        Signal::Usr2 => OsSignal::USR2,
        Signal::Winch => OsSignal::WINCH,
        Signal::Kill => OsSignal::KILL,
    }
}

/// An instance of which only the name is known. The name starts with its service's.
fn unmanaged_instance(name: &ReplicaName, state: InstanceState) -> Option<Instance> {
    let service = Vec::from_iter(name.as_str().split('.').take(3)).join(".").parse().ok()?;
    let kind = if name.as_str().ends_with(".scheduled.job") {
        LaunchKind::Job
    } else {
        LaunchKind::Replica
    };
    Some(Instance {
        name: name.clone(),
        kind,
        service,
        revision: None,
        index: 0,
        state,
        optional_sidecars: Vec::new(),
    })
}

async fn supervisor_exited(folder: Folder) {
    if let Ok(mut supervisor) = socket::connect(&folder.socket()).await {
        supervisor.read_u8().await.ok();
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
        Ok(cutover_state::remove_dir(&self.one_offs())?)
    }

    pub(super) fn folder(&self, name: &ReplicaName) -> Folder {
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
    fn watch_supervisor(&self, name: &ReplicaName) {
        let (folder, changes, name) = (self.folder(name), self.changes.clone(), name.clone());
        if let Ok(ProcessSpec { service, .. }) = folder.spec() {
            tokio::spawn(async move {
                supervisor_exited(folder).await;
                changes.send(RuntimeEvent { service, name }).ok();
            });
        }
    }

    /// A port that nothing listens on, and that no replica will want back.
    fn free_port(&self) -> Result<u16, Failure> {
        let specs = self.names().into_iter().filter_map(|name| self.folder(&name).spec().ok());
        let taken: HashSet<_> = specs.map(|spec| spec.port).collect();
        self.ports.lock().unwrap_or_else(PoisonError::into_inner).choose(&taken)
    }

    fn workdir(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        copy: Option<&Image>,
    ) -> PathBuf {
        let copy = copy.map(|copy| FileCopies::of(&self.home, service).path(&copy.id));
        copy.or(template.workdir.clone()).or_else(std::env::home_dir).unwrap_or_else(|| "/".into())
    }

    fn spec(&self, launch: &Launch, secrets: &Path) -> Result<ProcessSpec, Failure> {
        let workdir = self.workdir(&launch.service, &launch.template, launch.image.as_ref());
        Ok(ProcessSpec::new(launch, self.free_port()?, workdir, secrets))
    }

    fn write_spec(&self, launch: &Launch) -> Result<(), Failure> {
        let folder = self.folder(&launch.name);
        private_dir(&folder.0)?;
        let secrets = folder.secrets();
        secret_files::write(&secrets, &launch.template, Readers::Owner)?;
        store::write(&folder.spec_path(), &self.spec(launch, &secrets)?)?;
        Ok(())
    }
}

#[async_trait]
impl Runtime for Processes {
    async fn prepare(
        &self,
        service: &ServiceName,
        _: &ReplicaSpec,
        request: Option<ImageRequest>,
        _: ProgressSink<'_>,
    ) -> Result<Option<Image>, Failure> {
        let Some(request) = request else { return Ok(None) };
        if let (None, ImageRequest::Shipped(transfer)) =
            (self.find_image(service, &request).await?, &request)
        {
            let (copies, transfer) = (FileCopies::of(&self.home, service), transfer.clone());
            off_thread(move || copies.assemble(&transfer.key).map_err(transfer_failed)).await?;
        }
        self.find_image(service, &request).await?.map(Some).ok_or_else(|| {
            let message = "the revision's files have been removed from the host";
            Failure::new(Code::FilesUnavailable, message).hint("deploy them again")
        })
    }

    async fn find_image(
        &self,
        service: &ServiceName,
        request: &ImageRequest,
    ) -> Result<Option<Image>, Failure> {
        let copies = FileCopies::of(&self.home, service);
        Ok(match request {
            ImageRequest::Tag { .. } => None,
            ImageRequest::Exact { image, .. } => copies.find(&image.id),
            ImageRequest::Shipped(transfer) => copies.find(transfer.key.as_str()),
        })
    }

    async fn missing_blobs(
        &self,
        service: &ServiceName,
        transfer: &TransferManifest,
    ) -> Result<Vec<Digest>, Failure> {
        let copy = FileCopies::of(&self.home, service).find(transfer.key.as_str());
        Ok(if copy.is_some() { Vec::new() } else { vec![transfer.key.clone()] })
    }

    async fn save_image(
        &self,
        service: &ServiceName,
        image: &Image,
        to: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> io::Result<()> {
        FileCopies::of(&self.home, service).save(&image.id, to).await
    }

    async fn load_image(
        &self,
        service: &ServiceName,
        image: &Image,
        from: Box<dyn AsyncRead + Send + Unpin>,
    ) -> io::Result<Image> {
        FileCopies::of(&self.home, service).load(&image.id, from).await?;
        Ok(image.clone())
    }

    async fn release_images(
        &self,
        service: &ServiceName,
        kept: &[Image],
    ) -> Result<Vec<String>, Failure> {
        let (copies, kept) = (
            FileCopies::of(&self.home, service),
            Vec::from_iter(kept.iter().map(|copy| copy.id.clone())),
        );
        off_thread(move || Ok(copies.prune(&kept)?)).await
    }

    async fn copy_assets(
        &self,
        service: &ServiceName,
        template: &ReplicaSpec,
        copy: Option<&Image>,
        request: AssetCopy,
    ) -> Result<String, Failure> {
        let root = self.workdir(service, template, copy).join(&request.from);
        off_thread(move || request.copy_folder(&root)).await
    }

    async fn create(&self, launch: &Launch) -> Result<(), Failure> {
        self.write_spec(launch)?;
        self.start(&launch.name).await
    }

    async fn start(&self, name: &ReplicaName) -> Result<(), Failure> {
        let folder = self.folder(name);
        let port = folder.spec()?.port;
        // Whatever took the port meanwhile would pass the replica's check and get its requests.
        if !is_free(port) {
            return Err(Failure::new(Code::PortTaken, format!("port {port} of {name} is taken")));
        }
        let mut command = Command::new(self.bundle.launcher());
        command.arg("keep").arg(&folder.0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let outcome = match command.spawn()?.stdout.take() {
            Some(output) => lines::Reader::new(output).next::<Result<(), Failure>>().await?,
            None => None,
        };
        outcome.ok_or_else(|| {
            Failure::new(Code::StartFailed, format!("the supervisor of {name} did not start"))
        })??;
        self.watch_supervisor(name);
        Ok(())
    }

    async fn stop(&self, name: &ReplicaName, stop: StopSpec) -> Result<(), Failure> {
        let folder = self.folder(name);
        for (signal, grace) in [
            (stop.signal.map_or(OsSignal::TERM, to_os_signal), stop.timeout),
            (OsSignal::KILL, KILL_TIMEOUT),
        ] {
            if let Some(RunState::Started { process, .. }) = folder.run() {
                // As in a container, the first process hears the signal and passes it on as it likes.
                if signal == OsSignal::KILL {
                    process.signal_group(signal)
                } else {
                    process.signal(signal)
                }
            }
            if tokio::time::timeout(grace, supervisor_exited(folder.clone())).await.is_ok() {
                return Ok(());
            }
        }
        if let Err(error) = store::read::<RunState>(&folder.run_path()) {
            let message = format!("the process of {name} is not known: {error}");
            return Err(Failure::new(Code::StateDamaged, message)
                .hint("end that process yourself; the agent then replaces it"));
        }
        Err(Failure::new(Code::Engine, format!("{name} does not end, even when killed")))
    }

    async fn remove(&self, name: &ReplicaName) -> Result<(), Failure> {
        self.stop(name, StopSpec { signal: Some(Signal::Kill), timeout: KILL_TIMEOUT }).await?;
        Ok(cutover_state::remove_dir(&self.folder(name).0)?)
    }

    async fn inspect(&self, name: &ReplicaName) -> Result<Option<Instance>, Failure> {
        let folder = self.folder(name);
        let spec = match store::read::<ProcessSpec>(&folder.spec_path()) {
            Ok(None) => return Ok(None),
            // The service's record has the same spec, so the agent replaces the replica as an
            // unmanaged one.
            Err(error @ store::Error::Damaged { .. }) => {
                tracing::error!("{error}");
                None
            }
            other => other?,
        };
        let is_supervised = socket::connect(&folder.socket()).await.is_ok();
        let address = spec.as_ref().map(|spec| Address::Loopback(spec.port));
        let state = match folder.run() {
            Some(RunState::Ended { code }) => {
                InstanceState::Exited(Exit { code: Some(code), ..Exit::default() })
            }
            Some(RunState::Started { at, .. }) if is_supervised => {
                InstanceState::Running { started: at, address }
            }
            None if is_supervised => {
                InstanceState::Running { started: jiff::Timestamp::default(), address: None }
            }
            Some(RunState::Started { process, .. }) => {
                // Without its supervisor, nothing reads its output or sees it exit.
                process.signal_group(OsSignal::KILL);
                InstanceState::Exited(Exit::default())
            }
            None => InstanceState::Exited(Exit::default()),
        };
        let Some(ProcessSpec { service, kind, revision, index, .. }) = spec else {
            return Ok(unmanaged_instance(name, state));
        };
        let revision = Some(revision);
        Ok(Some(Instance {
            name: name.clone(),
            kind,
            service,
            revision,
            index,
            state,
            optional_sidecars: Vec::new(),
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
        for name in self.names() {
            self.watch_supervisor(&name);
        }
        stream::unfold(changes, |mut changes| async { Some((changes.recv().await.ok()?, changes)) })
            .boxed()
    }

    async fn open(&self, request: ExecRequest, terminal: Option<Size>) -> Result<Console, Failure> {
        let (spec, secrets) = match request {
            ExecRequest::Inside { replica, command } => {
                (ProcessSpec { command, ..self.folder(&replica).spec()? }, None)
            }
            ExecRequest::OneOff(launch) => {
                let secrets = TempSecrets(self.one_offs().join(launch.name.as_str()));
                secret_files::write(&secrets.0, &launch.template, Readers::Owner)?;
                (self.spec(&launch, &secrets.0)?, Some(secrets))
            }
            ExecRequest::Volumes(..) => {
                return Err(Failure::new(Code::Usage, "a process has no volumes"));
            }
        };
        console::open(&spec, &self.bundle.folder, terminal, secrets)
    }

    async fn resource_usage(&self, name: &ReplicaName) -> Option<ResourceUsage> {
        match self.folder(name).run()? {
            RunState::Started { process, .. } if process.is_alive() => {
                usage::of_group(process.pid())
            }
            _ => None,
        }
    }

    fn logs(&self, name: &ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine> {
        log::read(self.folder(name), name.clone(), span)
    }
}
