//! Takes over a project that `docker compose up` started: its data stays where it is, and its
//! containers give way to the members of a group.

mod claim;
mod switch;

pub use claim::{
    check_compose_is_stopped, check_nothing_is_left, claim, hint_at_takeover, report_mounts,
};
pub use switch::{Takeovers, finish, finish_interrupted, stop_compose};
