//! An agent that hangs, and a state folder that is removed, with no command to mend them.

use std::fs;
use std::os::unix::net::UnixStream;

use cutover_testkit::{Load, Local, until, until_eq};

use crate::ARTIFACTS;

/// SIGSTOP can stop a watchdog for good only where there is no timer to resume it.
#[cfg(target_os = "linux")]
#[test]
fn an_agent_that_is_stopped_together_with_its_watchdog_is_replaced() {
    use rustix::net::sockopt::socket_peercred;
    use rustix::process::{Pid, Signal, kill_process};

    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let socket = UnixStream::connect(local.home().join("processes/agent.sock")).unwrap();
    let agent = socket_peercred(&socket).unwrap().pid;
    let status = fs::read_to_string(format!("/proc/{}/status", agent.as_raw_nonzero())).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    for pid in [Pid::from_raw(parent.trim().parse().unwrap()).unwrap(), agent] {
        kill_process(pid, Signal::STOP).unwrap();
    }

    let endpoint = local.endpoint("hello");
    endpoint.try_get("/exit").ok();
    until("the replica has ended", || local.running("hello").is_empty());
    until("it serves again", || endpoint.try_get("/").is_ok_and(|reply| reply.status == 200));
    project.run("events --since 1d").ok().says("the agent hung, and was replaced");
    project.run("why").says("hung, and was replaced at ");
}

#[test]
fn a_removed_state_folder_comes_back_while_the_site_serves() {
    let local = Local::new(ARTIFACTS);
    let mut project = local.project("hello");
    project.deploy("v1").ok();
    let (state, load) = (local.home().join("processes"), Load::quick(&[local.endpoint("hello")]));

    until("the folder is gone", || fs::remove_dir_all(&state).is_ok());
    let files = [
        "services/default.hello.web.json",
        "proxy/routes/default.hello.web.json",
        "runtime/replicas/default.hello.web.v1/recipe.json",
    ];
    until_eq(|| files.map(|file| state.join(file).exists()), [true; 3]);
    until("the agent listens", || UnixStream::connect(state.join("agent.sock")).is_ok());
    until_eq(|| project.run("status --check").code, Some(0));

    project.deploy("v2").ok();
    load.finish_on("v2").none_failed();
    until_eq(|| local.running("hello"), ["v2"]);
}
