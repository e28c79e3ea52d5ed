//! A letter as ntfy, Slack and its likes, and Teams take it. None of them is to read a device's text as markup.

use std::path::Path;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::{HeaderMap, Uri};
use serde_json::{Value, json};

use super::channel::{Service, Settings};
use super::{Letter, Severity};
use crate::webhook::{self, Post};

/// ntfy takes 4,096 bytes of text in 8,192 of JSON, and Teams about 28 kB of card, of which each line takes a hundred.
const MAX_TEXT_BYTES: usize = 3_500;
const MAX_CARD_LINES: usize = 100;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

pub struct Chat {
    service: Service,
    url: Uri,
    headers: HeaderMap,
    /// ntfy's.
    topic: String,
}

impl Chat {
    pub fn new(settings: &Settings, login: Option<(String, String)>, folder: &Path) -> anyhow::Result<Chat> {
        let url = settings.url.as_ref().context("it needs a `url`")?.read(folder).context("`url`")?;
        let (mut url, mut topic) = (webhook::url(url.trim()).context("`url`")?, String::new());
        if settings.kind == Service::Ntfy {
            // JSON is posted to the root, with the topic in it.
            let whole = url.to_string();
            let (root, last) = whole.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
            let is_topic =
                !last.is_empty() && last.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            ensure!(
                is_topic && url.path() != "/",
                "`url` ends in the topic, as in https://ntfy.sh/my-building"
            );
            (url, topic) = (webhook::url(&format!("{root}/"))?, last.into());
        }
        let token =
            settings.token.as_ref().map(|secret| secret.read(folder).context("`token`")).transpose()?;
        let basic = login.map(|(user, password)| {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
        });
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(USER_AGENT, HeaderValue::from_static(webhook::USER_AGENT));
        if let Some(authorization) = token.map(|token| format!("Bearer {}", token.trim())).or(basic) {
            headers.insert(AUTHORIZATION, authorization.parse().context("`token`")?);
        }
        Ok(Chat { service: settings.kind, url, headers, topic })
    }

    pub fn post(&self, letter: &Letter) -> Post {
        let (lines, table) = letter.text(true, MAX_TEXT_BYTES);
        let body = match self.service {
            Service::Slack => slack(letter, &lines, &table),
            Service::Teams => teams(letter, &lines, &table),
            _ => {
                let priority = [3, 3, 3, 4, 5][letter.severity as usize];
                let message = Some([lines, table].concat().join("\n")).filter(|text| !text.trim().is_empty());
                json!({"topic": self.topic, "title": letter.title, "message": message.as_ref().unwrap_or(&letter.title), "priority": priority})
            }
        };
        Post { url: self.url.clone(), headers: self.headers.clone(), body: body.to_string().into() }
    }
}

/// Mattermost and others that take this format render Markdown and `@names` whatever they are told.
fn slack(letter: &Letter, lines: &[String], table: &[String]) -> Value {
    let inert = |line: &String| {
        let escaped = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
        escaped.replace('@', &format!("@{ZERO_WIDTH_SPACE}")).replace("](", &format!("]{ZERO_WIDTH_SPACE}("))
    };
    let mut all: Vec<_> = [&letter.title].into_iter().chain(lines).map(inert).collect();
    if !table.is_empty() {
        all.extend(["```".into()].into_iter().chain(table.iter().map(inert)).chain(["```".into()]));
    }
    json!({"text": all.join("\n"), "mrkdwn": !table.is_empty()})
}

/// An Adaptive Card of version 1.2. A `TextRun` renders no Markdown, and a real table needs a version that workflows refuse.
fn teams(letter: &Letter, lines: &[String], table: &[String]) -> Value {
    let block = |text: &str, key: &str, value: &str| {
        let text = text.replace("{{", &format!("{{{ZERO_WIDTH_SPACE}{{"));
        json!({"type": "RichTextBlock", "spacing": "None", "inlines": [{"type": "TextRun", "text": text, key: value}]})
    };
    let mut title = block(&letter.title, "weight", "Bolder");
    if letter.severity >= Severity::High {
        title["inlines"][0]["color"] = "Attention".into();
    }
    let lines = lines.iter().map(|line| block(line, "weight", "Default"));
    let mut body: Vec<_> = lines
        .chain(table.iter().map(|line| block(&line.replace(' ', "\u{a0}"), "fontType", "Monospace")))
        .collect();
    if body.len() > MAX_CARD_LINES {
        body.truncate(MAX_CARD_LINES);
        body.push(block("… and more", "weight", "Default"));
    }
    body.insert(0, title);
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.2",
        "body": body, "msteams": {"width": "full"},
    });
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
}
