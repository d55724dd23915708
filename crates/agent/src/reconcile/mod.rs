//! Makes what runs match what is desired, in one loop for each service.

mod actions;
pub mod desired;
mod gate;
mod observe;
mod reconciler;
mod sidecars;

pub use self::observe::adopt;
pub use self::reconciler::start;
