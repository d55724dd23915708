//! Archives the volumes of an accessory, and restores them. It also reads a [`SavedImage`].
//!
//! Every function takes a `root` whose sub-folders are the volumes, each named by its bare name.
//! They may be mount points: nothing is written to `root` itself or renamed from one volume to
//! another. The caller runs as root, keeps the accessory stopped, and makes one call at a time.
//!
//! A restore is [`unpack`] and then [`settle`]. Wherever either is killed, the next `settle` ends
//! with all of the old data or all of the new.

mod attributes;
mod extract;
mod format;
mod pack;
mod refusal;
mod saved;
mod settle;
mod source;
mod unpack;
mod volume;

#[cfg(test)]
mod tests;

pub use pack::pack;
pub use saved::{SavedImage, Span};
pub use settle::settle;
pub use unpack::{sync_file_system, unpack};
pub use volume::STAGING;

/// Called between the file-system steps of a restore, so that tests can stop it at each.
type Step<'a> = &'a mut dyn FnMut();

/// Whether a file that starts with these bytes was written by [`pack`].
pub fn is_archive(start: &[u8]) -> bool {
    start.strip_prefix(format::MANIFEST.as_bytes()).is_some_and(|rest| rest.starts_with(b"\0"))
}
