//! Replaces each relative mount of a service by a volume or a copy, and lists the files to send for it.

use std::path::{Path, PathBuf};

use super::folder::{Folder, Search, is_like_data};
use super::{Project, git, kubernetes, locate, names};
use crate::parse::layers::Layered;
use crate::parse::service::{self, env_isolation, kubernetes_support, volumes};
use crate::problem::Report;
use crate::yaml::Field;
use crate::{
    ContainerSpec, EphemeralMount, EphemeralSource, Invalid, Mount, MountSource, Placement,
    ProjectFiles, ProjectPath, Purpose, SecretSource, SentFiles, Service, WorkloadKind,
};

/// One item of `volumes`.
struct Item<'a> {
    project: &'a Project,
    field: Field<'a>,
    /// None for the app.
    container: Option<&'a str>,
    /// As it was read.
    mount: Mount,
    path: PathBuf,
    is_release: bool,
}

/// The files of one path, and what else was seen there.
struct Listed {
    files: ProjectFiles,
    has_content: bool,
    has_unsent: bool,
}

impl Project {
    /// `file` is the tree that `service` was read from. Only a release looks at the files.
    pub fn resolve(
        &self,
        file: &Layered,
        mut service: Service,
        purpose: Purpose,
        report: &Report,
    ) -> Service {
        for (container, field, mount) in volumes::all(&service::reader(report).root(&file.root)) {
            if let Some(path) = locate(&field, &mount) {
                service.project_folder = Some(self.folder.clone());
                let is_release = purpose.is_release();
                Item { project: self, field, container, mount, path, is_release }
                    .resolve(&mut service);
            }
        }
        service
    }
}

fn file_name(path: &Path) -> Option<String> {
    let file = path.canonicalize().ok().filter(|path| path.is_file())?;
    Some(file.file_name()?.to_string_lossy().into_owned())
}

