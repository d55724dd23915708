//! Reads `registry`: the login for a private image.

use super::env::secret_source;
use crate::model::image::parse_registry;
use crate::yaml::Block;
use crate::{ImageRef, Options, Registry, Username};

pub(super) fn read(file: &Block, options: &Options) -> Option<Registry> {
    let block = file.block("registry")?;
    // The file's own image comes first, so that `--image` cannot send the password elsewhere.
    let written = file.get("image").and_then(|image| image.scalar()?.parse::<ImageRef>().ok());
    let image = written.as_ref().or(options.image.as_ref());
    let server = match block.get("server") {
        Some(field) => field.parse(parse_registry),
        None => image.map(|image| image.registry().to_owned()),
    };
    if file.get("image").is_none() && image.is_none() && options.purpose.is_release() {
        block.require("server", "add `server: NAME`, such as `ghcr.io`: no `image` names one");
    }
    if let (Some(server), Some(image), None) = (&server, &written, file.get("build"))
        && server != image.registry()
    {
        let message = format!("this login is not used: the image comes from {}", image.registry());
        block.field.warn(&message, &format!("start `image` with `{server}/`, or change `server`"));
    }
    let username = block.require("username", "add `username: NAME`").and_then(|field| {
        if field.is_map() {
            secret_source(field).map(Username::Fetched)
        } else {
            field.text().map(|name| Username::Written(name.to_owned()))
        }
    });
    let hint = "add its source, as in `password: {env: REGISTRY_TOKEN}`";
    let password = block.require("password", hint).and_then(secret_source);
    Some(Registry { server: server?, username: username?, password: password? })
}
