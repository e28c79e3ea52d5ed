//! `$explain`.

use serde_json::json;

use crate::rig::Rig;

#[test]
fn it_says_how_the_query_was_read_and_what_it_binds() {
    let mut rig = Rig::new("");
    rig.publish("lab/probe", br#"{"temp_f": 70, "cpu_temp": 50, "rh": 40}"#, &[]);
    rig.publish("safe/probe", br#"{"temperature": 20}"#, &[]);
    let query = "temperature~ > 26 or not on @Lab; min=0.75";
    let expected = json!({
        "query": query,
        "read_as": r#""temperature"~ > 26 or not "on""#,
        "predicates": [
            {"term": "temperature", "approximate": true, "quantity": "temperature", "operator": ">", "value": 26, "unit": "°C"},
            {"term": "on", "approximate": false, "quantity": null, "operator": null, "value": null, "unit": null},
        ],
        "tags": ["lab"],
        "options": {"min": 0.75, "format": "json", "retrieve": "deref", "find": "guided", "depth": 8, "fuse": "matched"},
        "bindings": [{"term": "temperature", "source": "lab/probe", "topic": "lab/probe", "path": "temp_f",
            "quantity": "temperature", "unit": "°F", "unit_from": "payload", "score": 0.95, "confidence": 0.96}],
        "omitted": 0,
        "withheld": [],
        "warnings": [{"term": "on", "column": 26, "warning": "`on` binds nothing that has been heard"}],
    });
    assert_eq!(rig.explain(query, |topic| topic != "safe/probe"), expected);
}

#[test]
fn it_gives_an_error_with_its_column() {
    let explanation = Rig::new("").explain("rain~ > 5 mm/h", |_| true);
    assert_eq!(explanation["column"], 13);
    assert!(explanation["error"].as_str().unwrap().contains("mm per h"));
}

#[test]
fn it_lists_200_bindings_and_counts_the_rest() {
    let mut rig = Rig::new("");
    (0..205).for_each(|number| drop(rig.publish(&format!("probe{number}"), br#"{"temp": 20}"#, &[])));
    let explanation = rig.explain("temperature~", |_| true);
    assert_eq!(
        (explanation["bindings"].as_array().unwrap().len(), &explanation["omitted"]),
        (200, &json!(5))
    );
}

#[test]
fn it_says_what_is_withheld_and_why() {
    let mut rig = Rig::new("");
    for topic in ["cellar/meter", "safe/meter"] {
        rig.publish(topic, br#"{"total_energy": 5210944}"#, &[]);
    }
    let explanation = rig.explain("energy~ > 5", |topic| topic != "safe/meter");
    let expected = json!([{
        "term": "energy", "source": "cellar/meter", "topic": "cellar/meter", "path": "total_energy", "confidence": 0.35,
        "why": "nothing states its unit, and its size does not settle it",
        "likely": [
            {"quantity": "energy", "unit": "Wh"},
            {"quantity": "energy", "unit": "kWh"},
            {"quantity": "energy", "unit": "kWh", "scale": 0.1},
        ],
    }]);
    assert_eq!((&explanation["withheld"], &explanation["bindings"]), (&expected, &json!([])));
}
