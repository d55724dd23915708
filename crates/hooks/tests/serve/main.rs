//! `serve` over pipes, with a real shell, real servers on loopback and a real HAProxy.

mod awaiting;
mod cli;
mod debts;
mod haproxy;
mod http;
mod shell;
