//! The shell scripts that run on a host before cutover does, and what they say.

use std::path::Path;

use cutover_protocol::bridge::{BUILD_VARIABLE, BUNDLE_VARIABLE, BridgeRequest};

use super::payload::File;

/// Asks for the next file.
pub const SEND: &str = "cutover:send";

fn one_line(script: &str) -> String {
    script
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(str::trim)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The arguments for `sh`.
pub fn opening(key: &str, errand: BridgeRequest, home: Option<&Path>) -> Vec<String> {
    let home = home.map(|path| path.display().to_string()).unwrap_or_default();
    vec![
        "-c".into(),
        one_line(include_str!("opening.sh")),
        "sh".into(),
        key.into(),
        errand.to_string(),
        home,
    ]
}

/// The arguments for an `sh` that only tells its platform, as one that lacks the build does.
pub fn platform() -> Vec<String> {
    vec!["-c".into(), r#"echo; echo "cutover:missing nothing $(uname -sm)""#.into()]
}

pub fn upload(files: &[File]) -> String {
    let put = |file: &File| format!("put {} {};", shell_words::quote(&file.path), file.bytes.len());
    one_line(include_str!("upload.sh"))
        .replace("receive;", &files.iter().map(put).collect::<String>())
        + "\n"
}

/// The script that runs a bundle's binary: by the host's own libraries where the upload found that
/// they do, and otherwise by the loader and libraries that came with it.
pub fn launcher(build: &str, loader: Option<&str>) -> String {
    let mut script = format!(
        "#!/bin/sh\nb=${{0%/*}}\nexport {BUNDLE_VARIABLE}=\"$b\" {BUILD_VARIABLE}={build}\n"
    );
    if let Some(loader) = loader.map(shell_words::quote) {
        script += &format!(
            "[ -e \"$b/native\" ] || exec \"$b\"/{loader} --library-path \"$b/root/lib\" \"$b/root/cutover\" \"$@\"\n"
        );
    }
    script + "exec \"$b/root/cutover\" \"$@\"\n"
}

/// What a host says when it lacks this build.
pub struct Missing {
    pub is_installed: bool,
    pub has_other_builds: bool,
    /// As `uname -sm` prints it.
    pub platform: String,
}

impl Missing {
    pub fn read(line: &str) -> Option<Self> {
        let (found, platform) = line.strip_prefix("cutover:missing ")?.split_once(' ')?;
        Some(Self {
            is_installed: found == "installation",
            has_other_builds: found == "builds",
            platform: platform.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_opening_survives_any_login_shell() {
        assert!(!one_line(include_str!("opening.sh")).contains(['\'', '\\', '!', '\n', '#']));
    }
}
