//! What a profile says of one field, in a line such as `temperature °C *0.1 outdoor errors=-1280`.

use crate::lexicon::{FieldRule, Lexicon, NO_QUANTITY, Range};

pub fn read(text: &str, lexicon: &Lexicon) -> Result<FieldRule, String> {
    let mut tokens = text.split_whitespace().peekable();
    let name = tokens.next().ok_or("name a quantity, or `none`")?;
    let mut rule = FieldRule { quantity: Some(name.into()), ..FieldRule::default() };
    let is_flag = lexicon.quantity(name).is_some_and(|quantity| quantity.is_flag);
    // `in`, `min` and `day` are words as often as units.
    let is_unit = |token: &&str| match (lexicon.units.parse(token), lexicon.quantity(name)) {
        (Some(unit), Some(quantity)) if quantity.fits(unit) => true,
        (Some(_), _) => !is_flag && !token.bytes().all(|byte| byte.is_ascii_lowercase()),
        (None, _) => false,
    };
    rule.unit = tokens.next_if(is_unit).map(String::from);
    let mut role = Vec::new();
    for token in tokens {
        let list = |values: &str| values.split('|').map(String::from).collect();
        match token.split_once('=') {
            Some(("true", values)) => rule.r#true = list(values),
            Some(("false", values)) => rule.r#false = list(values),
            Some(("errors", values)) => {
                rule.errors = values.split('|').map(number).collect::<Result<_, _>>()?
            }
            Some(("range", range)) => {
                let (low, high) = range.split_once("..").ok_or("a range is written `range=0..100`")?;
                rule.range = Some(Range(number(low)?, number(high)?));
            }
            Some((key, _)) => {
                return Err(format!("`{key}=` is not `true=`, `false=`, `errors=` or `range=`"));
            }
            None if token == "inverted" => rule.invert = Some(true),
            None if token.starts_with('*') => rule.scale = Some(number(&token[1..])?),
            None if token.starts_with(['+', '-']) => rule.offset = Some(number(token)?),
            None if token.chars().all(|c| c.is_lowercase() || c.is_ascii_digit()) => role.push(token),
            None => {
                return Err(format!("`{token}` is no unit after the quantity, and no word in lower case"));
            }
        }
    }
    if name != NO_QUANTITY {
        rule.role = Some(role.join(" "));
    }
    rule.check_effect(lexicon).map(|()| rule)
}

fn number(text: &str) -> Result<f64, String> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or(format!("`{text}` is no number"))
}

/// The line that [`read`] reads back as this rule.
pub fn write(rule: &FieldRule) -> String {
    let list = |key: &str, values: Vec<String>| {
        (!values.is_empty()).then(|| format!("{key}={}", values.join("|").replace(' ', "_")))
    };
    let tokens = [
        rule.quantity.clone(),
        rule.unit.clone(),
        rule.scale.map(|scale| format!("*{scale}")),
        rule.offset.map(|offset| format!("{offset:+}")),
        rule.role.clone().filter(|role| !role.is_empty()),
        rule.invert.filter(|inverts| *inverts).map(|_| "inverted".into()),
        list("true", rule.r#true.clone()),
        list("false", rule.r#false.clone()),
        list("errors", rule.errors.iter().map(f64::to_string).collect()),
    ];
    tokens.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    thread_local!(static LEXICON: Lexicon = Lexicon::default());

    #[test]
    fn what_is_read_is_written_back() {
        for line in [
            "temperature °F *0.1 -40 hot water errors=-128|255",
            "temperature min",
            "run_time min pump",
            "contact window inverted",
            "running heat true=heat|dhw false=*",
            "none",
        ] {
            assert_eq!(write(&LEXICON.with(|lexicon| read(line, lexicon)).unwrap()), line);
        }
    }

    #[test]
    fn a_fault_names_its_cause() {
        for (line, cause) in [
            ("", "name a quantity"),
            ("temprature °C", "the nearest is `temperature`"),
            ("power kWh", "`kWh` is not a unit of power"),
            ("power solar W", "`W` is no unit after the quantity"),
            ("power W *0", "`scale` not 0"),
            ("power W *x", "`x` is no number"),
        ] {
            let fault = LEXICON.with(|lexicon| read(line, lexicon)).unwrap_err();
            assert!(fault.contains(cause), "{line}: {fault}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2048))]

        #[test]
        fn any_line_is_refused_or_reads_back(line in "(power|leak) (kW )?([*+=|é .1e-]|true|errors|solar){0,8}") {
            if let Ok(rule) = LEXICON.with(|lexicon| read(&line, lexicon)) {
                prop_assert_eq!(LEXICON.with(|lexicon| read(&write(&rule), lexicon)), Ok(rule));
            }
        }
    }
}
