//! The CLI's end of a connection, and the machine that its runner works on.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use cutover_protocol::call::{Answer, Body, Call, Method};
use cutover_protocol::hooks::{Output, RunTask, Task, Work};
use cutover_protocol::{Failure, agent, lines};
use serde_json::from_value;
use tempfile::TempDir;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Only a hang lasts this long.
pub const PATIENCE: Duration = Duration::from_secs(600);
pub const BRIEFLY: Duration = Duration::from_millis(200);

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = std::time::Instant::now();
    while !condition().await {
        assert!(start.elapsed().as_secs() < 90, "waited in vain until {what}");
        sleep(Duration::from_millis(10)).await;
    }
}

/// Moves the runners' clock on.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

pub struct Machine(TempDir);

impl Machine {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Empty where there is no such file.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn touch(&self, name: &str) {
        std::fs::write(self.path(name), "").unwrap();
    }

    pub async fn until_written(&self, name: &str) {
        until(name, async || self.read(name).ends_with('\n')).await;
    }

    /// Whether the process whose ID is in this file runs.
    pub fn runs(&self, name: &str) -> bool {
        let id: u32 = self.read(name).trim().parse().unwrap();
        let status = std::fs::read_to_string(format!("/proc/{id}/status"));
        status.is_ok_and(|status| !status.contains("State:\tZ"))
    }

    pub fn task(&self, work: Work) -> Task {
        let workdir = Some(self.0.path().to_owned());
        Task { work, env: Default::default(), workdir, timeout: PATIENCE }
    }

    /// In the script, `await NAME` waits for a file, or for the test's end.
    pub fn script(&self, script: &str) -> Task {
        let function = r#"await() { until [ -e "$1" ] || [ ! -d "$PWD" ]; do sleep 0.02; done; }"#;
        self.task(Work::Run(format!("{function}\n{script}")))
    }

    pub fn connect(&self) -> Cli {
        let (input, runner_input) = pipe::pipe().unwrap();
        let (runner_output, output) = pipe::pipe().unwrap();
        let folder = self.path("steps");
        let runner = tokio::spawn(async move {
            cutover_hooks::serve(&folder, runner_input, runner_output).await;
        });
        let output = lines::Reader::new(output);
        Cli { input: Some(input), output, runner, unread: Vec::new(), last_id: 0 }
    }
}

pub fn with(mut task: Task, variables: &[(&str, &str)]) -> Task {
    task.env.extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    task
}

pub fn brief(task: Task) -> Task {
    Task { timeout: BRIEFLY, ..task }
}

pub struct Pending<M>(u64, PhantomData<M>);

/// It reads only while it waits for a result.
pub struct Cli {
    input: Option<pipe::Sender>,
    output: lines::Reader<pipe::Receiver>,
    pub runner: JoinHandle<()>,
    unread: Vec<Answer>,
    last_id: u64,
}

impl Cli {
    pub async fn start<M: Method>(&mut self, method: M) -> Pending<M> {
        self.last_id += 1;
        let call = Call { id: self.last_id, request: method.into_request() };
        lines::send(self.input.as_mut().unwrap(), &call).await.unwrap();
        Pending(self.last_id, PhantomData)
    }

    fn has_result(&self, id: u64) -> bool {
        self.unread.iter().any(|answer| answer.id == id && matches!(answer.body, Body::Done(_)))
    }

    pub async fn finish<M: Method>(
        &mut self,
        Pending(id, _): Pending<M>,
    ) -> (Vec<M::Item>, Result<M::Reply, Failure>) {
        let mut is_done = self.has_result(id);
        while !is_done {
            let answer = timeout(PATIENCE, self.output.next()).await.unwrap().unwrap();
            let answer: Answer = answer.expect("the runner lives");
            is_done = answer.id == id && matches!(answer.body, Body::Done(_));
            self.unread.push(answer);
        }
        let mut items = Vec::new();
        for answer in self.unread.extract_if(.., |answer| answer.id == id) {
            match answer.body {
                Body::Item(item) => items.push(from_value(item).unwrap()),
                Body::Done(result) => return (items, result.map(|it| from_value(it).unwrap())),
            }
        }
        unreachable!()
    }

    pub async fn ask<M: Method>(&mut self, method: M) -> Result<M::Reply, Failure> {
        let pending = self.start(method).await;
        self.finish(pending).await.1
    }

    /// Gives a call some time to end, and says whether it has not.
    pub async fn is_waiting<M>(&mut self, Pending(id, _): &Pending<M>) -> bool {
        sleep(BRIEFLY).await;
        self.ping().await;
        !self.has_result(*id)
    }

    pub async fn ping(&mut self) {
        self.ask(agent::Ping {}).await.ok();
    }

    pub async fn begin(&mut self, task: Task) -> Pending<RunTask> {
        self.start(RunTask { ticket: 1000 + self.last_id, task }).await
    }

    pub async fn perform(&mut self, task: Task) -> Result<Option<String>, Failure> {
        let pending = self.begin(task).await;
        self.finish(pending).await.1.map(|Output(output)| output)
    }

    pub fn hang_up(&mut self) {
        self.input = None;
    }

    pub async fn runner_ends(self) {
        timeout(PATIENCE, self.runner).await.unwrap().unwrap();
    }

    pub async fn close(mut self) {
        self.hang_up();
        self.runner_ends().await;
    }
}
