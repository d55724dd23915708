//! `serve` over pipes, with a real shell, real servers on loopback and a real HAProxy.

mod cli;
mod haproxy;
mod http;
mod shell;
mod undo;
mod wait_for;