impl Item<'_> {
    fn resolve(&self, service: &mut Service) -> Option<()> {
        self.spec(service)?.mounts.retain(|own| *own != self.mount);
        let (path, usage) = (self.path.as_path(), self.project.usage(&self.path));
        let is_inherited = service.template.environment.is_some() && !self.field.is_in_overlay();
        if is_inherited
            && path.canonicalize().is_ok_and(|file| self.project.secrets.contains(&file))
        {
            self.field.error(
                "an environment cannot inherit the mount of a file of secrets",
                "list this environment's `volumes` in the overlay, with a file of its own or the same",
            );
        }
        let has_copy = usage.send == Some(true) || path.is_file();
        let outer =
            self.project.written_folders(path).filter(|outer| path.starts_with(outer)).last();
        if let Some(outer) = outer
            && self.is_release
            && path.is_file()
            && !self.is_only_read_from_project(outer)
        {
            self.refuse_file_below(outer);
            return None;
        }
        // The agent mounts the folder of the login's home in place of this volume.
        let is_of_host = usage.is_home && !has_copy && service.kubernetes.is_none();
        if is_of_host && is_inherited && self.is_release && !self.mount.read_only {
            let path = self.mount.source.name().escape_debug();
            env_isolation::refuse_inherited_data(&self.field, &format!("the host's {path}"));
        }
        let volume = match outer {
            _ if usage.is_written => Some(path),
            Some(outer) if !has_copy => Some(outer),
            _ => (is_of_host || usage.send == Some(false)).then_some(path),
        };
        match volume {
            Some(volume) => self.add_volume(service, volume)?,
            None => self.add_copy(service)?,
        }
        if service.kubernetes.is_none() && service.placement != Placement::Spread {
            self.add_inner_volumes(service)?;
        }
        Some(())
    }

    /// Whether a copy will do for this file, though a member writes to the folder `outer` above it.
    fn is_only_read_from_project(&self, outer: &Path) -> bool {
        let path = &self.path;
        let is_secret = path.canonicalize().is_ok_and(|file| self.project.secrets.contains(&file));
        // A folder that cannot be listed has an error of its own.
        let is_sent = || {
            self.list(outer).ok().is_none_or(|listed| {
                listed.files.entries.iter().any(|entry| outer.join(entry) == *path)
            })
        };
        self.mount.read_only
            && (self.project.usage(path).send == Some(true)
                || is_secret
                || (!is_like_data(path) && is_sent()))
    }

    fn refuse_file_below(&self, outer: &Path) {
        let (name, folder) = (self.mount.source.name().escape_debug(), self.project.name(outer));
        let message = format!(
            "`{name}` would be a separate copy of a file in `{folder}`, which a member writes to"
        );
        let otherwise = if self.mount.read_only {
            format!("write {}", self.with_send(true))
        } else {
            "add `:ro`".to_owned()
        };
        let hint = format!(
            "mount the folder `{folder}` in its place; if no app writes to the file, {otherwise}"
        );
        self.field.error(&message, &hint);
    }

    fn spec<'s>(&self, service: &'s mut Service) -> Option<&'s mut ContainerSpec> {
        let template = &mut service.template;
        let Some(name) = self.container else { return Some(&mut template.app) };
        let mut others = template.init.iter_mut().chain(&mut template.sidecars);
        others.find(|other| other.name == name).map(|other| &mut other.spec)
    }

    /// The long form of this item with `send`, for a hint.
    fn with_send(&self, send: bool) -> String {
        let (name, target) =
            (self.mount.source.name().escape_debug(), self.mount.target.escape_debug());
        let read_only = if self.mount.read_only { ", read_only: true" } else { "" };
        format!("`{{name: {name}, path: {target}{read_only}, send: {send}}}`")
    }

    /// `path` is the item's own, or a written folder above it.
    fn add_volume(&self, service: &mut Service, path: &Path) -> Option<()> {
        let (mut mount, listed) = self.volume(service, path, &self.mount.target)?;
        let name = self.mount.source.name().escape_debug();
        if path != self.path {
            mount.subpath = Some(self.path.strip_prefix(path).ok()?.to_string_lossy().into_owned());
        }
        let own = if path == self.path { listed } else { self.list_for_release(&self.path) };
        if let Some(Listed { has_content, has_unsent, .. }) = own {
            if !has_content && has_unsent && self.project.usage(&self.path).send.is_none() {
                let message = format!(
                    "`{name}` starts empty on a new host: its files here are ignored by git, or are secrets"
                );
                let hint = format!("to send them, write {}", self.with_send(true));
                self.field.warn(&message, &hint);
            }
            if has_content && service.kubernetes.is_some() {
                let message = format!(
                    "on Kubernetes, the files of `{name}` cannot be sent to where an app writes"
                );
                let hint = format!(
                    "mount it with `:ro` everywhere, or write {} for an empty claim",
                    self.with_send(false)
                );
                self.field.error(&message, &hint);
                return None;
            }
            volumes::require_per_host(&self.field, &self.mount, service);
        }
        if service.kubernetes.is_some() && service.template.kind == WorkloadKind::Replicated {
            kubernetes_support::refuse_claim_of_replicas(&self.field);
        } else if service.placement == Placement::Spread && service.kubernetes.is_none() {
            volumes::refuse_for_spread(&self.field, self.mount.source.name());
        }
        self.spec(service)?.mounts.push(mount);
        Some(())
    }

    /// A folder shows what is written below it, though that has a volume of its own.
    fn add_inner_volumes(&self, service: &mut Service) -> Option<()> {
        for inner in self.project.written_folders(&self.path).filter(|inner| *inner != self.path) {
            let Ok(below) = inner.strip_prefix(&self.path) else { continue };
            let target = Path::new(&self.mount.target).join(below);
            let is_covered = |other: &String| {
                target.starts_with(other) && !Path::new(&self.mount.target).starts_with(other)
            };
            let spec = self.spec(service)?;
            let is_taken = spec.targets().any(|other| Path::new(other) == target);
            let others = spec
                .mounts
                .iter()
                .filter(|mount| mount.project.is_none())
                .map(|mount| &mount.target);
            if !is_taken && !others.chain(spec.ephemeral_targets()).any(is_covered) {
                let (mount, _) = self.volume(service, inner, &target.to_string_lossy())?;
                self.spec(service)?.mounts.push(mount);
            }
        }
        Some(())
    }

    /// The mount of the volume of `path`, whose files the service is to send.
    fn volume(
        &self,
        service: &mut Service,
        path: &Path,
        target: &str,
    ) -> Option<(Mount, Option<Listed>)> {
        let name = self.project.name(path);
        let (listed, is_on_hosts) = (self.list_for_release(path), service.kubernetes.is_none());
        let files = match &listed {
            None if self.is_release => return None,
            None if is_on_hosts => SentFiles::Unread,
            Some(Listed { files, .. }) if is_on_hosts && !files.entries.is_empty() => {
                send(service, files);
                SentFiles::Unread
            }
            _ => SentFiles::None,
        };
        let has_group =
            service.name.group.as_declared(service.template.environment.as_ref()).is_named();
        let source = MountSource::Volume(names::volume(&name, &service.name, has_group));
        let is_seed = self.project.usage(path).send == Some(true);
        let mount = Mount {
            read_only: self.mount.read_only,
            subpath: file_name(path),
            project: Some(ProjectPath { path: name, files, is_seed }),
            ..Mount::new(source, target)
        };
        Some((mount, listed))
    }

    fn add_copy(&self, service: &mut Service) -> Option<()> {
        let target = self.mount.target.trim_end_matches('/').to_owned();
        let project = ProjectPath {
            path: self.project.name(&self.path),
            files: SentFiles::Unread,
            is_seed: false,
        };
        let mut source = EphemeralSource::Project { project, file: file_name(&self.path) };
        let listed = self.list_for_release(&self.path);
        if let Some(listed) = &listed {
            self.check_copy(listed);
        }
        if service.kubernetes.is_some() {
            // `status` compares these files too, since the spec holds them.
            let files = listed.or_else(|| self.list(&self.path).ok())?.files;
            let converted = kubernetes::source(&files);
            source = if self.is_release { self.field.check(converted) } else { converted.ok() }?;
            if files.is_file {
                let key = self.container.map_or(target.clone(), |name| format!("{name}:{target}"));
                service.secret_sources.insert(key, SecretSource::File(self.path.clone()));
            }
        } else if let Some(listed) = &listed {
            send(service, &listed.files);
        }
        self.spec(service)?.ephemeral_mounts.push(EphemeralMount { target, source });
        Some(())
    }

    /// Nothing writes to a copy, so one with no files stays empty.
    fn check_copy(&self, listed: &Listed) {
        let (name, usage) =
            (self.mount.source.name().escape_debug(), self.project.usage(&self.path));
        if listed.has_content {
            return;
        }
        let why = if usage.is_home {
            "is outside the project"
        } else {
            "has only files that git ignores, or secrets"
        };
        if usage.send.is_none() && (usage.is_home || listed.has_unsent) {
            self.field.error(
                &format!("`{name}` would be empty: it {why}, so nothing of it is sent"),
                &format!(
                    "to send its files, write {}, or mount each by its name; for a folder of the host, write its absolute path",
                    self.with_send(true)
                ),
            );
        } else {
            let message = format!("`{name}` has no files to send, and nothing writes to it");
            self.field.warn(&message, "correct the path, which is relative to this file");
        }
    }

    fn list_for_release(&self, path: &Path) -> Option<Listed> {
        if self.is_release { self.field.check(self.list(path)) } else { None }
    }

    fn list(&self, path: &Path) -> Result<Listed, Invalid> {
        let (name, usage) = (self.project.name(path), self.project.usage(path));
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut files = ProjectFiles {
            path: name.clone(),
            root: real.clone(),
            entries: Vec::new(),
            is_file: false,
            has_untracked: false,
            is_tracked: false,
        };
        if let (Some(file), Some(folder)) = (file_name(path), real.parent()) {
            if usage.send == Some(false) {
                let hint = "mount its folder in its place, or write its absolute path on the host";
                return Err(Invalid::new(
                    format!("`{name}` is a file, and `send: false` is for a folder"),
                    hint,
                ));
            }
            files = ProjectFiles {
                root: folder.to_owned(),
                is_tracked: self.is_release && usage.is_written && git::tracks_file(folder, &file),
                entries: vec![file.into()],
                is_file: true,
                ..files
            };
            return Ok(Listed { files, has_content: true, has_unsent: false });
        }
        let is_sent = usage.send.unwrap_or(!usage.is_home);
        if !is_sent || !real.exists() {
            return Ok(Listed { files, has_content: false, has_unsent: false });
        }
        let inner = self.project.written_folders(path).filter(|inner| *inner != path);
        let inner: Vec<_> =
            inner.filter_map(|inner| Some(real.join(inner.strip_prefix(path).ok()?))).collect();
        let search = Search {
            project: &self.project.folder,
            takes_all: usage.send == Some(true),
            is_secret: &|path| self.project.secrets.contains(path),
            is_separate: &|path| inner.iter().any(|inner| inner == path),
        };
        let both_ways = || {
            format!(
                "if it is local data, list it in .gitignore, or write {}; if it is the project's, add it to git, \
                 mount it with `:ro`, or write `send: true`",
                self.with_send(false)
            )
        };
        let Folder { entries, has_content, has_unsent, has_untracked, doubt } =
            search.list(&real).map_err(|error| {
                Invalid::new(format!("`{name}` cannot be read: {error}"), both_ways())
            })?;
        if let Some((file, why)) = doubt.filter(|_| usage.is_written && usage.send.is_none()) {
            let problem = format!(
                "`{name}` may hold local data: git does not track {}, which {why}",
                file.display()
            );
            return Err(Invalid::new(problem, both_ways()));
        }
        Ok(Listed {
            files: ProjectFiles { entries, has_untracked, is_tracked: !has_untracked, ..files },
            has_content,
            has_unsent,
        })
    }
}

fn send(service: &mut Service, files: &ProjectFiles) {
    if !service.project_files.iter().any(|sent| sent.path == files.path) {
        service.project_files.push(files.clone());
    }
}
