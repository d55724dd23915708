//! Tells a service's file from a group's file.

use crate::yaml::Node;

/// A `service` that is a list or a block is more likely a typo for `services`.
pub(crate) fn is_service_file(root: &Node) -> bool {
    root.get("service").and_then(Node::text).is_some()
        || (root.get("extends").is_some() && root.get("group").or(root.get("services")).is_none())
}

/// A Compose file has `services` too, but as a block.
pub(crate) fn is_group_file(root: &Node) -> bool {
    !is_service_file(root)
        && (root.get("group").is_some() || root.get("services").is_some_and(Node::is_list))
}
