//! Turns `depends_on`, `links` and `volumes_from` into `needs`.

use indexmap::IndexSet;

use super::pod::Pod;
use crate::input::Node;
use crate::notes::Notes;
use crate::output::to_name;

pub(super) fn needs(pod: &Pod, pods: &[Pod], notes: &Notes) -> Vec<String> {
    let (services, mut wanted) = (pod.services(), Vec::new());
    let nodes = || services.iter().map(|service| service.node);
    for (name, need) in nodes().flat_map(|node| node.entries_of("depends_on")) {
        // A member is always waited for until it passes its check.
        need.skip_all(&["condition", "restart"]);
        let is_required = need.get("required").and_then(Node::boolean) != Some(false);
        wanted.push((name.to_owned(), need, is_required));
    }
    let lists = nodes().flat_map(|node| ["links", "volumes_from"].map(|key| node.items_of(key)));
    for item in lists.flatten() {
        if let Some(text) = item.setting(notes).filter(|text| !text.starts_with("container:")) {
            wanted.push((text.split(':').next().unwrap_or_default().to_owned(), item, true));
        }
    }
    let mut needs = IndexSet::new();
    for (name, node, is_required) in wanted {
        if let Some(other) = pods.iter().find(|other| other.has(&name)) {
            // A service that needs itself is refused as a circle.
            if pod.sidecars.is_empty() || !pod.has(&name) {
                needs.insert(to_name(other.main.name));
            }
        } else if is_required {
            let message = "no such service runs; correct the name, or turn its profile on with \
                           COMPOSE_PROFILES";
            node.leave_out(notes, message);
        }
    }
    needs.into_iter().collect()
}
