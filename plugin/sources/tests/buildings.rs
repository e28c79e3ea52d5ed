//! The formats of building systems, each as its programs write it and as a spreadsheet or an editor saves it.

use std::time::SystemTime;

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};
use serde_json::{Value, json};
use tildemq_plugin::{Engine, Message, Settings, Site, Source, Table};
use tildemq_sources::parse;

const EDE: &str = "#Engineering-Data-Exchange;;;;;;;;
PROJECT_NAME;Depot;;;;;;;
VERSION_OF_LAYOUT;2.3;;;;;;;
#mandatory;mandatory;mandatory;mandatory;mandatory;optional;optional;optional;optional
# keyname;device obj.-instance;object-name;object-type;object-instance;description;settable;unit-code;Room
DEV40;40;Panel 40;8;40;;;;Riser
K1;40;U1;0;1;Außentemperatur;N;64;
K2;40;ZN-SP;2;2;Office temperature;Y;62;Büro
K3;40;U3;0;3;;N;54;
K4;40;U4;1;4;;Y;62;
";
const ETS: &str = r#""Group name";"Address";"Central";"Unfiltered";"Description";"DatapointType";"Security"
"Heizung";"2/-/-";"";"";"";"";"Auto"
"Istwerte";"2/4/-";"";"";"";"";"Auto"
"Küche";"2/4/7";"";"";"";"DPST-9-1";"Auto"
"Küche Luft";"2/4/8";"";"";"";"DPST-9-7";"Auto"
"Sollwerte";"2/5/-";"";"";"";"";"Auto"
"Küche";"2/5/7";"";"";"";"DPST-9-1";"Auto"
"#;
const ZINC: &str = r#"ver:"3.0"
id,dis,site,floor,equip,ahu,vav,point,sensor,sp,discharge,zone,air,temp,unit,siteRef,spaceRef,equipRef,airRef,area
@p:d:r:1,"Dépôt",M,,,,,,,,,,,,,,,,,100m²
@p:d:r:2,"Dépôt Floor 3",,M,,,,,,,,,,,,@p:d:r:1,,,,
@ahu1,"AHU 1",,,M,M,,,,,,,,,,@p:d:r:1,,,,
@vav1,"VAV 1",,,M,,M,,,,,,,,,@p:d:r:1,@p:d:r:2,,@ahu1,
@k1,"VAV 1 ZNT",,,,,,M,M,,,M,M,M,"°F",@p:d:r:1,,@vav1,,
@k2,"VAV 1 ZNT SP",,,,,,M,,M,,M,M,M,"fahrenheit",@p:d:r:1,,@vav1,,
"#;
const TRIO: &str = "// An export
id:@p:d:r:1\ndis:Dépôt\nsite\narea:100m²\n---
id:@p:d:r:2\ndis:Dépôt Floor 3\nfloor\nsiteRef:@p:d:r:1\n---
id:@ahu1\ndis:AHU 1\nequip\nahu\nsiteRef:@p:d:r:1\n---
id:@vav1\nnavName:VAV 1\nequip\nvav\nspaceRef:@p:d:r:2\nairRef:@ahu1\nsiteRef:@p:d:r:1\n---
id:@k1\ndisMacro:$equipRef $navName\nnavName:ZNT\npoint\nsensor\nzone\nair\ntemp\nunit:\"°F\"\nequipRef:@vav1\n---
id:@k2\npoint\nsp\nzone\nair\ntemp\nunit:°F\nequipRef:@vav1
";
const S223: &str = r#"@prefix s: <http://data.ashrae.org/standard223#> . @prefix : <urn:b#> . @prefix q: <http://qudt.org/schema/qudt/> .
@prefix k: <http://qudt.org/vocab/quantitykind/> . @prefix u: <http://qudt.org/vocab/unit/> . @prefix bac: <http://data.ashrae.org/bacnet/2020#> .
:main a s:PhysicalSpace ; s:contains :Floor_2 . :Floor_2 a s:PhysicalSpace ; s:contains :r201, :plant .
:r201 a s:PhysicalSpace ; s:encloses :air201 . :plant a s:PhysicalSpace .
:air201 a s:DomainSpace ; s:hasProperty :t1, :set1 ; s:cnx :in201, :out201 . :in201 a s:InletConnectionPoint . :out201 a s:OutletConnectionPoint .
:box a s:SingleDuctTerminal ; s:cnx :boxOut . :boxOut a s:OutletConnectionPoint ; s:hasProperty :f1 . :duct a s:Duct ; s:cnx :boxOut, :in201 .
:fan a s:Fan ; s:hasPhysicalLocation :plant ; s:cnx :fanIn ; s:hasProperty :w1 . :fanIn a s:InletConnectionPoint . :back a s:Duct ; s:cnx :out201, :fanIn .
:t1 a s:QuantifiableObservableProperty ; q:hasQuantityKind k:Temperature ; q:hasUnit u:DEG_F ; s:hasExternalReference :ref .
:ref a s:BACnetExternalReference ; bac:device-identifier "device,9" ; bac:object-identifier "analog-input,2" .
:probe1 a s:TemperatureSensor ; s:observes :t1 ; s:hasObservationLocation :air201 .
:set1 a s:QuantifiableActuatableProperty ; q:hasQuantityKind k:Temperature ; q:hasUnit u:DEG_F .
:f1 a s:QuantifiableObservableProperty ; q:hasQuantityKind k:VolumeFlowRate ; q:hasUnit u:L-PER-SEC .
:w1 a s:QuantifiableObservableProperty ; q:hasQuantityKind k:ElectricPower ; q:hasUnit u:KiloW .
"#;

