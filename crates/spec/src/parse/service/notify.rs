//! Reads `notify`: one webhook, or a list of them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use super::env::secret_source;
use crate::yaml::{Block, Field};
use crate::{Notify, NotifyEvent, WebhookFormat};

const MAX_WEBHOOKS: usize = 10;
const FORMATS: [(&str, WebhookFormat); 2] =
    [("json", WebhookFormat::Json), ("slack", WebhookFormat::Slack)];
const EVENTS: [(&str, NotifyEvent); 6] = [
    ("deployed", NotifyEvent::Deployed),
    ("failed", NotifyEvent::Failed),
    ("rolled_back", NotifyEvent::RolledBack),
    ("crash_loop", NotifyEvent::CrashLoop),
    ("problem", NotifyEvent::Problem),
    ("resolved", NotifyEvent::Resolved),
];

pub(super) fn read(file: &Block) -> Vec<Notify> {
    let Some(field) = file.get("notify") else { return Vec::new() };
    field.items_up_to(MAX_WEBHOOKS, "webhooks").iter().filter_map(entry).collect()
}

fn entry(field: &Field) -> Option<Notify> {
    let block = if field.is_map() { Some(field.block("notify")?) } else { None };
    let format = block.as_ref().and_then(|block| block.choice("format", &FORMATS));
    let events = match block.as_ref().and_then(|block| block.get("events")) {
        Some(listed) => events(listed),
        None => EVENTS.map(|(_, event)| event).into(),
    };
    let address = match &block {
        Some(block) => block.require("url", "add its source, as in `url: {env: WEBHOOK_URL}`")?,
        None => field,
    };
    let (source, url) = if address.is_map() {
        (Some(secret_source(address)?), OnceLock::new())
    } else {
        (None, Some(address.parse(Notify::parse_url)?).into())
    };
    Some(Notify { source, url, format, events })
}

fn events(field: &Field) -> BTreeSet<NotifyEvent> {
    let items = field.items();
    if items.is_empty() {
        field.refuse("`notify.events` is empty", "list some, or remove it to get all");
    }
    items.iter().filter_map(|item| item.choice(&EVENTS)).collect()
}
