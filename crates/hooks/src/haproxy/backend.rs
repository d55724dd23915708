//! Reads and sets the state of the servers in an HAProxy backend.

use std::collections::HashMap;

use cutover_protocol::hooks::Server;
use cutover_protocol::{Code, Failure};

use super::socket::Socket;

/// Bits of `srv_admin_state`: forced, inherited, or for want of an address. The bit for `disabled`
/// in the configuration is left out, because it stays when the server is enabled.
const MAINTENANCE: u64 = 0x01 | 0x02 | 0x20;
/// Forced, or inherited.
const DRAIN: u64 = 0x08 | 0x10;

/// A line of a table, by the names of its columns, which differ between versions.
struct Row(HashMap<String, String>);

impl Row {
    fn table(answer: &str, separator: char) -> Option<Vec<Self>> {
        let mut lines = answer.lines();
        let heading = lines.find_map(|line| line.strip_prefix("# "))?;
        let cells = |line: &str| line.split(separator).map(str::to_owned).collect::<Vec<_>>();
        Some(
            lines.map(|line| Self(cells(heading).into_iter().zip(cells(line)).collect())).collect(),
        )
    }

    fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    fn number(&self, column: &str) -> u64 {
        self.text(column).parse().unwrap_or(0)
    }
}

/// A row of `show servers state`.
pub struct State(Row);

impl State {
    pub fn is_in_maintenance(&self) -> bool {
        self.0.number("srv_admin_state") & MAINTENANCE != 0
    }

    fn is_enabled(&self) -> bool {
        self.0.number("srv_admin_state") & (MAINTENANCE | DRAIN) == 0
    }

    fn summary(&self, stats: &ServerStats) -> Server {
        let mut addresses =
            vec![self.0.text("srv_addr").to_owned(), self.0.text("srv_fqdn").to_owned()];
        addresses.retain(|text| !text.is_empty() && text != "-");
        let tracked = stats.0.text("tracked");
        Server {
            name: self.0.text("srv_name").to_owned(),
            addresses,
            is_enabled: self.is_enabled(),
            // Warming up, or running. One that is stopping (NOLB) takes no new clients.
            is_up: matches!(self.0.number("srv_op_state"), 1 | 2),
            is_failing: stats.has_failed_check(),
            has_weight: self.0.number("srv_uweight") > 0,
            is_backup: stats.0.number("bck") > 0,
            tracks: (!tracked.is_empty()).then(|| tracked.to_owned()),
        }
    }
}

/// A row of `show stat`.
pub struct ServerStats(Row);

impl ServerStats {
    pub fn requests(&self) -> u64 {
        self.0.number("scur").saturating_add(self.0.number("qcur"))
    }

    /// A server stays UP through its first failed checks, so the last check counts too.
    pub fn is_healthy(&self) -> bool {
        let status = self.0.text("status");
        (status.starts_with("UP") || status == "no check") && !self.has_failed_check()
    }

    fn has_failed_check(&self) -> bool {
        let check = self.last_check();
        !matches!(check, "" | "INI" | "UNK") && !check.contains("OK")
    }

    pub fn describe(&self) -> String {
        match (self.0.text("status"), self.last_check()) {
            (status, "") => format!("its status is {status}"),
            (status, check) => format!("its status is {status}, and its last check gave {check}"),
        }
    }

    /// A star marks that the next one is under way.
    fn last_check(&self) -> &str {
        self.0.text("check_status").trim_start_matches("* ")
    }
}

#[derive(Clone, Copy)]
pub struct Backend<'a> {
    socket: Socket<'a>,
    name: &'a str,
}

impl<'a> Backend<'a> {
    pub async fn open(socket: &'a str, name: &'a str) -> Result<Self, Failure> {
        // Any other character could end a command, and begin another.
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        if name.is_empty() || !name.chars().all(is_allowed) {
            return Err(no_backend(name));
        }
        let socket = Socket(socket);
        socket.require_admin().await?;
        Ok(Self { socket, name })
    }

    async fn servers(self) -> Result<Vec<State>, Failure> {
        let answer = self.socket.ask(&format!("show servers state {}", self.name)).await?;
        if answer.contains("Can't find backend") {
            return Err(no_backend(self.name));
        }
        let rows = Row::table(&answer, ' ').ok_or_else(|| self.socket.unexpected(&answer))?;
        Ok(rows.into_iter().map(State).collect())
    }

    /// Only `show stat` says which servers are backups.
    pub async fn list_servers(self) -> Result<Vec<Server>, Failure> {
        let states = self.servers().await?;
        let Some(State(first)) = states.first() else { return Ok(Vec::new()) };
        let answer = self.socket.ask(&format!("show stat {} 4 -1", first.number("be_id"))).await?;
        let rows = Row::table(&answer, ',').unwrap_or_default();
        let all_stats: Vec<_> = rows.into_iter().map(ServerStats).collect();
        let mut servers = Vec::new();
        for state in &states {
            let name = state.0.text("srv_name");
            let stats = all_stats.iter().find(|stats| stats.0.text("svname") == name);
            servers.push(state.summary(stats.ok_or_else(|| self.socket.unexpected(&answer))?));
        }
        Ok(servers)
    }

    pub async fn server(self, name: &str) -> Result<State, Failure> {
        let mut servers = self.servers().await?;
        if let Some(index) = servers.iter().position(|server| server.0.text("srv_name") == name) {
            return Ok(servers.swap_remove(index));
        }
        let names: Vec<_> = servers.iter().map(|server| server.0.text("srv_name")).collect();
        let message =
            format!("HAProxy's backend `{}` has no server `{}`", self.name, name.escape_debug());
        Err(Failure::new(Code::Balancer, message)
            .details([format!("its servers: {}", names.join(", "))])
            .hint("give each host's server under `load_balancer.haproxy.servers`"))
    }

    /// It asks by number, since a frontend may have the backend's name.
    pub async fn stats(self, server: &str) -> Result<ServerStats, Failure> {
        let State(row) = self.server(server).await?;
        let command = format!("show stat {} 4 {}", row.number("be_id"), row.number("srv_id"));
        let answer = self.socket.ask(&command).await?;
        let rows = Row::table(&answer, ',').unwrap_or_default();
        let row = rows.into_iter().find(|row| row.text("svname") == server);
        row.map(ServerStats).ok_or_else(|| self.socket.unexpected(&answer))
    }

    pub async fn set(self, server: &State, state: &str) -> Result<(), Failure> {
        let name = format!("{}/{}", self.name, server.0.text("srv_name"));
        let answer = self.socket.ask(&format!("set server {name} state {state}")).await?;
        if answer.is_empty() {
            return Ok(());
        }
        let message = format!("HAProxy did not set {name} to {state}: {answer}");
        Err(Failure::new(Code::Balancer, message))
    }
}

fn no_backend(name: &str) -> Failure {
    Failure::new(Code::Balancer, format!("HAProxy has no backend `{}`", name.escape_debug()))
        .hint("`load_balancer.haproxy.backend` must name a `backend` or `listen` of haproxy.cfg")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_table_is_read() {
        let seed = "1\n# srv_name,srv_admin_state,scur,qcur,status,check_status\nh1,8,1,18446744073709551614,UP,* L7OK\n";
        cutover_testkit::fuzz::text(300, &[seed], |answer| {
            for row in Row::table(answer, ',').into_iter().flatten() {
                let state = State(row);
                assert!(!(state.is_in_maintenance() && state.is_enabled()));
                let stats = ServerStats(state.0);
                assert!(stats.requests() >= stats.0.number("scur"));
            }
        });
    }
}
