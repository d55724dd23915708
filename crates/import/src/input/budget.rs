//! Limits the total that an import reads and expands. Each file has its own limits, but files,
//! variables and `extends` multiply each other.

use std::cell::Cell;

use super::Place;
use crate::Result;

const MAX_VALUES: usize = 2_000_000;
/// As in a single file, long text counts as several values.
pub(crate) const BYTES_PER_VALUE: usize = 64;

#[derive(Default)]
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    pub fn spend(&self, values: usize, place: &Place) -> Result<()> {
        self.0.set(self.0.get().saturating_add(values));
        if self.0.get() <= MAX_VALUES {
            return Ok(());
        }
        Err(place.error(
            format!("with all that they repeat, the files come to over {MAX_VALUES} values here"),
            "import them in parts, or use large blocks, variables and env files less often",
        ))
    }

    pub fn spend_text(&self, bytes: usize, place: &Place) -> Result<()> {
        self.spend(1 + bytes / BYTES_PER_VALUE, place)
    }
}
