//! SPARQL that is asked once: by the command, and at the endpoint.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;

pub const ROOMS: &str = "Device,Room,Floor,AHU\nth-01,Lab,2,AHU-1\nth-02,Hall,1,AHU-2\nth-03,Vault,0,AHU-3";
pub const AHUS: &str = "AHU;Rated temperature (°C)\nAHU-1;26\nAHU-2;30,5\nAHU-3;77";
pub const FILES: &str = "site.files = ['rooms.csv', 'ahus.csv']\n";
const TEMPERATURES: &str = "SELECT ?c { ?o sosa:observedProperty quantity:temperature ; sosa:hasSimpleResult ?c ; sosa:resultTime ?t } ORDER BY ?t";

pub fn furnish(site: Site) -> Site {
    site.write("rooms.csv", ROOMS);
    site.write("ahus.csv", AHUS);
    site
}

/// The manual's example.
pub fn hotter_than_rated() -> &'static str {
    include_str!("../docs/sparql.md").split("```sparql").nth(1).unwrap().split("```").next().unwrap()
}

/// Each solution's values, joined by spaces.
fn rows(results: &Value) -> Vec<String> {
    let names = results["head"]["vars"].as_array().unwrap_or_else(|| panic!("{results}"));
    let row = |solution: &Value| {
        let values = names.iter().filter_map(|name| solution[name.as_str().unwrap()]["value"].as_str());
        values.collect::<Vec<_>>().join(" ")
    };
    results["results"]["bindings"].as_array().unwrap().iter().map(row).collect()
}

fn post(web: &Web, parameters: &str, query: &str) -> (u16, Value) {
    let answer = web
        .with("Content-Type: application/sparql-query")
        .send(&format!("POST /api/sparql?{parameters}"), query);
    (answer.status, answer.json())
}

pub fn ask(web: &Web, parameters: &str, query: &str) -> Vec<String> {
    rows(&post(web, parameters, query).1)
}

#[test]
fn the_command_joins_a_capture_with_spreadsheets() {
    let site = furnish(Site::new(FILES));
    let line = |topic: &str, payload: Value| json!({"topic": topic, "payload": payload}).to_string() + "\n";
    let capture = line("z/th-01", json!({"temp_f": 86, "Mode": "eco"}))
        + &line("z/th-02", json!({"temperature": 30}))
        + &line("z/th-03", json!({"temperature": -127}));
    let run = |flags: &[&str], query: &str| {
        site.run(&[&["sparql", "--config", "tildemq.toml"], flags, &[query]].concat(), &capture)
    };

    assert_eq!(
        run(&[], hotter_than_rated()).output,
        "room  temperature_c  rated_c\nLab   30             26\n"
    );
    for (query, expected) in [
        (TEMPERATURES, &["30", "30"][..]),
        ("SELECT ?floor ?mode { GRAPH ?e { ?e tildemq:floor ?floor ; field:Mode ?mode } }", &["2 eco"]),
        (
            "SELECT (ROUND(10 / 3 * 1.8) AS ?a) (0 / 1.5 AS ?b) (0.1 * 3 AS ?c) (1 / 0 AS ?d) ('2' * 2 AS ?e) {}",
            &["6 0 0.3"],
        ),
        ("SELECT DISTINCT ?u { ?o qudt:hasUnit ?u }", &["http://qudt.org/vocab/unit/DEG_C"]),
        (
            "SELECT ?n { ?f a rec:Level ; rdfs:label '1' ; brick:hasPart/brick:isLocationOf/rdfs:label ?n }",
            &["th-02"],
        ),
        ("SELECT (COUNT(*) AS ?n) { ?x a brick:HVAC_Equipment }", &["3"]),
        (
            "SELECT ?n { ?r a brick:Room ; rdfs:label ?n FILTER (tildemq:related(?n, 'laboratory') > 0.8) }",
            &["Lab"],
        ),
    ] {
        assert_eq!(rows(&run(&["--json"], query).objects()[0]), expected, "{query}");
    }
    assert_eq!(
        run(&[], "ASK { brick:Zone_Air_Temperature_Sensor rdfs:subClassOf brick:Point }").output,
        "true\n"
    );
    assert_eq!(
        run(&["--csv"], "SELECT ('=1+1' AS ?text) (-2 AS ?number) {}").output,
        "text,number\r\n'=1+1,-2\n"
    );
    assert!(
        run(&[], "CONSTRUCT { ?d a brick:Thermostat } { ?e field:Mode [] ; tildemq:sender ?d }")
            .output
            .contains("<urn:tildemq:device:th-01> a brick:Thermostat")
    );
}

