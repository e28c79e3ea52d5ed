//! `[[sparql]]`.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;
use crate::sparql::{AHUS, FILES, ask, furnish, hotter_than_rated};

fn standing(name: &str, query: &str, rest: &str) -> String {
    format!("[[sparql]]\nname = '{name}'\nquery = '''{query}'''\n{rest}\n")
}

async fn next(client: &mut Client) -> (String, Value) {
    let message = client.next().await;
    (message.topic.trim_start_matches("$sparql/").into(), message.json())
}

/// The two examples of Esposito et al., "A Knowledge-Based Platform for Big Data Analytics" (2014), 2.2 and 4.2.
#[tokio::test]
async fn too_little_fuel_for_the_destination_and_too_short_a_runway() {
    let knowledge = r#"@prefix : <urn:air#> .
        :b757 :type "Boeing 757" ; :gallonsAMile 3 ; :needsMetres 914 .
        :paris :city "Paris" ; :lat 48.85 ; :lon 2.35 . :naples :city "Naples" ; :lat 40.85 ; :lon 14.27 .
        :code1 :code 1 ; :longestMetres 800 . :code4 :code 4 ; :longestMetres 4000 ."#;
    // SPARQL has no square root. A degree is 69 miles northwards, and about 49 eastwards here.
    let fuel = "PREFIX : <urn:air#> SELECT ?flight ?type ?lat ?lon {
        ?state field:ID ?flight ; field:Type ?type ; field:Destination ?city ; field:Remaining_Fuel ?fuel ;
               field:Position.lat ?lat ; field:Position.lon ?lon .
        [] :type ?type ; :gallonsAMile ?thirst . [] :city ?city ; :lat ?toLat ; :lon ?toLon .
        BIND ((?toLat - ?lat) * 69 AS ?north) BIND ((?toLon - ?lon) * 49 AS ?east) BIND (?fuel / ?thirst AS ?reach)
        FILTER (?reach * ?reach < ?north * ?north + ?east * ?east) }";
    let runway = "PREFIX : <urn:air#> SELECT ?flight ?airfield {
        ?danger tildemq:topic '$sparql/fuel' ; field:flight ?flight ; field:type ?type ; field:lat ?lat ; field:lon ?lon .
        ?landing field:ID ?airfield ; field:ICAO_ARC ?code ; field:Position.lat ?fieldLat ; field:Position.lon ?fieldLon .
        [] :type ?type ; :needsMetres ?needed . [] :code ?code ; :longestMetres ?longest .
        FILTER (?needed > ?longest && ABS(?lat - ?fieldLat) < 1 && ABS(?lon - ?fieldLon) < 1) }";
    let second = "window = '30 min'\ntopics = ['landing/#', '$sparql/fuel']";
    let site = Site::new(
        &["site.files = ['air.ttl']\n", &standing("fuel", fuel, ""), &standing("runway", runway, second)]
            .concat(),
    );
    site.write("air.ttl", knowledge);
    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "tower", "$sparql/#").await;

    for (flight, destination) in [("F1", "Naples"), ("F2", "Paris")] {
        let state = json!({"ID": flight, "Type": "Boeing 757", "Position": {"lat": 41.9, "lon": 12.45}, "Destination": destination, "Remaining_Fuel": 1000});
        client.publish("aircraft/state", state.to_string()).await;
    }
    assert_eq!(
        next(&mut client).await,
        ("fuel".into(), json!({"flight": "F2", "type": "Boeing 757", "lat": 41.9, "lon": 12.45}))
    );
    for (airfield, code, lat) in [("Long", 4, 41.8), ("Far", 1, 45.6), ("Viterbo", 1, 42.42)] {
        let landing = json!({"ID": airfield, "ICAO_ARC": code, "Position": {"lat": lat, "lon": 12.1}});
        client.publish("landing/authorisation", landing.to_string()).await;
    }
    assert_eq!(next(&mut client).await, ("runway".into(), json!({"flight": "F2", "airfield": "Viterbo"})));
}

