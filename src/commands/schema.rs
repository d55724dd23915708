//! `schema`

use clap::{Args, ValueEnum};
use cutover_spec::FileKind;
use serde_json::Value;

use crate::output::Done;

#[derive(Args)]
pub struct Schema {
    /// The kind of file
    #[arg(value_enum, default_value_t = Kind::Service)]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// deploy.yml, of a service or an accessory
    Service,
    /// deploy.ENV.yml, or a base for `extends` that is not whole by itself
    Overlay,
    /// group.yml
    Group,
    /// group.ENV.yml
    GroupOverlay,
}

pub fn run(arguments: Schema) -> Done {
    let text = cutover_spec::schema(match arguments.kind {
        Kind::Service => FileKind::Service,
        Kind::Overlay => FileKind::Overlay,
        Kind::Group => FileKind::Group,
        Kind::GroupOverlay => FileKind::GroupOverlay,
    });
    Done::new(serde_json::from_str::<Value>(&text).ok(), [text.trim_end().to_owned()])
}
