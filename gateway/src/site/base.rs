//! The only URLs that the gateway fetches from.

use std::fmt;

use hyper::Uri;
use serde::Deserialize;

/// It ends in a slash, so that no other host, port or folder has it as a prefix.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Base(String);

impl TryFrom<String> for Base {
    type Error = String;

    fn try_from(text: String) -> Result<Base, String> {
        let base = Base(format!("{}/", text.trim().trim_end_matches('/')));
        let is_plain = |uri: Uri| {
            let is_web = matches!(uri.scheme_str(), Some("http" | "https"));
            is_web
                && uri.query().is_none()
                && uri.authority().is_some_and(|host| !host.as_str().contains('@'))
        };
        match base.0.parse().is_ok_and(is_plain) && !base.0.contains('#') && base.holds(&base.0) {
            true => Ok(base),
            false => Err(format!("`{text}` is no base URL such as `https://data.example.com/site/`")),
        }
    }
}

impl Base {
    /// Whether a URL is under it, however a server reads dots and escapes.
    pub fn holds(&self, url: &str) -> bool {
        let Some(rest) = url.strip_prefix(&self.0).map(str::to_ascii_lowercase) else { return false };
        !["..", "\\", "%2e", "%2f", "%5c", "%25", "%00"].iter().any(|escape| rest.contains(escape))
    }
}

impl fmt::Display for Base {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_holds_only_what_is_below_it() {
        let base = Base::try_from("http://data.example/site".to_string()).unwrap();
        assert!(base.holds("http://data.example/site/room%201.ttl?x=1"));
        for rest in [
            "/site-2/a",
            "/site/../a",
            "/site/%2E%2E/a",
            "/site/..%2fa",
            "/site/\\a",
            ".other.example/site/",
            ":81/site/",
        ] {
            assert!(!base.holds(&format!("http://data.example{rest}")), "{rest}");
        }
        for text in [
            "data.example",
            "file:///etc",
            "http://user@data.example/",
            "http://data.example/?a",
            "http://",
            "",
        ] {
            assert!(Base::try_from(text.to_string()).is_err(), "{text}");
        }
    }
}
