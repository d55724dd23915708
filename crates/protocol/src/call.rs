//! Defines the envelope of the CLI's remote calls to an agent or a hook runner.
//!
//! Calls share one connection and run concurrently. Each is answered by any number of items, and
//! then by its result.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Failure;

/// How often the CLI sends a keepalive.
pub const PING_INTERVAL: Duration = Duration::from_secs(4);
/// After this long without a message, either end treats the connection as lost. That ends its
/// leases.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(20);

/// The request stays a `Value`, so that one of a later release is refused and ends no connection.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub id: u64,
    pub request: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub id: u64,
    pub body: Body,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Item(Value),
    Done(Result<Value, Failure>),
}

/// A request, with the types of what comes back.
pub trait Method {
    type Item: Serialize + DeserializeOwned;
    type Reply: Serialize + DeserializeOwned;

    fn into_request(self) -> Value;
}

/// Declares the `Request` of one kind of peer. `as` gives a method's name on the wire, where that
/// differs from its type's: an agent of the last release serves this build until it is replaced.
macro_rules! methods {
    ($($method:ident $(as $name:literal)?: $item:ty => $reply:ty,)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request {
            $($(#[serde(rename = $name)])? $method(Box<$method>),)*
        }

        $(
            impl $crate::call::Method for $method {
                type Item = $item;
                type Reply = $reply;

                fn into_request(self) -> serde_json::Value {
                    serde_json::to_value(Request::$method(Box::new(self))).unwrap_or_default()
                }
            }
        )*
    };
}

pub(crate) use methods;
