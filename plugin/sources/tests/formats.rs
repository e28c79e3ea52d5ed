//! One list of assets, as each program saves it.

use std::time::SystemTime;

use rust_xlsxwriter::{Format, Workbook};
use serde_json::{Value, json};
use tildemq_plugin::{Engine, Message, Settings, Site, Source, Table};
use tildemq_sources::{Files, parse};

const CLEAN: &str = "Device,Room,Floor\nTH-01,\"Büro, west\",2\nTH-02,Hall,2\n";

fn ask<'a>(sources: impl IntoIterator<Item = &'a Source>, query: &str, topic: &str) -> Option<Value> {
    let mut engine = Engine::new(&Settings::default(), Table::builtin()).unwrap();
    engine.set_site(Site::new(sources, &[]));
    let query = engine.subscribe(query).unwrap();
    let delivery = engine.publish(&Message::new(topic, b"1", SystemTime::UNIX_EPOCH)).render(query)?;
    Some(serde_json::from_slice(&delivery.payload).unwrap())
}

fn says_the_same(source: &Source, what: &str) {
    for (topic, room) in [("a/th-01", "Büro, west"), ("a/th-02", "Hall")] {
        let values = ask([source], "room, floor", topic).map(|mut delivery| delivery["values"].take());
        assert_eq!(values, Some(json!({"room": room, "floor": 2})), "{what}");
    }
}

