//! `notify`

use cutover_spec::{NotifyEvent, SecretSource, WebhookFormat};

use crate::folder::Folder;

fn with(notify: &str) -> Folder {
    Folder::new(format!("version: 2\nservice: a\nimage: a:1\nhosts: [h1]\nnotify: {notify}\n"))
}

#[test]
fn an_entry_is_a_url_or_a_block_and_slack_is_known_by_its_address() {
    let entries =
        "[https://hooks.slack.com/x, {url: 'http://a/b', events: failed}, {url: {env: U}}]";
    let notify = with(entries).service().notify;
    let gist = |at: usize| notify[at].webhook().map(|it| (it.format, it.events.len()));
    assert_eq!(
        [0, 1, 2].map(gist),
        [Some((WebhookFormat::Slack, 6)), Some((WebhookFormat::Json, 1)), None]
    );
    assert_eq!(notify[1].events, [NotifyEvent::Failed].into());
    assert_eq!(notify[2].source, Some(SecretSource::Env("U".into())));
    assert!(!format!("{notify:?}").contains("hooks.slack.com"));
}

#[test]
fn a_bad_entry_is_refused_without_its_url() {
    for (notify, part) in [
        ("hooks.slack.com/TOKEN", "is not a URL"),
        ("'https://a/TO KEN'", "is not a URL"),
        ("{format: slack}", "url"),
        ("{url: 'https://a/TOKEN', format: teams}", "teams"),
        ("{url: 'https://a/TOKEN', events: [crashed]}", "crashed"),
        ("{url: 'https://a/TOKEN', events: []}", "is empty"),
        (&format!("[{}]", ["'https://a/TOKEN'"; 11].join(", ")), "has 11 webhooks"),
    ] {
        with(notify).assert_only_error(5, part);
        assert!(!with(notify).messages().contains("KEN"), "{notify}");
    }
}
