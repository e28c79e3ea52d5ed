//! Withheld readings, what is learnt, and the user's own profiles, through the gateway.

use std::fs;

use serde_json::json;

use crate::rig::Version::V5;
use crate::rig::*;

const ENERGY: &str = "$match/energy~; format=value/#";

#[tokio::test]
async fn what_is_learnt_outlasts_a_restart_and_reads_the_history_alike() {
    let site = Site::new("");
    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "manager", ENERGY).await;
    for (topic, payload) in
        [("roof7/yield_today", "1874"), ("roof7/power", "600"), ("roof7/yield_today", "1875")]
    {
        client.publish(topic, payload).await;
    }
    assert_eq!(client.texts().await, ["1.875"]);
    gateway.stop().await;

    let gateway = site.start();
    let mut client = gateway.subscriber(V5, "manager", ENERGY).await;
    client.publish("roof7/yield_today", "12").await;
    assert_eq!(client.texts().await, ["0.012"]);
    gateway.stop().await;
    let past = site.run(&["history", "energy~", "--json", "--data", "data"], "").objects();
    assert_eq!(past.iter().map(|one| &one["values"]["energy"]).collect::<Vec<_>>(), [1.874, 1.875, 0.012]);
}

#[tokio::test]
async fn a_withheld_reading_is_reviewed_and_its_correction_becomes_a_profile() {
    let site = Site::new("profile_folder = 'profiles'");
    fs::create_dir(site.path("profiles")).unwrap();
    let mut gateway = site.start();
    let (web, mut client) = (gateway.web(), gateway.subscriber(V5, "manager", ENERGY).await);
    let payload = r#"{"total_energy": 5210944, "zq": 1}"#;
    client.publish("cellar/m1", payload).await;
    client.has_nothing().await;
    assert_eq!(web.status("GET /api/profile?device=cellar/m1"), 400);

    let field = web.get("review")["fields"][0].clone();
    assert_eq!((&field["doubt"], &field["path"]), (&json!("withheld"), &json!("total_energy")));
    let mut correction = field["withheld"]["likely"][0].clone();
    (correction["topics"], correction["path"]) = (field["topics"].clone(), field["path"].clone());
    web.change("PUT /api/corrections", correction);
    client.publish("cellar/m1", payload).await;
    client.publish("cellar/m2", payload).await;
    assert_eq!(client.texts().await, ["5210.944"]);

    let profile = web.send("GET /api/profile?device=cellar/m1", "").body;
    let capture = json!({"topic": "cellar/m1", "payload": payload}).to_string();
    assert_eq!(site.run(&["profile", "--data", "data", "cellar/m1"], capture).output, profile);
    // As an editor on Windows saves it.
    site.write("profiles/meter.TOML", format!("\u{feff}{}", profile.replace('\n', "\r\n")));
    gateway.reload();
    client.publish("cellar/m2", payload).await;
    assert_eq!(client.texts().await, ["5210.944"]);
}

#[test]
fn a_faulty_profile_is_refused_by_its_name() {
    let site = Site::new("profile_folder = 'profiles'");
    let check = || site.run(&["check", "--config", "tildemq.toml"], "").errors;
    assert!(check().contains("cannot read the folder"), "{}", check());
    fs::create_dir(site.path("profiles")).unwrap();
    site.write("profiles/pump.toml", "signs = 'a'\nfields.a = 'power V'");
    assert!(check().contains("pump.toml: `a`: `V` is not a unit of power"), "{}", check());
}

#[test]
fn an_empty_profile_is_refused() {
    let site = Site::new("profile_folder = 'profiles'");
    fs::create_dir(site.path("profiles")).unwrap();
    site.write("profiles/pump.toml", "");
    let outcome = site.run(&["check"], "");
    assert!(outcome.code == 2 && outcome.errors.contains("pump.toml is empty"), "{}", outcome.errors);
}