#[test]
fn a_model_s_own_classes_and_inverses_are_inferred_and_its_literals_kept() {
    let site = Site::new("");
    site.write(
        "m.ttl",
        r#"@prefix : <urn:m#> . @prefix old: <https://brickschema.org/schema/1.1/Brick#> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :Probe rdfs:subClassOf old:Air_Temperature_Sensor . :cools <http://www.w3.org/2002/07/owl#inverseOf> :isCooledBy .
        :p1 a :Probe ; old:isPointOf :box ; rdfs:label "Fühler"@de ; :limit 2.50 . :p2 a old:Damper_Command . :box :cools [ :size 3 ] ."#,
    );
    let capture = r#"{"topic": "bms/p1", "payload": {"value": 21, "rssi": -70}}
{"topic": "bms/p2", "payload": true}"#;
    for (query, expected) in [
        (
            "SELECT ?v { ?box brick:hasPoint ?p . ?p a brick:Temperature_Sensor . ?o sosa:madeBySensor ?p ; sosa:hasSimpleResult ?v }",
            "21",
        ),
        ("SELECT ?v { ?o sosa:madeBySensor [ a brick:Command ] ; sosa:hasSimpleResult ?v }", "true"),
        ("SELECT (LANG(?l) AS ?in) (?n * 2 AS ?twice) { ?p rdfs:label ?l ; <urn:m#limit> ?n }", "de 5"),
        ("SELECT ?size { ?x <urn:m#isCooledBy> [] ; <urn:m#size> ?size }", "3"),
    ] {
        assert_eq!(
            rows(&site.run(&["sparql", "--json", "--site", "m.ttl", query], capture).objects()[0]),
            [expected],
            "{query}"
        );
    }
}

