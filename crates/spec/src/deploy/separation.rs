//! What an environment cannot inherit, because it would lead to another environment's things.

use crate::problem::Report;
use crate::yaml::{Block, Field, Reader};
use crate::{Mount, MountSource};

use super::volumes;

pub(super) fn check(file: &Block) {
    if let Some(field) = file.get("volumes").filter(|field| !field.is_in_overlay()) {
        field.items().iter().for_each(check_volume);
    }
    let haproxy = file.filled("load_balancer").and_then(|it| child(it, "haproxy"));
    let is_own = |it: &Field| {
        ["backend", "delegate_to"]
            .iter()
            .filter_map(|key| child(it, key))
            .any(|it| it.is_in_overlay())
    };
    if let Some(field) = haproxy.filter(|field| !is_own(field)) {
        field.refuse(
            "an environment cannot inherit `load_balancer.haproxy`: its deploys would take \
             another's servers out",
            "write its own `backend` or `delegate_to` in the overlay, or `load_balancer: null`",
        );
    }
}

fn child<'a>(field: &Field<'a>, key: &str) -> Option<Field<'a>> {
    let entries = Some(field).filter(|field| field.is_map())?.entries()?;
    entries.into_iter().find(|(name, _)| *name == key).map(|(_, field)| field)
}

fn check_volume(item: &Field) {
    // What else is wrong with it has been reported.
    let quiet = Reader { report: &Report::default(), ..item.reader };
    let what = match volumes::mount(&item.read_by(quiet)) {
        Some(Mount { source: MountSource::External(name), .. }) => {
            format!("the external volume {name}")
        }
        Some(Mount { source: MountSource::Path(path), read_only: false, .. }) => {
            format!("the host's {}", path.escape_debug())
        }
        _ => return,
    };
    item.error(
        &format!("an environment cannot inherit {what}, which may hold another's data"),
        "list this environment's `volumes` in the overlay; each has its own of a plain `NAME:/PATH`",
    );
}
