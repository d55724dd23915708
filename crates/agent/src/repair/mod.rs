//! Keeps the state folder whole: makes again, from memory, whatever is removed or damaged in it.

mod carry_over;
mod files;
mod home;

pub use self::carry_over::resume_routes;
pub use self::files::check_files;
pub use self::home::Home;
