//! Runs a child process on a pseudo-terminal, as an operator at a keyboard would.

use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread;

use pty_process::Size;
use pty_process::blocking::{self, Pty};
use rustix::termios::{LocalModes, tcgetattr};

use crate::namespaces::Namespaces;
use crate::{until, until_eq};

/// It is killed on drop.
pub struct Terminal {
    pty: Arc<Pty>,
    child: Child,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    pub(crate) fn start(
        command: &Command,
        machine: Option<&Namespaces>,
        rows: u16,
        columns: u16,
    ) -> Self {
        crate::running::heed_interrupts();
        let (pty, pts) = blocking::open().unwrap();
        pty.resize(Size::new(rows, columns)).unwrap();
        let spawn = || {
            blocking::Command::new(command.get_program())
                .args(command.get_args())
                .env_clear()
                .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
                .current_dir(command.get_current_dir().unwrap_or("/".as_ref()))
                .spawn(pts)
                .unwrap()
        };
        let child = match machine {
            Some(machine) => machine.in_pid_namespace(spawn),
            None => spawn(),
        };
        let terminal = Self { pty: Arc::new(pty), child, screen: Arc::default() };
        let (pty, screen) = (terminal.pty.clone(), terminal.screen.clone());
        thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = (&*pty).read(&mut buffer) {
                screen.lock().unwrap().extend(&buffer[..count]);
            }
        });
        terminal
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.pty.resize(Size::new(rows, columns)).unwrap();
    }

    /// Whether keys pass one by one and with no echo, which a shell's user would not want left on.
    pub fn is_raw(&self) -> bool {
        !tcgetattr(&*self.pty).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        let screen = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        until_eq(|| Some(screen()).filter(|it| !it.contains(text)).unwrap_or(text.into()), text);
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        until("the command on the terminal ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
