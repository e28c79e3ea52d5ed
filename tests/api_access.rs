//! Who may use the console and its API, and from where.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;

const RULES: &str = "console.admins = ['ann']
[[access]]\nuser = 'ann'\nread = ['#']\nwrite = ['#']
[[access]]\nuser = 'bob'\nread = ['hall/#']\nwrite = ['hall/#']";
const READS: [&str; 9] = [
    "devices",
    "review",
    "suggestions",
    "situations",
    "trial?query=temperature~, room",
    "history?query=temperature~",
    "history?query=max(temperature~) > 0",
    "series?query=temperature~",
    "device?source=hall/probe",
];

/// On every interface.
fn exposed(site: &Site) -> Gateway {
    let config = site.path("tildemq.toml").display().to_string();
    Gateway::run(&["serve", "--config", &config, "--listen", "127.0.0.1:0", "--http", "0.0.0.0:0"])
}

fn rule(name: &str, query: &str) -> Value {
    json!({"name": name, "query": query, "action": [{"publish": "out"}]})
}

#[tokio::test]
async fn a_user_is_shown_nothing_from_a_topic_that_they_may_not_read() {
    let site = Site::with_users(RULES, &["ann", "bob"]);
    let mut gateway = site.start();
    let (ann, bob) = (gateway.web().user("ann"), gateway.web().user("bob"));
    ann.change("POST /api/rules", rule("each", "temperature~ > 0; on=change"));
    ann.change("POST /api/rules", rule("all", "max(temperature~) > 0"));
    let mut live = bob.watch("temperature~");
    ann.change("POST /api/ingest/vault/probe", r#"{"temp": 77.7, "room": "vault", "vault_code": 1}"#);
    assert_eq!(bob.send("POST /api/ingest/vault/probe", COOL).status, 403);
    bob.change("POST /api/ingest/hall/probe", r#"{"temp": 20, "room": "hall"}"#);

    assert_eq!(live.next().unwrap()["topic"], "hall/probe");
    for route in READS {
        let (all, own) = (ann.get(route).to_string(), bob.get(route).to_string());
        assert!(all.contains("vault") || route.starts_with("device?"), "{route}: {all}");
        assert!(own.contains("hall") && !own.contains("vault") && !own.contains("77.7"), "{route}: {own}");
    }
    assert_eq!(
        bob.get("situations")["situations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| &one["count"])
            .collect::<Vec<_>>(),
        [1]
    );
    assert_eq!(bob.status("GET /api/device?source=vault/probe"), 404);
}

#[tokio::test]
async fn changes_need_an_admin_and_with_users_even_loopback_needs_a_login() {
    let site = Site::with_users(RULES, &["ann", "bob"]);
    let mut gateway = site.start();
    let web = gateway.web();
    let for_admins = [
        "PUT corrections",
        "PUT tags",
        "GET overrides",
        "GET rules",
        "POST rules",
        "PUT rules",
        "DELETE rules?name=a",
        "POST rules/trial",
        "GET clients",
        "GET health",
    ];
    for request in for_admins.map(|request| request.replace(' ', " /api/")) {
        assert_eq!(
            [web.status(&request), web.user("eve").status(&request), web.user("bob").status(&request)],
            [401, 401, 403],
            "{request}"
        );
        assert!(![401, 403].contains(&web.user("ann").status(&request)), "{request}");
    }
    for route in
        READS.iter().chain(&["session", "quantities", "matches?query=a", "relatedness?term1=a&term2=b"])
    {
        assert_eq!(web.status(&format!("GET /api/{route}")), 401, "{route}");
    }
    assert_eq!([web.status("POST /api/ingest/hall/a"), web.status("GET /")], [401, 200]);
}

#[tokio::test]
async fn without_a_login_only_this_machine_gets_in_and_only_an_unconfined_visitor_is_an_admin() {
    for (site, is_admin) in [
        (Site::new(""), true),
        (Site::new("[[access]]\nread = ['hall/#']"), false),
        (Site::with_users("allow_anonymous = true", &["ann"]), false),
    ] {
        let mut gateway = site.start();
        assert_eq!(gateway.web().get("session")["admin"], is_admin);
        assert_eq!(gateway.web().with("X-Forwarded-For: 192.0.2.7").status("GET /api/session"), 401);
        let mut gateway = exposed(&site);
        assert_eq!(
            [gateway.web().status("GET /api/devices"), gateway.web().user("eve").status("GET /api/devices")],
            [401, 401]
        );
    }
}

#[tokio::test]
async fn a_logout_or_a_new_password_ends_a_token_and_its_streams() {
    let site = Site::with_users(RULES, &["ann", "bob"]);
    let mut gateway = site.start();
    let web = gateway.web();
    let log_in = |user: &str| {
        let token = web.send("POST /api/session", json!({"user": user, "password": user})).json();
        web.with(&format!("Authorization: Bearer {}", token["token"].as_str().unwrap()))
    };
    assert_eq!(web.send("POST /api/session", json!({"user": "ann", "password": "bob"})).status, 401);
    let (ann, leaving, bob) = (log_in("ann"), log_in("ann"), log_in("bob"));
    let [mut staying, mut left, mut live] = [&ann, &leaving, &bob].map(|one| one.watch("*"));
    leaving.change("DELETE /api/session", "");
    ann.change("POST /api/ingest/lab/probe", HOT);
    assert_eq!(left.next(), None);
    assert_eq!(staying.next().unwrap()["topic"], "lab/probe");
    assert_eq!(site.run(&["user", "password", "bob"], "another").code, 0);
    gateway.reload();
    assert_eq!([&ann, &leaving, &bob].map(|one| one.status("GET /api/devices")), [200, 401, 401]);
    assert_eq!(live.next(), None);
}

#[tokio::test]
async fn other_sites_and_foreign_hosts_are_refused() {
    let mut gateway = Gateway::with_config("console.hosts = ['pi.example']");
    let (web, mut listener) = (gateway.web(), gateway.subscriber(V5, "c", "#").await);
    for (headers, page, api) in [
        ("Host: localhost:1\r\nOrigin: http://localhost:1\r\nSec-Fetch-Site: same-origin", 200, 204),
        ("Host: [::1]:1", 200, 204),
        ("Host: PI.example", 200, 401),
        ("Host: evil.example", 403, 403),
        ("Host: localhost.evil.example", 403, 403),
        ("Host: evil.example@localhost", 403, 403),
        ("Host: 192.0.2.7", 403, 403),
        ("Origin: http://evil.example", 403, 403),
        ("Origin: null", 403, 403),
        ("Host: localhost:1\r\nOrigin: http://localhost:2", 403, 403),
        ("Sec-Fetch-Site: cross-site\r\nSec-Fetch-Mode: navigate", 200, 403),
        ("Sec-Fetch-Site: same-site\r\nSec-Fetch-Mode: no-cors", 403, 403),
        ("Referer: http://evil.example/page", 200, 403),
    ] {
        let web = web.with(headers);
        assert_eq!(
            [web.status("GET /"), web.send("POST /api/ingest/a", "1").status],
            [page, api],
            "{headers}"
        );
        assert_eq!(listener.received().await.len(), usize::from(api == 204), "{headers}");
        assert_eq!(web.status("GET /api/devices"), if api == 204 { 200 } else { api }, "{headers}");
    }
}

#[tokio::test]
async fn with_a_certificate_plain_http_from_the_network_is_sent_to_https() {
    let site = Site::with_users("[console]\ncertificate = 'server.pem'\nkey = 'server.key'", &["ann"]);
    let (old, new) = (Authority::new(), Authority::new());
    old.issue_to(&site, "server");
    let mut gateway = exposed(&site);
    let web = gateway.web().user("ann").with("Host: 192.0.2.7:8080");
    assert!(
        web.send("GET /api/devices?limit=1", "")
            .head
            .contains("location: https://192.0.2.7:8080/api/devices?limit=1")
    );
    assert_eq!([web.status("GET /metrics"), web.status("GET /healthz")], [307, 200]);
    assert_eq!(web.over(old.client(None)).get("session")["user"], "ann");
    new.issue_to(&site, "server");
    gateway.reload();
    assert_eq!(web.over(new.client(None)).status("GET /metrics"), 200);

    site.configure("[[listener]]\naddress = '127.0.0.1:0'\ncertificate = 'server.pem'\nkey = 'server.key'");
    assert_eq!(site.start().web().over(new.client(None)).get("session")["mqtt"]["tls"], true);
}