/// A query, a topic, a payload, and the values that are delivered.
type Case<'a> = (&'a str, &'a str, &'a str, Value);

fn holds(source: &Source, cases: &[Case<'_>], what: &str) {
    let (mut engine, site) =
        (Engine::new(&Settings::default(), Table::builtin()).unwrap(), Site::new([source], &[]));
    assert_eq!(site.warnings(), [""; 0], "{what}");
    engine.set_site(site);
    for (text, topic, payload, expected) in cases {
        let query = engine.subscribe(text).unwrap();
        let delivery =
            engine.publish(&Message::new(topic, payload.as_bytes(), SystemTime::UNIX_EPOCH)).render(query);
        let values = delivery
            .map(|delivery| serde_json::from_slice::<Value>(&delivery.payload).unwrap()["values"].take());
        assert_eq!(values.unwrap_or_default(), *expected, "{text} on {topic}, in\n{what}");
    }
}

fn as_editors_save_it(text: &str) -> Vec<Vec<u8>> {
    let windows = text.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [text.into(), format!("\u{feff}{windows}"), text.trim_end().into(), format!("\n{text}\n\n")];
    texts
        .map(String::into_bytes)
        .into_iter()
        .chain([utf16, text.chars().map(|c| c as u8).collect()])
        .collect()
}

fn as_spreadsheets_save_it(text: &str) -> Vec<Vec<u8>> {
    let bare = text.replace('"', "");
    let each_line = |change: &dyn Fn(&str) -> String| bare.lines().map(change).collect::<Vec<_>>().join("\n");
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    for (row, line) in (0..).zip(bare.lines()) {
        for (column, cell) in (0..).zip(line.split(';')) {
            match cell.parse::<f64>() {
                Ok(number) => sheet.write(row, column, number).unwrap(),
                Err(_) => sheet.write(row, column, cell).unwrap(),
            };
        }
    }
    let texts = [
        bare.replace(';', ","),
        bare.replace(';', "\t"),
        format!("Points, March\n\n{bare}"),
        format!("sep=;\n{text}"),
        each_line(&|line| line.trim_end_matches(';').into()),
        each_line(&|line| format!(";{line};;\n;;;")),
        each_line(&|line| line.replace(';', " ; ")),
    ];
    texts
        .map(String::into_bytes)
        .into_iter()
        .chain(as_editors_save_it(text))
        .chain([workbook.save_to_buffer().unwrap()])
        .collect()
}

fn all_hold(name: &str, files: Vec<Vec<u8>>, cases: &[Case<'_>]) {
    for bytes in files {
        let what = String::from_utf8_lossy(&bytes);
        holds(&parse(name, &bytes).unwrap_or_else(|error| panic!("{error:#}\n{what}")), cases, &what);
    }
}

#[test]
fn a_bacnet_list_gives_units_meanings_and_addresses() {
    let cases = [
        ("outdoor temperature~", "bms/K1", "50", json!({"outdoor temperature": 10})),
        ("outdoor temperature~", "gw/40/analog-input/1", "50", json!({"outdoor temperature": 10})),
        ("outdoor temperature~", "gw/40/0_1", r#"{"value": 50}"#, json!({"outdoor temperature": 10})),
        ("outdoor temperature~", "gw/41/AI1", "50", Value::Null),
        ("room", "bms/K1", "50", Value::Null),
        ("temperature~", "bms/K2", "21", Value::Null),
        ("setpoint~, room", "bms/K2", "21", json!({"setpoint": 21, "room": "Büro"})),
        ("pressure~ as Pa", "bms/K3", "2", json!({"pressure": 2000})),
        ("temperature~", "bms/K4", "21", Value::Null),
    ];
    let mut files = as_spreadsheets_save_it(EDE);
    files.push(
        EDE.replace("object-", "Object ").replace(";64;", ";°F;").replace("U1;0;", "U1;analog-input;").into(),
    );
    all_hold("points.csv", files, &cases);
}

#[test]
fn knx_group_addresses_are_read_in_each_of_ets_s_layouts() {
    let cases = [
        ("temperature~", "knx/2/4/7", "21.5", json!({"temperature": 21.5})),
        ("temperature~", "knx-ultimate/gw/2_4_7/state", "21.5", json!({"temperature": 21.5})),
        ("temperature~", "knx/2/4/7/write", "21.5", Value::Null),
        (
            "humidity~, main group = Heizung",
            "knx/2/4/8",
            "45",
            json!({"humidity": 45, "main group": "Heizung"}),
        ),
        ("temperature~", "knx/2/5/7", "21", Value::Null),
        ("setpoint~", "knx/2/5/7", "21", json!({"setpoint": 21})),
    ];
    let headless = ETS.split_once('\n').unwrap().1;
    let split = headless.replace("/-", "\";\"").replace('/', "\";\"");
    let indented = |text: &str| {
        let indent = |(line, depth): (&str, usize)| {
            let (name, rest) = line.split_once(';').unwrap();
            format!("{}{name};{}{rest}\n", " ;".repeat(depth), " ;".repeat(2 - depth))
        };
        text.lines().zip([0, 1, 2, 2, 1, 2]).map(indent).collect::<String>()
    };
    let dated = ETS.replace("2/4/7", "02.04.2007").replace("2/4/8", "4/2/08").replace("2/5/7", "2007-02-05");
    let reversed: String =
        ETS.lines().map(|line| line.rsplit(';').collect::<Vec<_>>().join(";") + "\n").collect();
    for layout in [ETS, &reversed, headless, &split, &indented(headless), &indented(&split), &dated] {
        all_hold("ga.csv", as_spreadsheets_save_it(layout), &cases);
    }
    let xml = r#"<?xml version="1.0" encoding="utf-8"?>
<GroupAddress-Export xmlns="http://knx.org/xml/ga-export/01"><GroupRange Name="Heizung"><GroupRange Name="Leer" />
<GroupRange Name="Istwerte"><GroupAddress Name="Küche &amp; Bad" Address="2/4/7" DPTs="DPT-9, DPST-9-1" />
<GroupAddress Name="Luft" Address="2/1032" DPTs="DPST-9-7" /></GroupRange>
<GroupRange Name="Sollwerte"><GroupAddress Name="Küche" Address="5383" DPTs="DPST-9-1" /></GroupRange></GroupRange></GroupAddress-Export>
"#;
    all_hold("ga.xml", as_editors_save_it(xml), &cases);
}

#[test]
fn haystack_reads_the_same_in_each_encoding() {
    let place = json!({"room temperature": 25, "floor": "Dépôt Floor 3", "site": "Dépôt", "equipment": "VAV 1", "ahu": "AHU 1"});
    let cases = [
        ("room temperature~, floor = 3, site, equipment, ahu", "bms/k1", "77", place),
        ("area > 1000 ft²", "bms/VAV 1 ZNT", "77", json!({"area": 1076.391041671})),
        ("temperature~", "bms/k2", "68", Value::Null),
        ("setpoint~", "bms/k2", "68", json!({"setpoint": 20})),
    ];
    let table: Vec<Vec<_>> = ZINC.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let as_json = |scalar: fn(&str) -> Value| {
        let row = |cells: &Vec<&str>| -> Value {
            table[0]
                .iter()
                .zip(cells)
                .filter(|(_, cell)| !cell.is_empty())
                .map(|(tag, cell)| (*tag, scalar(cell)))
                .collect()
        };
        json!({"meta": {"ver": "3.0"}, "cols": [{"name": "id"}], "rows": table[1..].iter().map(row).collect::<Value>()}).to_string()
    };
    let hayson = as_json(|cell| match cell.split_at(1) {
        ("M", _) => json!({"_kind": "marker"}),
        ("@", id) => json!({"_kind": "ref", "val": id}),
        ("1", _) => json!({"_kind": "Number", "val": 100, "unit": "square_meter"}),
        _ => cell.trim_matches('"').into(),
    });
    let version_3 = as_json(|cell| match cell.split_at(1) {
        ("M", _) => "m:".into(),
        ("@", id) => format!("r:{id}").into(),
        ("1", _) => "n:100 m²".into(),
        _ => format!("s:{}", cell.trim_matches('"')).into(),
    });
    for text in [ZINC, TRIO, &hayson, &version_3] {
        all_hold("export.txt", as_editors_save_it(text), &cases);
    }
    all_hold("export.csv", vec![ZINC.split_once('\n').unwrap().1.replace(",M", ",✓").into()], &cases);
}

#[test]
fn a_223p_property_is_a_point_of_the_room_or_equipment_that_has_it() {
    let room = json!({"room temperature": 25, "room": "r201", "floor": "Floor_2", "building": "main"});
    let everything = "room temperature~, room, floor = 2, building";
    let cases = [
        (everything, "bms/t1", "77", room.clone()),
        (everything, "bms/probe1", "77", room.clone()),
        (everything, "bacnet/9/AI2", "77", room),
        ("temperature~", "bms/set1", "68", Value::Null),
        (
            "flow~ as m³%2Fh, room, equipment",
            "bms/f1",
            "10",
            json!({"flow": 36, "room": "r201", "equipment": "box"}),
        ),
        ("power~, room", "bms/w1", "2", json!({"power": 2000, "room": "plant"})),
    ];
    all_hold("model.ttl", as_editors_save_it(S223), &cases);
}

#[test]
fn a_workbook_s_times_are_times() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    sheet
        .write_row_matrix(0, 0, [["Device", "Opens", "Fitted", "Checked", "Runs"], ["d1", "", "", "", ""]])
        .unwrap();
    for (column, (time, format)) in (1..).zip([
        ("08:30", "hh:mm"),
        ("2026-03-02", "yyyy-mm-dd"),
        ("2026-03-02 14:05", "yyyy-mm-dd hh:mm"),
        ("36:00", "[h]:mm"),
    ]) {
        sheet
            .write_with_format(
                1,
                column,
                ExcelDateTime::parse_from_str(time).unwrap(),
                &Format::new().set_num_format(format),
            )
            .unwrap();
    }
    let expected =
        json!({"opens": "08:30", "fitted": "2026-03-02", "checked": "2026-03-02 14:05", "runs": "36:00"});
    holds(
        &parse("a.xlsx", &workbook.save_to_buffer().unwrap()).unwrap(),
        &[("opens, fitted, checked, runs", "d1", "1", expected)],
        "xlsx",
    );
}

#[test]
fn what_is_not_understood_is_said() {
    for (name, text, expected) in [
        ("a.csv", "Alpha,Beta\nx,y", r#"none of the headings "Alpha", "Beta" is known"#),
        ("a.csv", "Device,Room", "there are no rows"),
        (
            "a.csv",
            "Point,Class,Unit\np1,Flow,furlongs",
            r#"these units are not known, so their points answer no `~` term: "furlongs" (1)"#,
        ),
        ("a.csv", "#State Text Reference\n1,Off,On", "name the list itself"),
        (
            "a.csv",
            &format!("{EDE}K5;40;U5;;;;;;"),
            r#"1 rows have no object type or instance, and are left out; the first is "K5""#,
        ),
        ("a.csv", &ETS.replace("DPST-9-1", ""), "2 of its 3 group addresses have no datapoint type"),
        ("a.trio", "id:@a\npoint\nequipRef:@b\n---\npoint", "1 of its 2 records have no `id`"),
        ("a.trio", "id:@a\npoint\nequipRef:@b", "that it does not hold, such as @b"),
        (
            "a.ttl",
            "<a> a <Widget> . <b> a <Widget> ; <near> <a> .",
            r#"2 of its 2 entities are no point, equipment or place"#,
        ),
    ] {
        let warnings = Site::new([&parse(name, text.as_bytes()).unwrap()], &[]).warnings();
        assert!(
            warnings.iter().any(|one| one.starts_with(name) && one.contains(expected)),
            "{expected}: {warnings:?}"
        );
    }
}

#[test]
fn a_broken_file_is_refused_with_its_cause() {
    for (name, text, cause) in [
        ("a.csv", &*ETS.replace("2/4/7", "39174"), "export it from ETS again"),
        ("a.csv", &ETS.replace("2/4/7", "39174,5"), "export it from ETS again"),
        ("a.csv", EDE.split("DEV40").next().unwrap(), "no row has an object type"),
        (
            "a.xml",
            "<GroupAddress-Export>\n<GroupAddress Address='40/1/1'/>",
            r#"line 2: "40/1/1" is no group address"#,
        ),
        ("a.xml", "<GroupAddress-Export><GroupAddress Address='4/1/1'/>", "ends before its last tag"),
        ("a.zinc", "ver:\"3.0\"\nid,dis\n@a,\"x\"\n\n@b,\"open\n@c,", "line 5: "),
        ("a.zinc", &format!("ver:\"3.0\"\nid\n{}", "[".repeat(100_000)), "depth"),
        ("a.zinc", &format!("ver:\"3.0\"\nid\n{}", "<<ver:\"3.0\"\nid\n".repeat(20_000)), ""),
        ("a.json", r#"{"meta": {"ver": "3.0"}, "cols": [], "rows": [{"dis": "x"}]}"#, "has an `id`"),
        ("a.knxproj", "PK\x03\x04", "export its group addresses"),
    ] {
        let error = format!("{:#}", parse(name, text.as_bytes()).err().unwrap_or_else(|| panic!("{cause}")));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn no_mangled_file_causes_a_panic() {
    let (samples, mut random, mut read) = ([EDE, ETS, ZINC, TRIO, S223], fastrand::Rng::with_seed(1), 0);
    for round in 0..1_000 {
        let mut bytes = samples[round % samples.len()].as_bytes().to_vec();
        for _ in 0..random.usize(1..6) {
            let (at, from) = (random.usize(..bytes.len()), random.usize(..bytes.len()));
            match random.u8(..3) {
                0 => drop(bytes.remove(at)),
                1 => bytes.insert(at, bytes[from]),
                _ => bytes[at] = *random.choice(b"\",;\n /-$@9\xc3").unwrap(),
            }
        }
        let Ok(source) = parse("a", &bytes) else { continue };
        let site = Site::new([&source], &[]);
        site.statements(None, &mut drop);
        site.brick_model(&mut drop);
        read += 1;
    }
    assert!((200..990).contains(&read), "{read}");
}
