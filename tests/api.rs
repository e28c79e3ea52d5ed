//! What the HTTP API tells, and its ingest.

use serde_json::{Value, json};

use crate::rig::Version::V5;
use crate::rig::*;

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[key]).collect()
}

#[tokio::test]
async fn relatedness_is_what_the_command_prints() {
    let (site, web) = (Site::new(""), &mut Gateway::start());
    for (terms, flags) in [
        ("term1=laptop&term2=computer", &["laptop", "computer"][..]),
        ("term1=plant&term2=factory&themes=industry", &["plant", "factory", "--theme", "industry"]),
    ] {
        let printed: f64 = site.run(&[&["related"], flags].concat(), "").output.trim().parse().unwrap();
        assert_eq!(web.web().get(&format!("relatedness?{terms}")), json!({"relatedness": printed}));
    }
    for bad in
        ["term1=a", "term1=&term2=b", "term1=a&term2=b&term3=c", &format!("term1=a&term2={:a<300}", "")]
    {
        assert_eq!(web.web().status(&format!("GET /api/relatedness?{bad}")), 400, "{bad}");
    }
}

#[tokio::test]
async fn what_is_posted_is_published_and_outlasts_a_crash() {
    let site = Site::new("");
    let mut gateway = site.start();
    let (web, mut plain, mut matches) =
        (gateway.web(), gateway.subscriber(V5, "p", "#").await, gateway.subscriber(V5, "m", HOT_QUERY).await);
    web.change("POST /api/ingest/lab/a%20probe?retain&themes=kiln", "temp_f=86&rh=40");
    let message = plain.only().await;
    assert_eq!(
        (message.topic.as_str(), message.text().as_str(), message.property("theme")),
        ("lab/a probe", "temp_f=86&rh=40", vec!["kiln"])
    );
    assert_eq!(matches.only().await.json()["values"], json!({"temperature": 30}));
    for (target, status) in [
        ("a/#", 400),
        ("", 400),
        ("a%00", 400),
        ("%FF", 400),
        ("a?qos=3", 400),
        ("$SYS/x", 403),
        ("$match/x", 403),
    ] {
        assert_eq!(web.status(&format!("POST /api/ingest/{target}")), status, "{target}");
    }
    assert_eq!(web.with("Content-Length: 300000").status("POST /api/ingest/a"), 413);
    assert_eq!(web.status("GET /api/ingest/a"), 404);
    plain.has_nothing().await;
    drop(gateway);
    assert_eq!(site.start().subscriber(V5, "p", "#").await.topics().await, ["lab/a probe"]);
}

