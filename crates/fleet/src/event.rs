//! What a command tells while it runs.

use std::sync::Arc;

use cutover_spec::{Host, Revision, ServiceName};
use cutover_wire::Progress;

pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Host(Host, Progress),
    /// The revision is in use for another spec.
    Suffixed {
        base: Revision,
        revision: Revision,
    },
    /// A deploy undoes a scale.
    CountRestored {
        from: u32,
        to: u32,
    },
    /// The service was deployed to hosts that the file no longer lists.
    LeftBehind {
        service: ServiceName,
        hosts: Vec<Host>,
    },
    SecretsDiffer {
        revision: Revision,
        names: Vec<String>,
        keeps_current: bool,
    },
    EmptySecret {
        name: String,
    },
}
