//! Reads a container's output as whole lines, so that no secret is cut in two before it is masked.

use std::collections::VecDeque;

use bollard::container::LogOutput;
use bollard::query_parameters::{InspectContainerOptions, LogsOptions};
use cutover_protocol::status::LogLine;
use cutover_spec::{Engine, ReplicaName};
use futures_util::future::ready;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, stream};

use super::Docker;
use super::engine::has_status;
use crate::LogSpan;
use crate::log_line::log_line;

/// A line that grows past this is ended there.
const MAX_LINE: usize = 64 << 10;

impl Docker {
    pub(super) fn lines(&self, name: ReplicaName, span: LogSpan) -> BoxStream<'static, LogLine> {
        let (api, is_podman) = (self.api.clone(), self.engine == Engine::Podman);
        let all =
            LogsOptions { stdout: true, stderr: true, timestamps: true, ..LogsOptions::default() };
        match span {
            LogSpan::Follow(after) => {
                let options = LogsOptions { follow: true, since: after.as_second() as i32, ..all };
                // Podman stamps whole seconds. It is better to repeat a line than to lose one.
                let is_new = move |line: &LogLine| ready(is_podman || line.time > after);
                read(&api, name, options).filter(is_new).boxed()
            }
            LogSpan::Last(count) => async move {
                if is_podman && driver(&api, &name).await.as_deref() != Some("journald") {
                    // Its `tail` of a file drops pieces, and joins them to the wrong lines. The
                    // file is small.
                    last(read(&api, name, all), count as usize).await.boxed()
                } else {
                    read(&api, name, LogsOptions { tail: count.to_string(), ..all }).boxed()
                }
            }
            .flatten_stream()
            .boxed(),
        }
    }

    /// Docker answers 501 for a driver that it cannot read and keeps no copy of.
    pub(super) async fn unreadable_driver(&self, name: &ReplicaName) -> Option<String> {
        let driver = driver(&self.api, name).await?;
        let options = LogsOptions { stdout: true, tail: "0".to_owned(), ..LogsOptions::default() };
        let answer = self.api.logs(name.as_str(), Some(options)).boxed().next().await;
        let is_unreadable = ["none", "passthrough"].contains(&driver.as_str())
            || matches!(&answer, Some(Err(error)) if has_status(error, 501));
        is_unreadable.then(|| {
            format!("no line is kept: the engine cannot read its log driver `{driver}`; change `container.logging`")
        })
    }
}

async fn driver(api: &bollard::Docker, name: &ReplicaName) -> Option<String> {
    let container = api.inspect_container(name.as_str(), None::<InspectContainerOptions>).await;
    container.ok()?.host_config?.log_config?.typ
}

async fn last<T>(items: impl Stream<Item = T>, count: usize) -> impl Stream<Item = T> {
    let keep = |mut kept: VecDeque<T>, item| {
        kept.push_back(item);
        kept.drain(..kept.len().saturating_sub(count));
        ready(kept)
    };
    stream::iter(items.fold(VecDeque::new(), keep).await)
}

fn read(
    api: &bollard::Docker,
    name: ReplicaName,
    options: LogsOptions,
) -> impl Stream<Item = LogLine> + use<> {
    let pieces = api.logs(name.as_str(), Some(options));
    let pieces =
        pieces.take_while(|piece| ready(piece.is_ok())).filter_map(|piece| ready(piece.ok()));
    joined(pieces).filter_map(move |stamped| ready(log_line(&name, &stamped)))
}

/// Each piece is `<time> <text>`, and only a line's last ends with a newline. Docker cuts at
/// 16 KiB, and Podman wherever a write ended. A line has the time of its first piece.
fn joined(pieces: impl Stream<Item = LogOutput>) -> impl Stream<Item = Vec<u8>> {
    let mut begun = [Vec::new(), Vec::new()];
    pieces.map(Some).chain(stream::iter([None])).flat_map(move |piece| {
        let ended = match piece {
            Some(piece) => {
                let line = &mut begun[usize::from(matches!(piece, LogOutput::StdErr { .. }))];
                let parts = if line.is_empty() { 1 } else { 2 };
                let text = piece.as_ref().splitn(parts, |byte| *byte == b' ').last();
                line.extend(text.unwrap_or_default());
                let is_whole = line.ends_with(b"\n") || line.len() > MAX_LINE;
                [is_whole.then(|| std::mem::take(line)), None]
            }
            None => std::mem::take(&mut begun).map(|line| (!line.is_empty()).then_some(line)),
        };
        stream::iter(ended.into_iter().flatten())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(pieces: &[(u8, &str)]) -> Vec<String> {
        let pieces = pieces.iter().map(|(file, text)| {
            let message = text.to_string().into();
            if *file == 1 { LogOutput::StdOut { message } } else { LogOutput::StdErr { message } }
        });
        let lines = joined(stream::iter(pieces)).map(|line| String::from_utf8(line).unwrap());
        lines.collect().now_or_never().unwrap()
    }

    #[test]
    fn pieces_join_within_their_own_stream_and_the_last_needs_no_newline() {
        let pieces = [(1, "t1 a b"), (2, "t2 oh\n"), (1, "t3 c d"), (1, "t4 \n"), (1, "t5 end")];
        assert_eq!(join(&pieces), ["t2 oh\n", "t1 a bc d\n", "t5 end"]);
    }

    #[test]
    fn a_line_without_end_is_cut() {
        let piece = format!("t {}", "x".repeat(MAX_LINE / 2));
        let lines = join(&[(1, piece.as_str()); 4]);
        assert_eq!(lines.iter().map(String::len).collect::<Vec<_>>(), [MAX_LINE + 2; 2]);
    }
}