#[test]
fn text_as_spreadsheets_save_it() {
    let tabs = "Device\tRoom\tFloor\r\nTH-01\tBüro, west\t2\r\nTH-02\tHall\t2\r\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let texts = [
        CLEAN,
        tabs,
        "\u{feff}sep=;\nDEVICE ; room;FLOOR\n th-01 ;Büro,\u{a0}west;2\nTH-02;Hall;2",
        "Assets;March 2026;\n;;\nDevice;Room;Floor\n;;\nTH-01;Büro, west;2\nDevice;Room;Floor\nTH-02;Hall;2\n;;\n",
        "# exported\r\rDevice|Room|Floor\rTH-01|Büro, west|2\rTH-02|Hall|2\r",
        ",No,Floor,Room,Device,,\n,1,2, \"Büro, west\",TH-01,,check\n,2,2,Hall,TH-02\n",
        "Device,Room,Floor,Note\nTH-01,\"Büro,\nwest\",2,\"a \"\"new\"\" one\"\nTH-02,Hall,2,5\" screen\n",
        r#"[{"device": "TH-01", "room": "Büro, west", "floor": 2}, {"device": "TH-02", "room": "Hall", "floor": "2"}]"#,
    ];
    let others = [utf16(tabs), utf16(&format!("\u{feff}{tabs}")), CLEAN.chars().map(|c| c as u8).collect()];
    for bytes in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(others) {
        says_the_same(&parse("assets.txt", &bytes).unwrap(), &String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_workbook_with_a_title_merged_cells_and_two_sheets() {
    let mut workbook = Workbook::new();
    let devices = workbook.add_worksheet();
    devices.merge_range(0, 0, 0, 1, "Assets", &Format::new()).unwrap();
    devices.write_row_matrix(2, 0, [["Device", "Room"], ["TH-01", "Büro, west"], ["TH-02", "Hall"]]).unwrap();
    devices.write(1_000_000, 16_000, "stray").unwrap();
    let rooms = workbook.add_worksheet().set_name("Rooms").unwrap();
    rooms.write_row_matrix(0, 0, [["Floor", "Name"], ["", "Büro, west"], ["", "Hall"]]).unwrap();
    rooms.merge_range(1, 0, 2, 0, "", &Format::new()).unwrap().write(1, 0, 2.0).unwrap();
    workbook.add_worksheet();
    says_the_same(&parse("assets.xlsx", &workbook.save_to_buffer().unwrap()).unwrap(), "xlsx");
}

#[test]
fn a_database_that_another_program_has_open() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("assets");
    let database = rusqlite::Connection::open(&path).unwrap();
    let tables = r#"PRAGMA journal_mode = WAL;
        CREATE TABLE rooms (id INTEGER PRIMARY KEY, name, floor REAL); INSERT INTO rooms VALUES (1, 'Büro, west', 2), (2, 'Hall', 2);
        CREATE TABLE "my ""devices""" (name, room_id, photo); INSERT INTO "my ""devices""" VALUES ('TH-01', 1, x'00');"#;
    database.execute_batch(tables).unwrap();
    let mut files = Files::open([path.clone()]);
    database.execute_batch(r#"INSERT INTO "my ""devices""" VALUES ('TH-02', 2, NULL)"#).unwrap();
    assert_eq!([files.refresh(), files.refresh(), files.refresh()], [vec![], vec![Ok(path)], vec![]]);
    says_the_same(files.sources().next().unwrap(), "SQLite");
}

#[test]
fn a_databases_search_and_spatial_indexes_are_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("assets");
    // This SQLite cannot make such indexes, so their entries in the schema are written directly.
    let tables = "CREATE TABLE rooms (id INTEGER PRIMARY KEY, name, floor); INSERT INTO rooms VALUES (1, 'Büro, west', 2), (2, 'Hall', 2);
        CREATE TABLE search_devices (name, room_id); INSERT INTO search_devices VALUES ('TH-01', 1), ('TH-02', 2);
        PRAGMA writable_schema = ON";
    let database = rusqlite::Connection::open(&path).unwrap();
    database.execute_batch(tables).unwrap();
    let describe = || Site::new(Files::open([path.clone()]).sources(), &[]).describe();
    let without_indexes = describe();
    for (name, module, suffix) in [
        ("search", "fts5(name)", "content"),
        ("old", "FTS4(name)", "segdir"),
        ("area", "rtree(id, x, y)", "node"),
    ] {
        let index = format!(
            "CREATE TABLE {name}_{suffix} (name); INSERT INTO {name}_{suffix} VALUES ('{name}');
            INSERT INTO sqlite_schema VALUES ('table', '{name}', '{name}', 0, 'CREATE VIRTUAL TABLE {name} USING {module}')"
        );
        database.execute_batch(&index).unwrap();
    }
    assert_eq!(describe(), without_indexes);
    says_the_same(Files::open([path.clone()]).sources().next().unwrap(), "SQLite");
}

#[test]
fn a_broken_file_names_its_line_and_cause() {
    for (name, bytes, cause) in [
        ("a.csv", &b"a,b\n\n1,2,3\n"[..], "line 3: it has 3 cells under 2 headings"),
        ("a.csv", b"a,b\n1,\"2\n3,\"4\"\n", "line 2: a quote is never closed"),
        ("a.csv", b"a,b\n\0\0\0x", "line 2: it is not text"),
        ("a.json", b"[{\"a\": 1},\n{\"a\" 2}]", "line 2: expected `:`"),
        ("a.json", b"[1]x", "line 1"),
        ("a.json", b"7", "no list or map of objects"),
        ("a.json", &[b'['; 100_000], "recursion limit"),
        ("a.jsonld", br#"{"@context": "https://example.com/context", "@id": "a"}"#, "not fetched"),
        ("a.ttl", b"<a> <b> <c> .\n<a> x:b <c> .", "line 2: "),
        ("a.xlsx", b"PK\x03\x04", "xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        ("a.rdf", b"<?xml version='1.0'?>", "Turtle"),
    ] {
        let error = format!("{:#}", parse(name, bytes).err().unwrap_or_else(|| panic!("{cause}")));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn fusing_all_delivers_the_whole_context_with_its_paths() {
    let sources = [("devices.csv", "device,room\nx1,Lab"), ("rooms.csv", "room,floor\nLab,2")];
    let sources = sources.map(|(name, text)| parse(name, text.as_bytes()).unwrap());
    assert_eq!(ask(&sources, "room", "x1").unwrap()["context"], Value::Null);
    let context = ask(&sources, "room; fuse=all", "x1").unwrap()["context"].take();
    let floor =
        json!({"path": "room.floor", "file": "rooms.csv", "via": ["x1", "Lab"], "value": 2, "score": 1});
    assert_eq!((context.as_array().unwrap().len(), &context[2]), (3, &floor));
}

#[test]
fn no_mangled_file_causes_a_panic() {
    let samples = [
        CLEAN,
        r#"{"rooms": [{"name": "é", "devices": ["th-01", {"id": 1, "a": {"b": [1]}}]}]}"#,
        "@prefix : <urn:a#> . :th-01 :isPartOf [ a :Room ; :value 1 ; :feeds :th-01, (1 :é) ] .",
        r#"{"@context": {"@vocab": "urn:a#"}, "@graph": [{"@id": "th-01", "isPartOf": {"@type": "Room"}}]}"#,
    ];
    let (mut random, mut engine) =
        (fastrand::Rng::with_seed(1), Engine::new(&Settings::default(), Table::builtin()).unwrap());
    let (query, mut read) = (engine.subscribe("room~ or floor; fuse=all").unwrap(), 0);
    for round in 0..2_000 {
        let mut bytes = samples[round % samples.len()].as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, from) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
            match random.u8(..3) {
                0 => drop(bytes.remove(at)),
                1 => bytes.insert(at, bytes[from]),
                _ => bytes[at] = *random.choice(b"\",;\n []{}\xc3").unwrap(),
            }
        }
        let Ok(source) = parse("a", &bytes) else { continue };
        engine.set_site(Site::new([&source], &[]));
        engine.publish(&Message::new("th-01", b"1", SystemTime::UNIX_EPOCH)).render(query);
        read += 1;
    }
    assert!((200..1_900).contains(&read), "{read}");
}
