//! The source's layers: modules import each other in one direction, and the core has no socket and no clock.
//! Code under `#[cfg(test)]` is exempt.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

#[test]
fn the_gateways_modules_have_no_import_cycle() {
    assert_no_cycle(&Crate::in_folder("gateway/src", "main.rs"));
}

#[test]
fn the_plugins_modules_have_no_import_cycle() {
    assert_no_cycle(&Crate::in_folder("plugin/src", "lib.rs"));
}

fn assert_no_cycle(source: &Crate) {
    let imports = source.imports();
    assert!(imports.len() > 5, "too few imports were found: {imports:?}");
    if let Some(cycle) = find_cycle(&imports) {
        let steps = cycle.windows(2).map(|pair| format!("\n  {}", imports[pair[0]][pair[1]]));
        panic!("import cycle: {}{}", cycle.join(" -> "), steps.collect::<String>());
    }
}

#[test]
fn the_core_and_the_router_have_no_socket_and_no_clock() {
    let source = Crate::in_folder("gateway/src", "main.rs");
    for module in ["mqtt", "router"] {
        assert!(source.modules.contains(module), "there is no module `{module}`");
        assert_eq!(source.sockets_and_clocks(module), [""; 0]);
    }
}

#[test]
fn a_cycle_is_found_however_its_import_is_written() {
    let root = "mod a; mod b; mod c; pub use a::{One, inner::Two as Second};";
    for (code, is_import) in [
        ("use crate::a::One;", true),
        ("use crate::{b::Own, a::{self, inner}};", true),
        ("use super::a;", true),
        ("use crate::One;", true),
        ("fn f() { assert!(crate::Second::new()) }", true),
        ("mod inner { use super::super::a; }", true),
        ("#[cfg(test)] mod tests; use crate::a;", true),
        ("mod inner { use super::a; }", false),
        ("use crate::b::a; use other::{a, One};", false),
        ("/// [`crate::a`]\npub(crate) const A: &str = \"crate::a\"; // crate::a", false),
        ("#[cfg(test)] mod tests { use crate::a; }", false),
    ] {
        let source = Crate::of(&[
            ("lib.rs", root),
            ("a/mod.rs", "mod inner;"),
            ("a/inner.rs", "use crate::c::Three;"),
            ("b.rs", code),
            ("c.rs", "use crate::b;"),
        ]);
        assert_eq!(find_cycle(&source.imports()), is_import.then(|| vec!["a", "c", "b", "a"]), "{code}");
    }
}

#[test]
fn a_socket_or_a_clock_is_found_however_it_is_written() {
    for (code, expected) in [
        ("fn f() { std::time::Instant::now(); }", 1),
        ("fn f() { x.map(|_| SystemTime::now()).unwrap_or_else(Now::read).elapsed() }", 3),
        ("use std::{net::{IpAddr, TcpStream}, time::Instant};", 1),
        ("use mio::Poll; #[tokio::main] fn f() {}", 2),
        ("use tokio_util::codec; fn f(now: Now) { now.elapsed } // Instant::now()", 0),
        ("#[cfg(test)] fn f() { Instant::now(); }", 0),
    ] {
        let source = Crate::of(&[("lib.rs", "mod a; mod b;"), ("a.rs", code), ("b.rs", "use mio;")]);
        assert_eq!(source.sockets_and_clocks("a").len(), expected, "{code}");
    }
}

/// A path in the code, such as `crate::store::Key`, or a method call, such as `.elapsed()`.
struct Mention {
    file: String,
    module: Vec<String>,
    path: Vec<String>,
    /// What a `use` calls it.
    name: String,
}

impl Mention {
    fn describe(&self) -> String {
        format!("{} has {}", self.file, self.path.join("::"))
    }

    /// The name in the crate's root that the path goes through, if it starts from there.
    fn root_name(&self) -> Option<&str> {
        let mut depth = self.module.len();
        for segment in &self.path {
            match segment.as_str() {
                "crate" => depth = 0,
                "super" => depth = depth.checked_sub(1)?,
                "self" => {}
                name => return (depth == 0).then_some(name),
            }
        }
        None
    }
}

/// For each top-level module, those that it imports, each with one place where it does.
type Imports<'a> = BTreeMap<&'a str, BTreeMap<&'a str, String>>;
type ReadFile<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Default)]
struct Crate {
    /// Those at the top level.
    modules: BTreeSet<String>,
    mentions: Vec<Mention>,
}

impl Crate {
    fn in_folder(folder: &str, root: &str) -> Crate {
        let path = |file: &str| format!("{}/../{folder}/{file}", env!("CARGO_MANIFEST_DIR"));
        let mut source = Crate::default();
        source.scan_file(&[root.into()], &[], &|file| std::fs::read_to_string(path(file)).ok());
        source
    }

    fn of(files: &[(&str, &str)]) -> Crate {
        let read =
            |file: &str| files.iter().find(|(name, _)| *name == file).map(|(_, code)| code.to_string());
        let mut source = Crate::default();
        source.scan_file(&["lib.rs".into()], &[], &read);
        source
    }

    /// Scans the first of these files that exists.
    fn scan_file(&mut self, candidates: &[String], module: &[String], read: ReadFile) {
        let found = candidates.iter().find_map(|file| Some((file, read(file)?)));
        let (file, code) = found.unwrap_or_else(|| panic!("none of {candidates:?} exists"));
        self.scan(code.parse().unwrap(), file, module, read);
    }

