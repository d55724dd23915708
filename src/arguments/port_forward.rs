//! Defines the arguments of `port-forward`.

use std::convert::Infallible;

use clap::Args;
use cutover_spec::Selector;

#[derive(Args)]
pub struct PortForward {
    /// A member's or a service's name
    #[arg(value_parser = parse_selector)]
    pub selector: Selector,
    /// The replica's port, after the one to listen on where that differs; 0:PORT picks a free one
    #[arg(value_name = "[LOCAL:]PORT", value_parser = parse_ports)]
    pub ports: Ports,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ports {
    pub local: u16,
    pub remote: u16,
}

fn parse_selector(text: &str) -> Result<Selector, Infallible> {
    Ok(Selector::new(text))
}

fn parse_ports(text: &str) -> Result<Ports, &'static str> {
    let (local, remote) = text.split_once(':').unwrap_or((text, text));
    match (local.parse::<u16>(), remote.parse::<u16>()) {
        (Ok(local), Ok(remote @ 1..)) => Ok(Ports { local, remote }),
        _ => Err(
            "write a port from 1 to 65535, as in 5432 or 15432:5432; it listens only on 127.0.0.1",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ports_are_taken_and_only_the_local_one_may_be_0() {
        for (text, local, remote) in [("80", 80, 80), ("8080:80", 8080, 80), ("0:80", 0, 80)] {
            assert_eq!(parse_ports(text), Ok(Ports { local, remote }));
        }
        for text in ["", "0", "80:0", ":80", "80:", "65536", "http", "0.0.0.0:80", "1:2:3"] {
            assert!(parse_ports(text).is_err(), "{text}");
        }
    }
}