#[tokio::test]
async fn the_manual_s_query_raises_an_alarm_follows_the_site_and_equals_asking_afterwards() {
    let example =
        include_str!("../docs/sparql.md").split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let site = furnish(Site::new(&format!("{FILES}{example}")));
    let mut gateway = site.start();
    let mut client = gateway.subscriber(V5, "client", "$sparql/overheated").await;
    assert!(!client.send(Outgoing::new("$sparql/overheated", "{}").qos(QoS::AtLeastOnce)).await);
    for (device, celsius) in [("th-01", 25), ("th-01", 27), ("th-02", 27), ("th-01", 27), ("th-02", 31)] {
        client.publish(&format!("z/{device}"), json!({"temperature": celsius}).to_string()).await;
    }
    let mut live = Vec::new();
    for _ in 0..3 {
        let (_, solution) = next(&mut client).await;
        live.push(format!(
            "{} {} {}",
            solution["room"].as_str().unwrap(),
            solution["temperature_c"],
            solution["rated_c"]
        ));
    }
    assert_eq!(live, ["Lab 27 26", "Lab 27 26", "Hall 31 30.5"]);
    let (web, mut afterwards) = (gateway.web(), ask(&gateway.web(), "since=1h", hotter_than_rated()));
    afterwards.sort_by(|a, b| b.cmp(a));
    assert_eq!(afterwards, live);
    eventually(2, || web.get("alarms")["alarms"].as_array().unwrap().len()).await;

    site.write("ahus.csv", AHUS.replace("77", "5"));
    gateway.logged("was read again");
    client.publish("z/th-03", r#"{"temperature": 9}"#).await;
    assert_eq!(next(&mut client).await.1, json!({"room": "Vault", "temperature_c": 9, "rated_c": 5}));
}

#[tokio::test]
async fn a_window_outlasts_a_reload_and_a_restart_and_latest_keeps_one_sample_of_a_point() {
    let wasteful = "SELECT ?room ?watts {
        ?a tildemq:room ?room ; sosa:hasMember [ sosa:observedProperty quantity:contact ; sosa:hasSimpleResult 'open' ] .
        ?b tildemq:room ?room ; sosa:hasMember [ sosa:observedProperty quantity:power ; sosa:hasSimpleResult ?watts ] }";
    let config = standing("waste", wasteful, "window = '1 h'\nlatest = true");
    let (site, power) =
        (Site::new(&config), |room: &str, watts: u32| json!({"room": room, "power_w": watts}).to_string());
    let mut gateway = site.start();
    let mut client = gateway.subscriber(V5, "client", "$sparql/waste").await;
    client.publish("lab/window", r#"{"room": "Lab", "window": "open"}"#).await;
    client.publish("hall/window", r#"{"room": "Hall", "window": "open"}"#).await;
    client.publish("hall/window", r#"{"room": "Hall", "window": "closed"}"#).await;
    site.configure(&format!("log_level = 'info'\n{config}"));
    gateway.reload();
    for watts in [100, 200] {
        client.publish("hall/heater", power("Hall", watts)).await;
        client.publish("lab/heater", power("Lab", watts)).await;
        assert_eq!(next(&mut client).await.1, json!({"room": "Lab", "watts": watts}));
        gateway.stop().await;
        gateway = site.start();
        client = gateway.subscriber(V5, "client", "$sparql/waste").await;
    }
}

#[tokio::test]
async fn an_event_leaves_its_window_and_constructed_statements_feed_another_query() {
    let config = [
        standing(
            "count",
            "SELECT (COUNT(*) AS ?events) { ?e a tildemq:Event }",
            "window = '1 s'\ntopics = ['a/#']",
        ),
        standing(
            "mark",
            "CONSTRUCT { <urn:box> brick:hasPoint ?s } { ?e tildemq:sender ?s }",
            "topics = ['b/#']",
        ),
        standing(
            "marked",
            "ASK { <urn:tildemq:device:b%2F1> brick:isPointOf <urn:box> }",
            "topics = ['$sparql/mark']",
        ),
    ];
    let gateway = Gateway::with_config(&config.concat());
    let mut client = gateway.subscriber(V5, "client", "$sparql/count").await;
    client.subscribe("$sparql/marked").await;
    for _ in 0..2 {
        client.publish("a/1", HOT).await;
        assert_eq!(next(&mut client).await.1, json!({"events": 1}));
        tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    }
    client.publish("b/1", HOT).await;
    assert_eq!(next(&mut client).await, ("marked".into(), json!({"boolean": true})));
}

#[tokio::test]
async fn a_query_that_is_stopped_is_counted_and_holds_up_no_other() {
    let doubling: String =
        (0..40).map(|at| format!("BIND (CONCAT(?s{at}, ?s{at}) AS ?s{})", at + 1)).collect();
    let config = [
        "limits.sparql_bytes = 40_000_000\n".into(),
        standing("greedy", &format!("SELECT (STRLEN(?s40) AS ?n) {{ ?e field:word ?s0 {doubling} }}"), ""),
        standing("modest", "SELECT ?word { ?e field:word ?word }", ""),
    ];
    let mut gateway = Gateway::with_config(&config.concat());
    let mut client = gateway.subscriber(V5, "client", "$sparql/#").await;
    client.publish("a/b", r#"{"word": "big"}"#).await;
    assert_eq!(next(&mut client).await, ("modest".into(), json!({"word": "big"})));
    assert!(gateway.logged("SPARQL failed").contains("limits.sparql_bytes"));
    assert_eq!(gateway.metric(r#"dropped_total{reason="sparql_failed"}"#), 1);
    assert_eq!(gateway.metric(r#"sparql_failing{sparql="greedy"}"#), 1);

    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    client.unsubscribe("$sparql/#").await;
    client.subscribe("$sparql/greedy").await;
    client.publish("a/b", r#"{"word": ""}"#).await;
    assert_eq!(next(&mut client).await.1, json!({"n": 0}));
}

#[test]
fn mistakes_in_the_config_are_named() {
    for (config, cause) in [
        (standing("a/b", "ASK {}", ""), "a name is made of"),
        (standing("a", "ASK {}", "").repeat(2), "two queries called `a`"),
        (standing("a", "ASK {", ""), "is no SPARQL"),
        (standing("a", "DESCRIBE <urn:a>", ""), "a SELECT, an ASK or a CONSTRUCT"),
        (standing("a", "CONSTRUCT { [] a ?c } { ?s a ?c }", ""), "blank node"),
        (standing("a", "SELECT (RAND() AS ?r) {}", ""), "new each time"),
        (standing("a", "ASK { ?s my:size ?o }", ""), "a prefix is not declared"),
        (standing("a", "ASK { ?o ?p quantity:temprature }", ""), "no quantity `temprature`"),
        (standing("a", "ASK {}", "window = 'soon'"), "such as `30 s`"),
        (standing("a", "ASK {}", "latest = true"), "needs a `window`"),
        (standing("a", "ASK {}", "topics = ['$sparql/#']"), "none feeds itself"),
        (standing("a", "ASK {}", "topics = ['$sparql/b']"), "no [[sparql]] publishes"),
    ] {
        let outcome = Site::new(&config).run(&["check"], "");
        assert!(outcome.code == 2 && outcome.errors.contains(cause), "{cause}: {}", outcome.errors);
    }
}

#[tokio::test]
async fn solutions_about_different_rooms_are_kept_apart() {
    let each = "SELECT ?room ?temperature_c { ?e tildemq:room ?room ; sosa:hasMember/sosa:hasSimpleResult ?temperature_c }";
    let config = [
        standing("each", each, ""),
        standing(
            "sum",
            "SELECT (SUM(?c) AS ?sum) { ?e field:temperature_c ?c }",
            "topics = '$sparql/each'\nwindow = '1 h'\nlatest = true",
        ),
        rule("hot", "temperature_c > 26; on=change", "topics = '$sparql/each'", "publish = 'out'"),
    ];
    let mut gateway = Gateway::with_config(&config.concat());
    let (mut client, web) = (gateway.subscriber(V5, "client", "$sparql/sum").await, gateway.web());
    for (room, celsius, sum, alarms) in [("Lab", 30, 30, 1), ("Hall", 20, 50, 1), ("Lab", 21, 41, 0)] {
        client.publish(&format!("z/{room}"), json!({"room": room, "temperature": celsius}).to_string()).await;
        assert_eq!(next(&mut client).await.1, json!({"sum": sum}));
        let all = web.get("alarms")["alarms"].take();
        assert_eq!(
            all.as_array().unwrap().iter().filter(|alarm| alarm["active"] == true).count(),
            alarms,
            "{all}"
        );
    }
}

#[tokio::test]
async fn a_window_has_each_sample_once_as_it_is_read_now_and_drops_what_is_cleared() {
    let values = "SELECT ?room (SUM(?c) AS ?sum) (NOW() AS ?at) { ?e tildemq:room ?room ; sosa:hasMember/sosa:hasSimpleResult ?c } GROUP BY ?room";
    let config = [
        FILES,
        &standing("all", values, "window = '1 h'\ntopics = 'z/#'"),
        &standing("last", values, "window = '1 h'\ntopics = 'y/#'\nlatest = true"),
    ];
    let site = furnish(Site::new(&config.concat()));
    let mut gateway = site.start();
    let mut client = gateway.subscriber(V5, "client", "$sparql/#").await;
    let earlier = jiff::Timestamp::now().as_second() - 600;
    for _ in 0..2 {
        client.publish("z/th-01", json!({"ts": earlier, "temperature": 10}).to_string()).await;
    }
    let (_, late) = next(&mut client).await;
    assert_eq!(
        (&late["sum"], &late["time"]),
        (&json!(10), &json!(jiff::Timestamp::from_second(earlier).unwrap().to_string()))
    );

    let mut sum_after = async |topic: &str, celsius: u8| {
        client.retain(topic, json!({"temperature": celsius}).to_string()).await;
        let (_, solution) = next(&mut client).await;
        client.retain(topic, "").await;
        format!("{} {}", solution["room"].as_str().unwrap(), solution["sum"])
    };
    assert_eq!(sum_after("z/th-02", 20).await, "Hall 20");
    site.write("rooms.csv", "Device,Room\nth-01,Foyer\nth-02,Foyer");
    gateway.logged("was read again");
    assert_eq!(sum_after("z/th-02", 21).await, "Foyer 51");
    assert_eq!(sum_after("y/th-01", 5).await, "Foyer 5");
    assert_eq!(sum_after("y/th-02", 6).await, "Foyer 6");
}
