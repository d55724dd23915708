//! Taking a host out of the balancers in front of it. Putting it back is an undo like a step's.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use cutover_protocol::agent::FailReadiness;
use cutover_protocol::runner::{ListServers, Server, ServerName, Work};
use cutover_protocol::{Code, Failure};
use cutover_spec::{BalancerProbe, Haproxy, Host};

use super::Crossing;
use super::crew::resolve;
use super::scope::{Errand, Scope, UndoState};
use super::steps::Halt;
use crate::HookEvent;
use crate::listed;

const PROBE: &str = "readiness URL";
/// HAProxy's socket is away for a moment while it reloads.
const PUT_BACK_RETRIES: (u32, Duration) = (2, Duration::from_secs(1));

/// What this command is taking out of the balancers, so that hosts whose turns overlap never count on
/// each other.
#[derive(Default)]
pub(super) struct Leaving {
    /// One host at a time decides whether it may leave.
    deciding: tokio::sync::Mutex<()>,
    /// Those that are to be drained, and that HAProxy may still show as serving.
    servers: RefCell<BTreeSet<ServerKey>>,
    /// Those whose readiness URL fails.
    hosts: RefCell<BTreeSet<Host>>,
}

/// The machine that runs HAProxy, and `backend/server`.
type ServerKey = (Host, String);

/// One of a host's servers.
struct OwnServer<'a> {
    haproxy: &'a Haproxy,
    executor: &'a Host,
    backend: &'a str,
    server: Server,
    /// Out, it would leave a backend with no server. In, its own proxy still loses no request.
    must_stay: bool,
}

impl OwnServer<'_> {
    fn key(&self) -> ServerKey {
        (self.executor.clone(), format!("{}/{}", self.backend, self.server.name))
    }
}

