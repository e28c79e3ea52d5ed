//! How queries and filters are read, and what their errors say.

use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::lexicon::Lexicon;

static LEXICON: LazyLock<Lexicon> = LazyLock::new(Lexicon::default);

fn read(query: &str) -> Result<String, QueryError> {
    parse(query, &LEXICON.units, Purpose::Standing).map(|query| query.spelt_out())
}

#[test]
fn queries_are_read_as_the_grammar_says() {
    for (query, expected) in [
        ("*", "*"),
        ("air temperature~>26°C", r#""air temperature"~ > 26 °C"#),
        ("t <= -1.5e2 degF", r#""t" <= -150 °F"#),
        ("power~ AS kilowatts", r#""power"~ as kW"#),
        ("rain > 5 mm per h, wind > 1 m%2Fs", r#""rain" > 5 mm/h and "wind" > 1 m/s"#),
        ("rh > 70%", r#""rh" > 70 %"#),
        ("a = c%2B%2B %23 100%25 %20", r#""a" = "c++ # 100% %2520""#),
        ("a, b or c and not d", r#""a" and ("b" or ("c" and not "d"))"#),
        ("not (a or b)", r#"not ("a" or "b")"#),
        (r#""rock and roll" = 'a, b'~"#, r#""rock and roll" = "a, b"~"#),
        ("a = “b \\” c”", r#""a" = "b ” c""#),
        ("a = 5 apples", r#""a" = "5 apples""#),
        ("a = 007", r#""a" = "007""#),
        ("a > third", r#""a" > 3"#),
        ("a = 18446744073709551615", r#""a" = 18446744073709551615"#),
        ("a > 1 FOR 90 min", r#""a" > 1 by source for 1h 30m"#),
        ("Offline(*) for 5 min by room", r#"offline(*) by "room" for 5m"#),
        ("silent(a) for 2 days", r#"silent("a") for 48h by source"#),
        ("sum(p~) by floor > 8 kW", r#"sum("p"~ as kW) > 8 by "floor""#),
        ("max(p > 5 W) > 2 kW over 1 h", r#"max("p" > 5 W) over 1h > 2000 by *"#),
        ("a then not b within 5 s by c, d~", r#"("a") then not ("b") within 5s by "c", "d"~"#),
        ("(a) met-by (b)", r#"("a") met by ("b") by source"#),
        ("a = 1, b = 2;", r#""a" = 1 and "b" = 2"#),
        ("a~ -b~ PLUS 2*c~ < 3 K", r#""a"~ - "b"~ plus (2 * "c"~) < 3 K"#),
        ("abs((a~ − 'b') × 2) > c~ divided by 2", r#"abs(("a"~ - "b") * 2) > "c"~ divided by 2"#),
        ("not a~ - b~ < 1", r#""a"~ - "b"~ >= 1"#),
        ("a - b < 3", r#""a - b" < 3"#),
        ("Change(a) over 1 h > 3", r#"change("a") over 1h > 3 by source"#),
        ("increase(a) by b; every=1 d", r#"increase("a") by "b""#),
        ("unchanged(a) for 6 h", r#"unchanged("a") for 6h by source"#),
    ] {
        assert_eq!(read(query).as_deref(), Ok(expected), "{query}");
    }
}

#[test]
fn tags_and_options_follow_the_predicates() {
    let query = parse(
        r#"a @Power @"office equipment"; MIN=0.7; top = 3; format=Raw"#,
        &LEXICON.units,
        Purpose::Standing,
    )
    .unwrap();
    assert_eq!(query.tags, ["office equipment", "power"]);
    assert_eq!((query.options.min, query.options.top, query.options.format), (0.7, Some(3), Format::Raw));
}

#[test]
fn an_error_has_its_column_and_a_suggestion() {
    for (query, column, suggestion) in [
        ("", 1, "expected a term"),
        ("temp >", 7, "expected a value after `>`"),
        ("temp > 26,5", 10, "write `26.5`"),
        ("co2 > 1,000", 8, "`1000` or `1.000`"),
        ("température > 26 °X", 18, "not a known unit"),
        ("power > 5 kWhh", 11, "did you mean `kWh`"),
        ("temp > 26 °C floor", 11, "put `,` before it"),
        ("temp > warm", 8, "needs a number"),
        ("temp == 26", 6, "write `=`"),
        ("a && b", 3, "write `and`"),
        ("~temp", 1, "goes after"),
        ("a, (b or c", 4, "add `)`"),
        ("a)", 2, "closes no bracket"),
        ("a = \"b", 5, "never closed"),
        ("20 < temp", 1, "starts with a field's name"),
        ("a > 1 < 5", 7, "a predicate of its own"),
        ("a%2Fb = or", 9, "in quotes"),
        ("a = made by b", 10, "in quotes"),
        ("a for 10", 7, "a unit of time"),
        ("a for 400 d", 7, "366 days"),
        ("a for 1 s for 2 s", 11, "said twice"),
        ("a over 1 s", 3, "after an aggregate"),
        ("silent(a)", 10, "add `for 5 min`"),
        ("(a) then (b)", 13, "add `within 5 min`"),
        ("(a) then not (b)", 17, "add `within 5 min`"),
        ("(a) before (b)", 15, "add `within 5 min`"),
        ("(a) after (b)", 14, "add `within 5 min`"),
        ("(a) during (b) within 1 s", 16, "no meaning here"),
        ("median(a) > 1", 7, "no function `median`"),
        ("sum(a)", 7, "needs a comparison"),
        ("sum(*) > 1", 5, "name a term"),
        ("count(a) > 1 kW", 14, "no unit"),
        ("sum(a > 1 W) > 1 °C", 18, "does not fit"),
        ("sum(a > 1) > 1 W", 16, "a unit too"),
        ("a for 1 s; format=senml", 12, "SenML"),
        ("a for 1 s; top=2", 12, "one message"),
        ("a for 1 s; since=1 h", 12, "`tildemq history`"),
        ("a; on=edge", 7, "`change`"),
        ("a; recent=soon", 11, "a unit of time"),
        ("a; trust=any", 4, "this is none"),
        ("a; recent=1 s; consume=oldest", 16, "this is none"),
        ("a; consume=all", 12, "`oldest`"),
        ("a~ - > 3", 6, "a term or a number"),
        ("abs(a~ - b~ > 3", 13, "expected `)`"),
        ("a~ * 2 furlongs per h > 3", 8, "unit"),
        ("increase(a) > 1", 16, "add `over 1 h`"),
        ("change(a) > 1", 14, "over"),
        ("unchanged(a)", 13, "add `for"),
        ("(a) then (b) within 1 s; every=1 h", 26, "these are events"),
        ("a; every=1 h; format=raw", 15, "`json` or `cbor`"),
        ("a @b, c", 5, "tags come after"),
        ("a; mim=1", 4, "write `min`"),
        ("a; min=2", 8, "from 0 to 1"),
        ("a; top=0", 8, "from 1 to 16"),
        ("a; format=xml", 11, "`senml`"),
        ("a; min=1; min=1", 11, "given twice"),
        ("a\u{7}", 2, "control character"),
        (&"a".repeat(MAX_QUERY_BYTES + 1), 1025, "limit of 1024 bytes"),
        (&"(".repeat(1000), 18, "limit of 16"),
        (&"not ".repeat(200), 69, "limit of 16"),
        (&"a,".repeat(100), 65, "limit of 32"),
    ] {
        let error = read(query).expect_err(query).to_string();
        assert!(
            error.starts_with(&format!("column {column}: ")) && error.contains(suggestion),
            "{query}: {error}"
        );
    }
}

#[test]
fn a_filter_is_split_at_the_first_slash_after_the_query() {
    for (filter, expected) in [
        ("a/#", Ok(Filter::Plain)),
        ("$matches/a", Ok(Filter::Plain)),
        ("$match/a", Ok(Filter::Match { query: "a", topics: None })),
        ("$match/a > 5 mm/+/b", Ok(Filter::Match { query: "a > 5 mm", topics: Some("+/b") })),
        ("$explain/a/#", Ok(Filter::Explain { query: "a", topic: "$explain/a" })),
        ("$match/#", Err(1)),
        ("$match/+/a", Err(1)),
        ("$match/a = c++/#", Err(6)),
        ("$match/rain > 5 mm/h", Err(12)),
        ("$match/wind as km/h/#", Err(11)),
    ] {
        assert_eq!(
            split_filter(filter, &LEXICON.units).map_err(|error| error.column()),
            expected,
            "{filter}"
        );
    }
}

const PIECES: [&str; 37] = [
    "a~",
    " - ",
    "+",
    " divided by ",
    "abs(",
    " K",
    " per ",
    "a",
    "b c",
    " ",
    " ",
    "~",
    "=",
    "!=",
    ">",
    "<=",
    "1",
    "-2.5",
    "1e3",
    "°C",
    "%",
    "%2F",
    "%2",
    "(",
    ")",
    ",",
    " and ",
    " or ",
    "not ",
    " as ",
    "\"",
    "\\",
    "'",
    "@",
    ";",
    "min=0",
    "*",
];

/// Mostly well-formed, unlike what the pieces make.
fn situations() -> impl Strategy<Value = String> {
    let one = |all: &'static [&'static str]| prop::sample::select(all);
    let condition = || {
        one(&[
            "(a)",
            "(a~ > 1 kW)",
            "(not a or b = c)",
            "(a, b as °C)",
            "(*)",
            "a = b",
            "(a~ - b~ < 3 K)",
            "(not abs(a~) * 2 > (b~ plus 1) divided by c~)",
        ])
    };
    let joints =
        situation::RELATIONS.iter().flat_map(|(_, names)| *names).chain(["then", "then not", "while"]);
    let pair = (condition(), prop::sample::select(joints.collect::<Vec<_>>()), condition());
    let head = prop_oneof![
        (
            one(&[
                "",
                "silent",
                "offline",
                "sum",
                "avg",
                "min",
                "max",
                "count",
                "change",
                "increase",
                "unchanged"
            ]),
            condition()
        )
            .prop_map(|(f, a)| format!("{f}{a}")),
        pair.prop_map(|(a, joint, b)| format!("{a} {joint} {b}")),
    ];
    let clause = one(&[
        " for 90 s",
        " for 2 d",
        " over 1.5 h",
        " within 5 min",
        " within 1 ms",
        " by *",
        " by source",
        " by 'source'",
        " by b c~, d",
        " > 8",
        " <= -2.5 W",
        " != 1e3",
        " for",
        " by",
    ]);
    (head, vec(clause, 0..3)).prop_map(|(head, clauses)| head + &clauses.concat())
}

proptest! {
    #![proptest_config(crate::testing::seeded(4096))]

    #[test]
    fn any_text_is_refused_at_a_column_or_read_back_the_same(
        query in prop_oneof![vec(prop::sample::select(&PIECES[..]), 0..8).prop_map(|pieces| pieces.concat()), ".{0,12}", situations()],
    ) {
        match read(&query) {
            Ok(spelt) => prop_assert_eq!(read(&spelt), Ok(spelt.clone())),
            Err(error) => prop_assert!((1..=query.chars().count() + 1).contains(&error.column())),
        }
    }
}