#[tokio::test]
async fn the_endpoint_has_the_latest_samples_and_the_history_across_a_restart() {
    let site = furnish(Site::new(FILES));
    let mut gateway = site.start();
    for payload in [r#"{"temperature": 20}"#, r#"{"temperature": 28, "humidity": 40}"#] {
        gateway.web().change("POST /api/ingest/z/th-01", payload);
    }
    gateway.web().change("POST /api/ingest/other/th-02", r#"{"temperature": 19}"#);
    for _ in 0..2 {
        let web = gateway.web();
        assert_eq!(ask(&web, "", TEMPERATURES), ["28", "19"]);
        assert_eq!(ask(&web, "since=1h", TEMPERATURES), ["20", "28", "19"]);
        assert_eq!(ask(&web, "since=1h&topics=z/%23&format=json", TEMPERATURES), ["20", "28"]);
        assert_eq!(ask(&web, "since=2h&until=1h", TEMPERATURES), [""; 0]);
        assert_eq!(ask(&web, "", hotter_than_rated()), ["Lab 28 26"]);
        gateway.stop().await;
        let stored = site.run(&["sparql", "--json", "--data", "data", TEMPERATURES], "");
        assert_eq!(rows(&stored.objects()[0]), ["20", "28", "19"]);
        gateway = site.start();
    }

    let web = gateway.web();
    let event = &ask(&web, "", "SELECT ?e { ?e tildemq:room 'Hall' }")[0];
    assert_eq!(ask(&web, &format!("default-graph-uri={event}"), TEMPERATURES), ["19"]);
    for (accept, query, content_type, text) in [
        (
            "text/html, text/csv;q=0.5, application/sparql-results+xml;q=0.9",
            "ASK {}",
            "application/sparql-results+xml",
            "<boolean>true",
        ),
        ("text/tab-separated-values", TEMPERATURES, "text/tab-separated-values", "?c\n"),
        ("*/*", "CONSTRUCT WHERE { ?e tildemq:room ?r }", "text/turtle", "\"Hall\""),
        (
            "application/ld+json",
            "CONSTRUCT WHERE { ?e tildemq:room ?r }",
            "application/ld+json",
            "\"@value\":\"Hall\"",
        ),
        ("application/rdf+xml", "DESCRIBE <urn:tildemq:device:th-01>", "application/rdf+xml", "th-01</"),
    ] {
        let answer =
            web.with(&format!("Accept: {accept}")).send(&format!("GET /api/sparql?query={query}"), "");
        assert!(answer.head.contains(content_type) && answer.body.contains(text), "{answer:?}");
    }
    let form = web.with("Content-Type: application/x-www-form-urlencoded");
    assert_eq!(form.send("POST /api/sparql", "query=ASK+%7B%7D").json()["boolean"], true);
    assert_eq!(form.send("POST /api/sparql", "update=CLEAR+ALL").status, 400);
}

#[tokio::test]
async fn a_user_sees_only_their_topics_and_those_topics_context() {
    let rules =
        "[[access]]\nuser = 'ann'\nread = ['#']\nwrite = ['#']\n[[access]]\nuser = 'bob'\nread = ['hall/#']";
    let site = furnish(Site::with_users(
        &format!("site.files = ['rooms.csv', 'ahus.csv', 'm.ttl']\n{rules}"),
        &["ann", "bob"],
    ));
    site.write("m.ttl", "@prefix b: <https://brickschema.org/schema/Brick#> . <urn:box> b:hasPoint <urn:p1>, <urn:vault-p2> ; <urn:make> 'Acme' .");
    let mut gateway = site.start();
    let (ann, bob) = (gateway.web().user("ann"), gateway.web().user("bob"));
    for topic in ["hall/th-02", "hall/p1", "vault/th-03"] {
        ann.change(&format!("POST /api/ingest/{topic}"), r#"{"temperature": 20}"#);
    }
    for parameters in ["", "since=1h"] {
        let [all, own] =
            [&ann, &bob].map(|web| ask(web, parameters, "SELECT * { ?s ?p ?o }").join("\n").to_lowercase());
        for hidden in ["vault", "ahu-3", "th-01"] {
            assert!(all.contains(hidden) && !own.contains(hidden), "{hidden}: {own}");
        }
        assert!(["hall/th-02", "30.5", "acme"].iter().all(|shown| own.contains(shown)), "{own}");
    }
    assert_eq!(gateway.web().status("GET /api/sparql?query=ASK {}"), 401);
}

#[tokio::test]
async fn what_is_not_allowed_is_refused_and_a_runaway_is_stopped_while_routing_goes_on() {
    let site = Site::new("[limits]\nsparql_seconds = 3\nsparql_bytes = 40_000_000\nsparql_rows = 50");
    let mut gateway = site.start();
    let web = gateway.web();
    // None of these reads any data, which is the only time that Oxigraph could be cancelled.
    let product = |count: usize| {
        (0..count).map(|at| format!("VALUES ?v{at} {{ 0 1 2 3 4 5 6 7 8 9 }}")).collect::<String>()
    };
    let doubling: String =
        (0..40).map(|at| format!("BIND (CONCAT(?s{at}, ?s{at}) AS ?s{})", at + 1)).collect();
    let mut cases = vec![
        ("SELECT ?x {".to_string(), 400, "error at 1:"),
        ("LOAD <file:///x>".into(), 400, "updates and LOAD are refused"),
        ("ASK { FILTER NOT EXISTS { SERVICE SILENT <urn:x> {} } }".into(), 400, "SERVICE is refused"),
        ("ASK { FILTER (<urn:f>(1)) }".into(), 400, "no such function"),
        (format!("ASK {{}} #{}", "x".repeat(70_000)), 400, "over the limit"),
        (format!("ASK {}", "{".repeat(60_000)), 422, "nested too deeply"),
        (format!("SELECT * {{ {} }}", product(2)), 422, "50 rows"),
    ];
    if cfg!(target_os = "linux") {
        cases.push((format!("SELECT ?s40 {{ BIND ('x' AS ?s0) {doubling} }}"), 422, "limits.sparql_bytes"));
    }
    for (query, status, cause) in cases {
        let (found, body) = post(&web, "", &query);
        assert!(
            found == status && body["error"].as_str().unwrap().contains(cause),
            "{cause}: {found} {body}"
        );
    }

    let mut client = gateway.subscriber(V5, "client", HOT_QUERY).await;
    let endless = format!(
        "SELECT (COUNT(*) AS ?n) {{ {} FILTER NOT EXISTS {{ {} FILTER (RAND() + ?v0 + ?w4 < 0) }} }}",
        product(4),
        product(5).replace("?v", "?w")
    );
    let (runaway, mut matches) = (
        std::thread::spawn({
            let web = gateway.web();
            move || post(&web, "", &endless)
        }),
        0,
    );
    while !runaway.is_finished() {
        client.publish("lab/probe", HOT).await;
        assert_eq!(client.next().await.json()["values"]["temperature"], 30);
        matches += 1;
    }
    let (status, body) = runaway.join().unwrap();
    assert!(
        status == 422 && body["error"].as_str().unwrap().contains("3 s") && matches > 10,
        "{matches}, {body}"
    );
    assert_eq!(post(&web, "", "ASK { ?e tildemq:topic 'lab/probe' }").1["boolean"], true);
}

#[tokio::test]
async fn a_match_is_delivered_as_rdf() {
    let gateway = Gateway::start();
    let mut client = gateway.subscriber(V5, "client", &format!("{HOT_QUERY}; format=turtle")).await;
    client.subscribe(&format!("{HOT_QUERY}; format=jsonld")).await;
    assert!(client.is_refused(&format!("{HOT_QUERY} for 1 min; format=turtle")).await);
    client.publish("lab/probe", r#"{"temp_f": 86, "note": "a \"b\"\n> ."}"#).await;

    let mut both = client.received().await;
    both.sort_by_key(|one| one.properties.content_type.clone());
    let types: Vec<_> = both.iter().filter_map(|one| one.properties.content_type.as_deref()).collect();
    assert_eq!(types, ["application/ld+json", "text/turtle"]);
    let triples = oxttl::TurtleParser::new().for_slice(&both[1].payload).map(Result::unwrap);
    let objects: Vec<_> = triples
        .map(|triple| {
            format!("{} {}", triple.predicate.as_str().rsplit(['/', ':']).next().unwrap(), triple.object)
        })
        .collect();
    for expected in [
        "madeBySensor <urn:tildemq:device:lab%2Fprobe>",
        "observedProperty <urn:tildemq:quantity:temperature>",
        r#"hasSimpleResult "30"^^<http://www.w3.org/2001/XMLSchema#double>"#,
        "hasUnit <http://qudt.org/vocab/unit/DEG_C>",
        r#"note "a \"b\"\n> .""#,
    ] {
        assert!(objects.iter().any(|one| one == expected), "{expected}: {objects:#?}");
    }
    let graph = both[0].json()[0].take();
    assert!(graph["@graph"].is_array() && both[1].text().contains(graph["@id"].as_str().unwrap()));
}

#[test]
fn a_capture_s_repeated_line_is_an_event_of_its_own() {
    let line = "{\"topic\": \"a/b\", \"payload\": 1, \"tst\": \"2026-03-02T09:00:00Z\"}\n";
    let outcome =
        Site::new("").run(&["sparql", "SELECT (COUNT(*) AS ?n) { ?e a tildemq:Event }"], line.repeat(2));
    assert_eq!(outcome.output, "n\n2\n");
}