    fn scan(&mut self, code: TokenStream, file: &str, module: &[String], read: ReadFile) {
        use TokenTree::{Group, Ident};
        let tokens: Vec<_> = code.into_iter().collect();
        let mut rest = &tokens[..];
        while !rest.is_empty() {
            let mut paths = Vec::new();
            rest = match rest {
                [hash, Group(attribute), item @ ..]
                    if is(hash, '#') && attribute.to_string().replace(' ', "") == "[cfg(test)]" =>
                {
                    let end = item.iter().position(|token| is(token, ';') || braces(token).is_some());
                    end.map_or(&[], |end| &item[end + 1..])
                }
                [Ident(keyword), Ident(name), body, rest @ ..] if keyword == "mod" => {
                    let inner = [module, &[name.to_string()]].concat();
                    self.modules.insert(inner[0].clone());
                    match braces(body) {
                        Some(code) => self.scan(code, file, &inner, read),
                        None => {
                            self.scan_file(&[".rs", "/mod.rs"].map(|end| inner.join("/") + end), &inner, read)
                        }
                    }
                    rest
                }
                [dot, Ident(method), Group(arguments), ..]
                    if is(dot, '.') && arguments.stream().is_empty() =>
                {
                    paths.push((vec![format!(".{method}()")], String::new()));
                    &rest[1..]
                }
                [Ident(_), ..] => read_paths(rest, Vec::new(), &mut paths),
                [Group(group), rest @ ..] => {
                    self.scan(group.stream(), file, module, read);
                    rest
                }
                _ => &rest[1..],
            };
            for (path, name) in paths {
                self.mentions.push(Mention { file: file.into(), module: module.into(), path, name });
            }
        }
    }

    fn imports(&self) -> Imports<'_> {
        // The module that each name in the root comes from: itself, or the one that it is re-exported from.
        let mut origins: BTreeMap<_, _> = self.modules.iter().map(|name| (&name[..], &name[..])).collect();
        for mention in self.mentions.iter().filter(|mention| mention.module.is_empty()) {
            if let Some(origin) = mention.root_name().filter(|name| self.modules.contains(*name)) {
                assert!(mention.name != "*", "a glob hides imports: {}", mention.describe());
                origins.entry(&mention.name).or_insert(origin);
            }
        }
        let mut imports = Imports::new();
        for mention in &self.mentions {
            let (Some(from), Some(name)) = (mention.module.first(), mention.root_name()) else { continue };
            assert!(name != "*", "a glob hides imports: {}", mention.describe());
            if let Some(to) = origins.get(name).filter(|to| **to != from) {
                imports.entry(from).or_default().entry(to).or_insert_with(|| mention.describe());
            }
        }
        imports
    }

    fn sockets_and_clocks(&self, module: &str) -> Vec<String> {
        const FORBIDDEN: [&str; 7] = [
            "::Instant::now::",
            "::SystemTime::now::",
            "::Now::read::",
            ".elapsed()",
            "::tokio::",
            "::mio::",
            "::net::Tcp",
        ];
        let is_forbidden = |mention: &&Mention| {
            let path = format!("::{}::", mention.path.join("::"));
            FORBIDDEN.iter().any(|part| path.contains(part))
        };
        let own =
            self.mentions.iter().filter(|mention| mention.module.first().is_some_and(|top| top == module));
        own.filter(is_forbidden).map(Mention::describe).collect()
    }
}

/// Reads one path, or each of a grouped `use`, with the name that it gets. Returns the tokens after it.
fn read_paths<'a>(
    tokens: &'a [TokenTree],
    mut path: Vec<String>,
    paths: &mut Vec<(Vec<String>, String)>,
) -> &'a [TokenTree] {
    let [first, rest @ ..] = tokens else { return tokens };
    if let Some(list) = braces(first) {
        for entry in Vec::from_iter(list).split(|token| is(token, ',')) {
            read_paths(entry, path.clone(), paths);
        }
        return rest;
    }
    path.push(first.to_string());
    let name = match rest {
        [one, two, rest @ ..] if is(one, ':') && is(two, ':') => return read_paths(rest, path, paths),
        [TokenTree::Ident(keyword), alias, ..] if keyword == "as" => alias,
        _ => first,
    };
    paths.push((path, name.to_string()));
    rest
}

fn is(token: &TokenTree, punctuation: char) -> bool {
    matches!(token, TokenTree::Punct(own) if own.as_char() == punctuation)
}

fn braces(token: &TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}

/// A shortest cycle, with its first module again at the end.
fn find_cycle<'a>(imports: &Imports<'a>) -> Option<Vec<&'a str>> {
    let through = |start: &'a str| {
        let (mut chains, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(chain) = chains.pop_front() {
            for &next in imports.get(chain.last()?).into_iter().flat_map(BTreeMap::keys) {
                let longer = [&chain[..], &[next]].concat();
                if next == start {
                    return Some(longer);
                } else if seen.insert(next) {
                    chains.push_back(longer);
                }
            }
        }
        None
    };
    imports.keys().copied().filter_map(through).min_by_key(Vec::len)
}

/// It would be a large C build for every target.
#[test]
fn cross_builds_need_no_aws_lc() {
    assert!(!include_str!("../Cargo.lock").contains("aws-lc-sys"));
}