#[tokio::test]
async fn devices_are_placed_searched_and_known_after_a_restart() {
    let site = Site::new("site.files = ['rooms.csv']");
    site.write("rooms.csv", "device,room,floor\nattic,Loft,10\nhall,Hall,2\npit,Plant,-1\n");
    let mut gateway = site.start();
    let mut client = gateway.client(V5, "c").await;
    for topic in ["z/attic", "z/hall", "z/pit", "z/stray"] {
        client.publish(topic, r#"{"temp": 20}"#).await;
    }
    client.publish("z/hall", r#"{"temp": 21, "qx": 1}"#).await;
    client.retain("z/camera", [0xff, 0xd8, 0xff, 0]).await;
    for _ in 0..2 {
        let web = gateway.web();
        let sources = |search: &str| json!(each(&web.get(&format!("devices?{search}"))["devices"], "source"));
        assert_eq!(sources(""), json!(["z/pit", "z/hall", "z/attic", "z/camera", "z/stray"]));
        assert_eq!(
            [sources("search=floor 2"), sources("search=LOFT temp"), sources("offset=1&limit=1")],
            ["z/hall", "z/attic", "z/hall"].map(|one| json!([one]))
        );
        let hall = web.get("device?source=z/hall");
        assert_eq!(
            (&hall["room"], each(&hall["messages"], "payload")),
            (&json!("Hall"), vec![&json!(r#"{"temp": 21, "qx": 1}"#)])
        );
        let review = web.get("review");
        assert_eq!(
            json!([each(&review["fields"], "doubt"), each(&review["fields"], "count")]),
            json!([["guessed_unit", "unrecognised"], [4, 1]])
        );
        assert_eq!(each(&review["undecodable"], "source"), ["z/camera"]);
        assert_eq!(web.status("GET /api/device?source=z/nobody"), 404);
        gateway.stop().await;
        gateway = site.start();
    }
}

#[tokio::test]
async fn a_trial_shows_what_a_lower_min_or_a_tilde_would_let_in() {
    let mut gateway = Gateway::start();
    let web = gateway.web();
    web.change(
        "POST /api/ingest/a",
        r#"{"temp_c": 20, "cpu_temp": 60, "temp_offset": 1, "place": "restroom"}"#,
    );
    let leads = |query: &str| {
        let trial = web.get(&format!("trial?query={query}"));
        let each = trial["fields"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| format!("{} {}", one["field"], one["left_out"]).replace('"', ""));
        (trial["matching"].clone(), each.collect::<Vec<_>>())
    };
    let near = ["cpu_temp It is about the device itself", "temp_offset `offset` makes it no measurement"];
    let (matching, mut found) = leads("temperature~; min=1");
    found[1..].sort();
    assert_eq!((matching, found), (json!(0), ["temp_c null", near[0], near[1]].map(String::from).into()));
    assert_eq!(leads("temperature").1[0], "temp_c Its name differs; write `temperature~`");
    let by_value = &web.get("trial?query=place = bathroom~")["fields"][0];
    assert!(
        by_value["value"] == "restroom" && (0.5..1.0).contains(&by_value["score"].as_f64().unwrap()),
        "{by_value}"
    );
}

#[tokio::test]
async fn each_quantity_can_be_asked_for_in_each_unit_that_is_offered() {
    let mut gateway = Gateway::start();
    let (web, mut faults) = (gateway.web(), Vec::new());
    for quantity in web.get("quantities")["quantities"].as_array().unwrap() {
        // As the console's suggestions write it.
        let term = quantity["name"]
            .as_str()
            .unwrap()
            .replace("2_5", "2.5")
            .replace("volume", "volume total")
            .replace('_', " ");
        let units = quantity["units"].as_array().unwrap().iter().map(|unit| unit.as_str().unwrap());
        let asked: Vec<_> = units
            .map(|unit| format!("{term}~ as {}", unit.replace('/', " per ").replace('%', "%25")))
            .chain([format!("{term}~")])
            .collect();
        let trial = web.send(&format!("GET /api/trial?query={}", asked.join(" or ")), "").json();
        if !trial["predicates"]
            .as_array()
            .is_some_and(|all| all.iter().all(|one| one["quantity"] == quantity["name"]))
        {
            faults.push(format!("{term}: {} {}", trial["error"], trial["predicates"]));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[tokio::test]
async fn the_past_is_given_as_the_latest_deliveries_and_as_a_series() {
    let site = Site::new("");
    let mut gateway = site.start();
    let reading = |number| {
        Outgoing::new(
            &format!("lab/{}", number % 10),
            format!(r#"{{"power_w": {number}, "pad": "{:99}"}}"#, ""),
        )
    };
    assert!(gateway.client(V5, "c").await.send_all((0..2_000).map(reading)).await);
    let web = gateway.web();
    let past = web.get("history?query=power~; format=value&limit=700");
    assert_eq!(
        json!(each(&past["deliveries"], "payload")),
        (1_300..2_000).map(|number| number.to_string()).collect::<Value>()
    );
    assert_eq!((&past["more"], &past["complete"]), (&json!(true), &json!(true)));
    assert_eq!(each(&web.get("history?query=max(power~) > 1000 W")["deliveries"], "topic"), ["lab/1"]);
    assert_eq!(web.get("history?query=power~&since=2h&until=1h")["deliveries"], json!([]));

    let series = web.get("series?query=power~ as kW");
    let extremes = series["spread"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|step| [1, 2].map(|at| step[at].as_f64().unwrap()));
    assert_eq!(
        extremes.fold((1.0, 1.0), |(least, most), value| (value.min(least), value.max(most))),
        (0.0, 1.999)
    );
    assert_eq!(
        (&series["unit"], &series["sources"], each(&series["lines"], "source").len()),
        (&json!("kW"), &json!(10), 8)
    );
}

#[tokio::test]
async fn a_live_query_delivers_in_order_and_is_freed_with_its_reader() {
    let mut gateway = Gateway::start();
    let web = gateway.web();
    web.change("POST /api/ingest/old?retain", HOT);
    let (mut plain, mut situation) =
        (web.watch("temperature~ > 26 °C"), web.watch("temperature~ > 26 °C; on=change"));
    [("a", HOT), ("old", COOL), ("b", HOT)]
        .iter()
        .for_each(|(topic, payload)| web.change(&format!("POST /api/ingest/{topic}"), payload));
    assert_eq!(plain.by_ref().take(2).map(|one| one["topic"].clone()).collect::<Value>(), json!(["a", "b"]));
    let transitions = situation.by_ref().take(3).map(|one| json!([one["topic"], one["state"]]));
    assert_eq!(transitions.collect::<Value>(), json!([["old", "fired"], ["a", "fired"], ["old", "cleared"]]));
    drop((plain, situation));
    gateway.measures("queries", |count| count == 0).await;

    let _open: Vec<_> = (0..32).map(|_| web.watch("a")).collect();
    assert_eq!([web.status("GET /api/matches?query=a"), web.status("GET /api/devices")], [429, 200]);
}

#[tokio::test]
async fn a_reader_that_stalls_loses_its_own_matches_and_is_told_so() {
    let mut gateway = Gateway::start();
    let mut stalled = gateway.web().watch("number; format=raw");
    let mut healthy = gateway.subscriber(V5, "healthy", "$match/number; format=value/#").await;
    let bulky = |number| Outgoing::new("a", format!(r#"{{"number": {number}, "pad": "{:20000}"}}"#, ""));
    assert!(gateway.client(V5, "c").await.send_all((0..1_000).map(bulky)).await);
    assert_eq!(healthy.received().await.len(), 1_000);
    let (dropped, mut counts) = (gateway.metric(r#"dropped_total{reason="stream_full"}"#), [0, 0]);
    while counts[0] + counts[1] < 1_000 {
        match stalled.next().unwrap().as_u64() {
            Some(count) => counts[1] += count,
            None => counts[0] += 1,
        }
    }
    assert!(dropped > 0 && counts == [1_000 - dropped, dropped], "{dropped} {counts:?}");
}

#[tokio::test]
async fn health_has_clients_their_queries_drops_and_a_bridges_backlog() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(&format!(
        "[[bridge]]\nname = 'up'\naddress = 'mqtt://{}'\nout = ['lab/#']",
        silent.local_addr().unwrap()
    ));
    let mut gateway = site.start();
    let (web, _idle) = (gateway.web(), gateway.client(V5, "an idle one").await);
    let mut client = gateway.subscriber(V5, "dashboard", &hot("#")).await;
    client.publish("lab/probe", HOT).await;
    assert!(client.is_refused("$match/a >").await);
    let health = web.get("health");
    let metrics =
        ["bridges/up/spool/messages", "bridges/up/connected", "refused/subscriptions", "messages/delivered"]
            .map(|name| &health["figures"][name]);
    assert_eq!(json!(metrics), json!([1, 0, 1, 1]));
    assert!(health["free_bytes"].as_u64() > Some(0) && health["limits"]["storage/bytes"] == 512 << 20);
    assert_eq!(json!(each(&web.get("clients")["clients"], "filters")), json!([[hot("#")], []]));
    assert_eq!(each(&web.get("clients?search=IDLE")["clients"], "id"), ["an idle one"]);

    let page = web.send("GET /health.js", "").body;
    let reasons = health["figures"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|name| name.starts_with("dropped/") || name.starts_with("refused/"));
    assert_eq!(
        reasons.filter(|name| !page.contains(*name)).collect::<Vec<_>>(),
        [""; 0],
        "the console explains each"
    );
}

#[test]
fn every_file_of_the_console_is_served() {
    let mut gateway = Gateway::start();
    for file in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/console")).unwrap().map(Result::unwrap)
    {
        let answer = gateway.web().send(&format!("GET /{}", file.file_name().display()), "");
        let is_for_checks = file.path().extension().is_some_and(|extension| extension == "ts");
        assert!(is_for_checks || answer.body == std::fs::read_to_string(file.path()).unwrap(), "{file:?}");
        assert!(answer.head.contains("script-src 'self'") && answer.head.contains("nosniff"));
    }
}
