//! The examples and links in the README and under `docs/`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::rig::{Gateway, Site};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .chain([root().join("README.md")])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

#[test]
fn every_config_and_query_is_accepted() {
    for (language, arguments) in
        [("toml", &["check"][..]), ("query", &["match", "--site", "assets.csv", "--queries", "tildemq.toml"])]
    {
        let pages = pages();
        let examples: Vec<_> = pages.iter().flat_map(|(_, page)| blocks(page, language)).collect();
        assert!(!examples.is_empty());
        for example in examples {
            let is_profile = example.contains("\nsigns = ");
            let site = Site::furnished(if is_profile { "profile_folder = 'profiles'" } else { example });
            if is_profile {
                site.write("profiles/example.toml", example);
            }
            let outcome = site.run(arguments, "");
            assert!(outcome.code < 2, "{example}\n{}", outcome.errors);
        }
    }
}

/// Filters in shell lines and configs, and whatever has a `~` or a comparison between backticks.
fn queries_in_passing(page: &str) -> Vec<String> {
    let prose = page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
    let quoted =
        ["sh", "toml", "yaml"].into_iter().flat_map(|language| blocks(page, language)).flat_map(str::lines);
    let quoted = quoted
        .flat_map(|line| ['\'', '"'].into_iter().flat_map(move |quote| line.split(quote).skip(1).step_by(2)));
    let query = |text: &str| {
        let filtered = ["$match/", "$explain/", "$now/", "query="]
            .iter()
            .find_map(|prefix| text.split_once(prefix)?.1.split(['/', '\'']).next());
        let is_bare = text.contains('~') && !text.contains('/')
            || [" > ", " < ", " >= ", " <= "].iter().any(|sign| text.contains(sign));
        let query = filtered.or(is_bare.then_some(text))?;
        let is_pattern = query.contains("...")
            || query.contains("<query>")
            || query.contains("QUERY")
            || !query.contains(char::is_alphabetic);
        (!is_pattern).then(|| query.replace('\n', " ").replace("\\|", "|"))
    };
    prose.chain(quoted).filter_map(query).collect()
}

#[test]
fn every_query_that_is_mentioned_is_accepted() {
    let queries: Vec<_> = pages().iter().flat_map(|(_, page)| queries_in_passing(page)).collect();
    let (site, mut refused) = (Site::furnished(""), Vec::new());
    assert!(queries.len() > 30);
    for query in queries.iter().collect::<BTreeSet<_>>() {
        // Capitals stand for a condition, a time and a number.
        let filled = query.replace(" T ", " 1 h ").replace(" N", " 1");
        let is_refused = |command| site.run(&[command, "--site", "assets.csv", "--", &filled], "").code == 2;
        refused.extend((is_refused("match") && is_refused("now")).then_some(query.as_str()));
    }
    assert_eq!(refused, [""; 0]);
}

#[test]
fn the_overrides_that_are_shown_are_accepted() {
    let (site, page) = (Site::new(""), std::fs::read_to_string(root().join("docs/console.md")).unwrap());
    for (text, code) in [(blocks(&page, "toml overrides")[0], 0), ("[matching]\nunits = 'us'", 2)] {
        site.write("overrides.toml", text);
        assert_eq!(site.run(&["check"], "").code, code);
    }
}

/// A block is a request, and then some of its answer's keys.
#[test]
fn the_apis_examples_are_answered_as_shown() {
    fn has(found: &Value, shown: &Value) -> bool {
        match (found, shown) {
            (_, Value::Object(members)) => {
                members.iter().all(|(key, shown)| found.get(key).is_some_and(|found| has(found, shown)))
            }
            (Value::Array(found), Value::Array(shown)) => {
                found.len() == shown.len() && found.iter().zip(shown).all(|(found, shown)| has(found, shown))
            }
            _ => found == shown,
        }
    }
    let (mut gateway, page) =
        (Gateway::start(), std::fs::read_to_string(root().join("docs/api.md")).unwrap());
    assert!(blocks(&page, "http").len() > 5);
    for example in blocks(&page, "http") {
        let (line, shown) = example.split_once('\n').unwrap();
        let (request, body) = line.split_at(line.find(" {").unwrap_or(line.len()));
        let answer = gateway.web().send(request, body.trim());
        let is_right = if shown.is_empty() {
            answer.status == 204
        } else {
            has(&answer.json(), &serde_json::from_str(shown).unwrap())
        };
        assert!(is_right, "{example}\n{}", answer.body);
    }
}

#[test]
fn the_deliveries_that_are_shown_are_real() {
    let capture = r#"{"tst": "2026-03-02T09:30:00Z", "topic": "lab/probe", "payload": {"temp_f": 86}}"#;
    for (page, query) in
        [("README.md", "temperature~ > 26 °C"), ("docs/queries.md", "temperature~ > 26 °C; top=2")]
    {
        let page = std::fs::read_to_string(root().join(page)).unwrap();
        assert!(page.contains(query));
        let mut shown: Value = serde_json::from_str(blocks(&page, "json")[0]).unwrap();
        (shown["line"], shown["query"]) = (1.into(), 1.into());
        assert_eq!(Site::new("").run(&["match", "--json", query], capture).objects(), [shown]);
    }
}

#[test]
fn every_link_within_the_project_leads_somewhere() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_anchor = || {
                let slug = |heading: &str| {
                    heading
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
                };
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines()
                    .filter_map(|line| line.split_once("# "))
                    .any(|(_, heading)| slug(heading) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", path.display());
        }
    }
}
