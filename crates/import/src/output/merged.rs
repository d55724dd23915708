//! Shows a translation for `validate --print`, with the places that its values came from.

use std::path::{Path, PathBuf};

use cutover_spec::{Merged, Options};

use super::Layout;
use crate::Result;
use crate::notes::{NoteKind, Notes};

const HIDDEN: &str = "[hidden]";

impl Layout {
    /// `sources` are the files that were translated.
    ///
    /// The file is loaded again without its secrets, so that the printer is never given one.
    pub fn into_merged(mut self, sources: &[PathBuf], options: &Options) -> Result<Vec<Merged>> {
        for setting in &mut self.document.settings {
            setting.value.concealed(&mut |text| HIDDEN.clone_into(text));
        }
        let notes = Notes::default();
        let (_, mut merged) = self.load_merged(options, &notes)?;
        if let Some(own) = merged.first_mut() {
            self.show_origins(own);
            own.layers = sources.to_vec();
            own.file = sources[0].clone();
            // The loader has refused the placeholder where a value has a fixed form.
            for note in notes.finish().into_iter().filter(|note| note.kind == NoteKind::LeftOut) {
                own.yaml.push(format!("# {}: {HIDDEN}", note.key));
            }
        }
        Ok(merged)
    }

    /// Replaces each comment that names a line of the generated file.
    fn show_origins(&self, merged: &mut Merged) {
        let shown = |path: &Path| path.to_string_lossy().replace(char::is_control, "?");
        let comment = format!(" # {}:", shown(&merged.file));
        let lines = self.document.lines(self.folder());
        let with_origin = |text: &str| {
            let (value, number) = text.rsplit_once(&comment)?;
            let line = lines.get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
            let origin = &self.document.settings[line.setting?].origin;
            Some(format!("{value} # {}:{}", shown(&origin.file().path), origin.line()))
        };
        for text in &mut merged.yaml {
            if let Some(new) = with_origin(text) {
                *text = new;
            }
        }
    }
}
