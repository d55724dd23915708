//! Runs `cutover ui`, and reads its pages without a browser.

use crate::{Endpoint, Project, Reply, Running, Value, until};

/// It ends on drop.
pub struct Dashboard {
    pub running: Running,
    pub endpoint: Endpoint,
    /// The header line that lets a request in.
    pub authorization: String,
}

/// The addresses that it has printed.
fn urls(running: &Running) -> Vec<String> {
    let printed = running.printed();
    let lines = printed.lines().filter_map(|line| line.parse::<Value>().ok());
    lines.filter_map(|line| Some(line["url"].as_str()?.to_owned())).collect()
}

impl Dashboard {
    pub fn start(project: &Project, flags: &str) -> Self {
        let running = project.start(&format!("ui --port 0 --json {flags}"));
        running.wait_for("\"}\n");
        let url = urls(&running).pop().unwrap_or_else(|| panic!("{}", running.printed()));
        let (address, query) = url.trim_start_matches("http://").split_once('/').unwrap();
        let endpoint = project.endpoint(address.parse().unwrap());
        let origin = format!("Origin: http://{address}");
        let key = endpoint.post_with(&format!("/session{query}"), &origin, "").text();
        let authorization = format!("Authorization: Bearer {key}");
        until("another address is printed", || urls(&running).len() == 2);
        Self { running, endpoint, authorization }
    }

    /// The first is spent, and the last is not.
    pub fn urls(&self) -> Vec<String> {
        urls(&self.running)
    }

    pub fn get(&self, path: &str) -> Reply {
        self.endpoint.get_with(path, &self.authorization)
    }

    /// As its own pages do.
    pub fn post(&self, path: &str, form: &str) -> Reply {
        let headers = format!("{}\r\nOrigin: http://{}", self.authorization, self.endpoint.address);
        self.endpoint.post_with(path, &headers, form)
    }

    /// Waits until a page has all these pieces of HTML, and gives it.
    #[track_caller]
    pub fn until_shown(&self, path: &str, pieces: &[&str]) -> String {
        let mut page = String::new();
        let lacking = || {
            page = self.get(path).text();
            let piece = pieces.iter().find(|piece| !page.contains(**piece));
            piece.map(|piece| format!("no `{piece}` in {page}"))
        };
        crate::until_eq(lacking, None);
        page
    }
}