impl Crossing<'_> {
    /// Each HAProxy, with each of its backends.
    fn backends(&self) -> impl Iterator<Item = (&Haproxy, &Host, &String)> {
        self.file.strategy.balancer.haproxy.iter().flat_map(move |haproxy| {
            haproxy.delegates.iter().flat_map(move |delegate| {
                haproxy
                    .backends
                    .iter()
                    .map(move |backend| (haproxy, resolve(self.file, delegate), backend))
            })
        })
    }

    async fn survey(
        &self,
        haproxy: &Haproxy,
        delegate: &Host,
        backend: &str,
    ) -> Result<Vec<Server>, Failure> {
        let survey = ListServers { socket: haproxy.socket.clone(), backend: backend.to_owned() };
        self.crew.runner(delegate)?.ask(survey).await.map_err(|failed| *failed.failure)
    }

    /// Fails unless every host is a server of every backend.
    pub(super) async fn check_balancer(&self) -> Result<(), Halt> {
        for (haproxy, delegate, backend) in self.backends() {
            let blame = |failure| crate::HostFailure::new(delegate, failure);
            let servers = self.survey(haproxy, delegate, backend).await.map_err(blame)?;
            for seat in self.seats(&self.hosts) {
                self.servers_of(self.host(seat), haproxy, backend, &servers)
                    .await
                    .map_err(blame)?;
            }
        }
        Ok(())
    }

    /// The file's hosts that some backend cannot count on. A balancer that does not answer fails their turn.
    pub(super) async fn unused_by_balancer(&self) -> Vec<&Host> {
        let mut unused = Vec::new();
        for (haproxy, delegate, backend) in self.backends() {
            let Ok(servers) = self.survey(haproxy, delegate, backend).await else { continue };
            for host in &self.file.hosts {
                let own =
                    self.servers_of(host, haproxy, backend, &servers).await.unwrap_or_default();
                if !own.iter().any(Server::is_serving) {
                    unused.push(host);
                }
            }
        }
        unused
    }

    /// By the file's `servers`, or else by name, or else by address.
    async fn servers_of(
        &self,
        host: &Host,
        haproxy: &Haproxy,
        backend: &str,
        servers: &[Server],
    ) -> Result<Vec<Server>, Failure> {
        let given = haproxy.servers.get(host.name());
        let name = given.map_or(host.name(), String::as_str);
        let mut found: Vec<_> =
            servers.iter().filter(|server| server.name == name).cloned().collect();
        if found.is_empty() && given.is_none() {
            let address = self.address_of(host);
            let resolved = tokio::net::lookup_host((address, 0)).await.into_iter().flatten();
            let mut addresses: Vec<_> = resolved.map(|socket| socket.ip().to_string()).collect();
            addresses.push(address.to_owned());
            let is_there =
                |server: &&Server| server.addresses.iter().any(|it| addresses.contains(it));
            found.extend(servers.iter().filter(is_there).cloned());
        }
        if found.is_empty() {
            let message =
                format!("HAProxy's backend `{backend}` has no server `{name}`, for {host}");
            return Err(Failure::new(Code::Balancer, message).hint(format!(
                "name it under `load_balancer.haproxy.servers`, as `{}: SERVER`; the servers are {}",
                host.name(),
                listed(servers.iter().map(|server| &server.name))
            )));
        }
        Ok(found)
    }

    pub(super) async fn take_out(&self, scope: &Scope) -> Result<(), Halt> {
        // With no share, its readiness URL fails before and after, and nothing is replaced there.
        if self.lease(scope.seat).allotment.as_ref().is_some_and(|it| it.share == 0) {
            return Ok(());
        }
        let (host, probe) = (self.host(scope.seat), self.file.strategy.balancer.probe);
        let deciding = self.leaving.deciding.lock().await;
        let own = self.own_servers(scope).await?;
        let leaving: Vec<_> = own.iter().filter(|own| !own.must_stay).map(OwnServer::key).collect();
        self.leaving.servers.borrow_mut().extend(leaving.iter().cloned());
        // A readiness URL that fails takes the host out of every backend.
        let is_needed = leaving.len() < own.len() || self.is_last_ready_host(host);
        if probe.is_some() && !is_needed {
            self.leaving.hosts.borrow_mut().insert(host.clone());
        }
        drop(deciding);

        let taken_out = async {
            match probe {
                Some(_) if is_needed => {
                    self.tell_step(scope.seat, None, PROBE, HookEvent::LastServer)
                }
                Some(probe) => self.withdraw(scope, probe).await?,
                None => {}
            }
            for OwnServer { haproxy, executor, backend, server, must_stay } in own {
                let name = format!("drain {backend}/{}", server.name);
                let errand = Errand { scope, name: &name, executor };
                if must_stay {
                    self.tell_errand(&errand, HookEvent::LastServer);
                } else {
                    self.drain(&errand, haproxy, backend, server).await?;
                }
            }
            Ok(())
        };
        let taken_out = taken_out.await;
        self.leaving.servers.borrow_mut().retain(|key| !leaving.contains(key));
        taken_out
    }

    /// The host's servers in all backends, each with whether it may leave.
    async fn own_servers(&self, scope: &Scope) -> Result<Vec<OwnServer<'_>>, Halt> {
        // A drain may end while the surveys are under way, and not show in them.
        let leaving = self.leaving.servers.borrow().clone();
        let mut all = Vec::new();
        for (haproxy, executor, backend) in self.backends() {
            let blame = |failure| self.blame(&Errand { scope, name: "haproxy", executor }, failure);
            let servers = self.survey(haproxy, executor, backend).await.map_err(blame)?;
            let host = self.host(scope.seat);
            let own = self.servers_of(host, haproxy, backend, &servers).await.map_err(blame)?;
            let stays = |other: &Server| {
                let key = (executor.clone(), format!("{backend}/{}", other.name));
                other.is_serving() && !own.contains(other) && !leaving.contains(&key)
            };
            let must_stay = own.iter().any(Server::takes_requests) && !servers.iter().any(stays);
            for server in own {
                all.push(OwnServer { haproxy, executor, backend, server, must_stay });
            }
        }
        // A drain passes on to the servers that track the drained one.
        while let Some(tracked) = all.iter().position(|own| {
            let tracks = |other: &OwnServer| {
                other.executor == own.executor && other.server.tracks == Some(own.key().1)
            };
            !own.must_stay && all.iter().any(|other| other.must_stay && tracks(other))
        }) {
            all[tracked].must_stay = true;
        }
        Ok(all)
    }

    /// Whether the file has other hosts, and none of their readiness URLs passes.
    fn is_last_ready_host(&self, host: &Host) -> bool {
        let leaving = self.leaving.hosts.borrow();
        let is_ready = |other: &&Host| self.is_in_service(other) && !leaving.contains(other);
        self.file.hosts.len() > 1 && self.file.hosts.iter().filter(is_ready).eq([host])
    }

    async fn drain(
        &self,
        errand: &Errand<'_>,
        haproxy: &Haproxy,
        backend: &str,
        found: Server,
    ) -> Result<(), Halt> {
        if !found.is_enabled {
            self.tell_errand(errand, HookEvent::FoundDisabled);
            return Ok(());
        }
        let server = ServerName {
            socket: haproxy.socket.clone(),
            backend: backend.to_owned(),
            server: found.name,
        };
        let task = |work| self.task(errand, work, haproxy.timeout);
        let mut put_back = task(Work::PutBack { server: server.clone(), was_up: found.is_up });
        put_back.timeout /= PUT_BACK_RETRIES.0 + 1;
        self.owe(errand, self.crew.next_number(), put_back, PUT_BACK_RETRIES).await?;
        self.tell_errand(errand, HookEvent::Began);
        self.carry_out(errand, task(Work::TakeOut(server)), false).await.map(drop)
    }

    async fn withdraw(&self, scope: &Scope, probe: BalancerProbe) -> Result<(), Halt> {
        let lease = self.lease(scope.seat);
        if !lease.locked.status.is_deployed && !scope.is_return {
            self.leaving.hosts.borrow_mut().remove(lease.client.host());
            return Ok(());
        }
        lease.client.ask(FailReadiness { turn: lease.generation(), is_withdrawn: true }).await?;
        scope.undos.borrow_mut().push(UndoState::Readmit { wait: probe.after });
        self.tell_step(scope.seat, None, PROBE, HookEvent::Failing(probe.before));
        self.unless_fatal(scope, tokio::time::sleep(probe.before)).await
    }

    /// The next host must not leave before the balancer has seen this one return.
    pub(super) async fn readmit(&self, scope: &Scope, wait: Duration) -> Result<(), Halt> {
        let lease = self.lease(scope.seat);
        lease.client.ask(FailReadiness { turn: lease.generation(), is_withdrawn: false }).await?;
        self.tell_step(scope.seat, None, PROBE, HookEvent::Passing(wait));
        tokio::time::sleep(wait).await;
        self.leaving.hosts.borrow_mut().remove(lease.client.host());
        Ok(())
    }
}
