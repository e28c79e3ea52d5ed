use proptest::prelude::*;

use super::*;

fn linear(template: &str) -> Option<(String, f64, f64)> {
    match read(template)? {
        Extraction::Linear(Linear { path, scale, offset, .. }) => Some((path, scale, offset)),
        _ => None,
    }
}

#[test]
fn common_templates_give_a_path_and_a_scale() {
    for (template, path, scale, offset) in [
        ("{{ value }}", "", 1.0, 0.0),
        ("{{value_json.a.b}}", "a.b", 1.0, 0.0),
        ("{{ value_json['DS-1'][\"Temp\"] | float | round(1) }}", "DS-1.Temp", 1.0, 0.0),
        ("{{ value_json.list[0].t | is_defined }}", "list.0.t", 1.0, 0.0),
        ("{{ value_json.get('t', none) }}", "t", 1.0, 0.0),
        ("{{ value_json.get('a', {}).get('t') }}", "a.t", 1.0, 0.0),
        ("{{ (value_json.t | float(0) / 4) | round(2) }}", "t", 0.25, 0.0),
        ("{{ (float(value) - 4) * 0.5 + 1 }}", "", 0.5, -1.0),
        ("{{ float(value, default=0) * 5e-1 }}", "", 0.5, 0.0),
        ("{{ value | int / 2 ** 3 }}", "", 0.125, 0.0),
        ("{{ value | multiply(2) }}", "", 2.0, 0.0),
        ("{{ value | replace(',', '.') | float | abs }}", "", 1.0, 0.0),
        ("{{ [value_json.p / 2, 0] | max }}", "p", 0.5, 0.0),
        ("{{ value_json.t if value_json.t is defined else none }}", "t", 1.0, 0.0),
        ("{{ none if value_json.t == 'n/a' else value_json.t }}", "t", 1.0, 0.0),
        ("{{ value_json.t if -40 < value_json.t < 90 else this.state }}", "t", 1.0, 0.0),
        ("{% if value_json.t is defined %}{{- value_json.t -}}{% endif %}", "t", 1.0, 0.0),
        (
            "{% if 't' in value_json %}{{ value_json.t }}{% else %}{{ states('x.y') }}{% endif %}",
            "t",
            1.0,
            0.0,
        ),
        ("{# halves #}{% set a = value_json.a %}\n{% set t = a.t | int %} {{ t / 2 }}", "a.t", 0.5, 0.0),
    ] {
        assert_eq!(linear(template), Some((path.into(), scale, offset)), "{template}");
    }
}

#[test]
fn conditions_give_the_text_for_each_value() {
    for (template, expected) in [
        ("{{ 'ON' if value_json.a else 'OFF' }}", "false=OFF ON"),
        ("{{ 'ON' if not value_json.a else 'OFF' }}", "false=ON OFF"),
        ("{{ iif(value_json.a != 2, 'x', 'y') }}", "2=y x"),
        ("{{ (value_json.a == 'up') | lower }}", "up=true false"),
        ("{{ 'ON' if value_json.a is defined and value_json.a == 1 else 'OFF' }}", "true=ON OFF"),
        ("{% if value_json.a == 'p' %}ON{% elif value_json.a == 'q' %} OFF {% endif %}", "p=ON q=OFF "),
    ] {
        let Some(Extraction::Cases(cases)) = read(template) else { panic!("{template}") };
        let listed: String = cases.listed.iter().map(|(value, text)| format!("{value}={text} ")).collect();
        assert_eq!((cases.path.as_str(), listed + &cases.otherwise), ("a", expected.into()), "{template}");
    }
}

#[test]
fn other_work_on_one_field_is_opaque() {
    for template in [
        "{{ 1 / value }}",
        "{{ value / 0 }}",
        "{{ value | int % 256 }}",
        "{{ value | int(0, 16) }}",
        "{{ value | int(base=16) }}",
        "{{ value.split(',')[0] }}",
        "{{ value[2:] }}",
        "{{ value }}0",
        "{{ -(value | abs) }}",
        "{{ value | replace('ON', 'OFF') }}",
        "{{ value / 10 if value > 100 else value }}",
        "{{ 'ON' if value | int < 20 else 'OFF' }}",
        "{{ 'ON' if 'wet' in value else 'OFF' }}",
        "{{ {'low': 10, 'high': 90}[value] }}",
        "{% set t = value %}{% if t > 127 %}{% set t = t - 256 %}{% endif %}{{ t }}",
    ] {
        assert_eq!(read(template), Some(Extraction::Opaque(String::new())), "{template}");
    }
}

#[test]
fn any_other_template_teaches_nothing() {
    for template in [
        "{{ value_json.a + value_json.b }}",
        "{{ value_json.v if value_json.kind == 'wind' }}",
        "{% for x in value_json %}{{ x }}{% endfor %}",
        "value",
        "{{ (value }}",
        &format!("{{{{ {}value }}}}", "(".repeat(900)),
        &format!("{{{{ {}value }}}}", "-".repeat(900)),
    ] {
        assert_eq!(read(template), None, "{template}");
    }
}

const TOKENS: &str = "{{ }} {% %} {# #} if else elif endif set = == < not and or is in ( ) [ ] { } : , . | - * ** ' é 1 1e \
                      value value_json x get int max iif none defined";

proptest! {
    #![proptest_config(crate::testing::seeded(1024))]

    #[test]
    fn a_chain_of_arithmetic_gives_what_running_it_would(
        steps in prop::collection::vec((0..5, 1..50), 0..6),
        sent in -1e3..1e3f64,
    ) {
        let (mut text, mut result) = ("value | float".to_string(), sent);
        for (operator, number) in steps {
            let n = f64::from(number);
            (text, result) = match operator {
                0 => (format!("({text}) + {n}"), result + n),
                1 => (format!("{text} - {n}"), result - n),
                2 => (format!("{n} - ({text})"), n - result),
                3 => (format!("{n} * ({text})"), n * result),
                _ => (format!("float({text}, 0) / {n}"), result / n),
            };
        }
        let (_, scale, offset) = linear(&format!("{{{{ {text} }}}}")).unwrap();
        prop_assert!((sent * scale + offset - result).abs() <= 1e-6 * result.abs().max(1.0), "{}", text);
    }

    #[test]
    fn any_tokens_end_in_an_answer(
        tokens in prop::collection::vec(prop::sample::select(TOKENS.split(' ').collect::<Vec<_>>()), 0..16),
    ) {
        for template in [tokens.join(" "), format!("{{{{ value {} }}}}", tokens.join(" "))] {
            prop_assert!(linear(&template).is_none_or(|(_, scale, offset)| scale.is_normal() && offset.is_finite()));
        }
    }
}
