//! Authenticates requests. A browser trades the one-time token for the session key.
//!
//! The key is not a cookie, since a browser sends those to every port of a host. The pages' script
//! keeps it in `localStorage`, which belongs to one port, and sends it in a header.

use std::cell::RefCell;

use cutover_protocol::{Code, Failure};
use hyper::Method;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

pub struct Auth {
    port: u16,
    token: RefCell<String>,
    session: String,
}

pub enum Access {
    Granted,
    /// It lacks the session key, and gets only pages without data.
    Anonymous,
    /// Redirects `localhost` to this URL. That name also leads to `::1`, where another program may
    /// have the same port, and so the same `localStorage`.
    Moved(String),
    Refused(&'static str),
}

fn random() -> Result<String, Failure> {
    let mut bytes = [0; 16];
    let none = |_| Failure::new(Code::Internal, "this machine has no source of random numbers");
    SystemRandom::new().fill(&mut bytes).map_err(none)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

fn is_same(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}

impl Auth {
    pub fn new(port: u16) -> Result<Self, Failure> {
        Ok(Self { port, token: random()?.into(), session: random()? })
    }

    /// The login URL, which works once.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token.borrow())
    }

    /// Trades the token for the session key, and replaces the token.
    pub fn exchange(&self, token: &str) -> Option<&str> {
        if !is_same(token, &self.token.borrow()) {
            return None;
        }
        self.token.replace(random().ok()?);
        Some(&self.session)
    }

    pub fn check(&self, request: &Parts) -> Access {
        let all = |name| {
            request.headers.get_all(name).into_iter().map(|value| value.to_str().unwrap_or(""))
        };
        // Any other name that leads here belongs to another site, by DNS rebinding.
        let is_ours = |host: &str| {
            let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
            ["127.0.0.1", "localhost"].contains(&name) && port == self.port.to_string()
        };
        let host = match all(HOST).collect::<Vec<_>>()[..] {
            [host] if is_ours(host) && request.uri.authority().is_none() => host,
            _ => return Access::Refused("This is not the dashboard's address."),
        };
        let is_reading = request.method == Method::GET || request.method == Method::HEAD;
        let is_own = |origin: &str| origin.strip_prefix("http://") == Some(host);
        if !all(ORIGIN).all(is_own) || (!is_reading && all(ORIGIN).next().is_none()) {
            return Access::Refused("Only the dashboard's own pages may send this request.");
        }
        if host.starts_with("localhost") {
            return Access::Moved(format!("http://127.0.0.1:{}{}", self.port, request.uri));
        }
        let mut keys = all(AUTHORIZATION).filter_map(|value| value.strip_prefix("Bearer "));
        if keys.any(|key| is_same(key, &self.session)) {
            Access::Granted
        } else {
            Access::Anonymous
        }
    }
}
