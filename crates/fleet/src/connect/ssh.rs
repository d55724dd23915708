//! The command that runs a shell on a host: the system's `ssh`, with the user's own configuration.

use cutover_spec::{Host, Login, Ssh};
use tokio::process::Command;

/// They come after the user's options, because for `ssh` the first value wins.
const OPTIONS: [&str; 4] = [
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
];

/// Runs `sh` with these arguments on the host.
pub fn command(host: &Host, ssh: &Ssh, arguments: &[String]) -> Command {
    let Some(Login { address, user, port, identity, options }) = ssh.login(host) else {
        let mut command = Command::new("sh");
        // In a group of its own, Ctrl-C does not stop it in the middle of an install.
        command.args(arguments).process_group(0);
        return command;
    };
    let mut command = Command::new("ssh");
    if let Some(user) = &user {
        command.args(["-l", user]);
    }
    if let Some(port) = port {
        command.args(["-p", &port.to_string()]);
    }
    if let Some(identity) = identity {
        command.arg("-i").arg(identity);
    }
    command.args(options).args(OPTIONS.iter().flat_map(|option| ["-o", option]));
    command.args(["-T", "--", &address]).arg(format!("exec sh {}", shell_words::join(arguments)));
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_own_user_and_port_win_and_arguments_stay_text() {
        let ssh = Ssh {
            user: Some("deploy".into()),
            port: Some(22),
            options: vec!["-4".into()],
            ..Ssh::default()
        };
        let command =
            command(&"root@[::1]:2222".parse().unwrap(), &ssh, &["a b; $(id)".to_owned()]);
        let words: Vec<_> =
            command.as_std().get_args().map(|word| word.to_str().unwrap()).collect();
        assert_eq!(words[..5], ["-l", "root", "-p", "2222", "-4"]);
        assert_eq!(words[words.len() - 3..], ["--", "::1", "exec sh 'a b; $(id)'"]);
    }
}
