//! Runs `schema`.

use cutover_spec::FileKind;
use serde_json::Value;

use crate::arguments::{Schema, SchemaKind};
use crate::output::Report;

pub fn run(flags: Schema) -> Report {
    let text = cutover_spec::schema(match flags.kind {
        SchemaKind::Service => FileKind::Service,
        SchemaKind::Overlay => FileKind::Overlay,
        SchemaKind::Group => FileKind::Group,
        SchemaKind::GroupOverlay => FileKind::GroupOverlay,
    });
    Report::new(serde_json::from_str::<Value>(&text).ok(), [text.trim_end().to_owned()])
}
