//! Finds the query in a topic filter.

use super::QueryError;
use super::lexer::{Kind, tokens};
use crate::decode::{Amount, amount};
use crate::lexicon::Units;

/// What a topic filter asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter<'a> {
    /// An ordinary MQTT subscription.
    Plain,
    /// `$match/<query>/<topics>`.
    Match {
        /// The query as it was typed.
        query: &'a str,
        /// The filter on the sources' topics. Without one, matches are delivered on `$match/<query>` itself.
        topics: Option<&'a str>,
    },
    /// `$explain/<query>`.
    Explain {
        /// The query as it was typed.
        query: &'a str,
        /// Where to deliver the explanation.
        topic: &'a str,
    },
}

/// Checks all but the query itself.
pub fn split_filter<'a>(filter: &'a str, units: &Units) -> Result<Filter<'a>, QueryError> {
    let (prefix, rest) = filter.split_once('/').unwrap_or((filter, ""));
    match prefix {
        "$match" => {
            let (query, topics) =
                rest.split_once('/').map_or((rest, None), |(query, topics)| (query, Some(topics)));
            refuse_wildcards(query)?;
            cut_unit(rest, units).map_or(Ok(Filter::Match { query, topics }), Err)
        }
        "$explain" => {
            // `#` also selects the level above it, so a `$match` filter with only its prefix changed works.
            let query = rest.strip_suffix("/#").unwrap_or(rest);
            refuse_wildcards(query)?;
            Ok(Filter::Explain { query, topic: &filter[..filter.len() - (rest.len() - query.len())] })
        }
        _ => Ok(Filter::Plain),
    }
}

/// The query of a `$now/<query>`, and the topic to deliver its table on. `None` for any other filter.
pub fn split_table_filter<'a>(
    filter: &'a str,
    units: &Units,
) -> Option<Result<(&'a str, &'a str), QueryError>> {
    let topic = filter.strip_suffix("/#").unwrap_or(filter);
    let ("$now", query) = topic.split_once('/').unwrap_or((topic, "")) else { return None };
    Some(refuse_wildcards(query).and_then(|()| refuse_slash(query, units)).map(|()| (query, topic)))
}

fn refuse_wildcards(query: &str) -> Result<(), QueryError> {
    let Some((index, wildcard)) = query.chars().enumerate().find(|(_, c)| ['+', '#'].contains(c)) else {
        return Ok(());
    };
    Err(match query.len() {
        1 => QueryError::new(1, format!("the wildcard `{wildcard}` stands where the query should"))
            .suggest("`*` is the query for every reading"),
        _ => QueryError::new(index + 1, format!("MQTT does not allow `{wildcard}` here"))
            .suggest(format!("write `%{:X}`", wildcard as u32)),
    })
}

/// Refuses a query that a slash would cut short under `$match`.
pub fn refuse_slash(query: &str, units: &Units) -> Result<(), QueryError> {
    let Some(index) = query.chars().position(|c| c == '/') else { return Ok(()) };
    let suggestion = "write `divided by`, or `%2F` for a slash in a name; only `$match` takes a topic filter";
    Err(cut_unit(query, units)
        .unwrap_or_else(|| QueryError::new(index + 1, "a slash ends the query").suggest(suggestion)))
}

/// The error for a query whose last unit runs on into the next level, as in `rain~ > 5 mm/h`.
fn cut_unit(levels: &str, units: &Units) -> Option<QueryError> {
    let (query, after) = levels.split_once('/')?;
    let tokens = tokens(query).ok()?;
    let start = tokens.iter().rposition(|token| match &token.kind {
        Kind::Word(word) => word.eq_ignore_ascii_case("as"),
        other => *other != Kind::End,
    })?;
    let word = |kind: &Kind| if let Kind::Word(word) = kind { Some(word.clone()) } else { None };
    let value =
        tokens[start + 1..].iter().filter_map(|token| word(&token.kind)).collect::<Vec<_>>().join(" ");
    let above = match (&tokens[start].kind, amount(&value)) {
        (Kind::Word(_), _) => value.as_str(),
        (Kind::Operator(_), Some(Amount::Number { unit, .. })) => unit,
        _ => return None,
    };
    let below = after.trim_start().split(['/', ' ', ',', ';', ')', '~', '@']).next()?;
    units.parse(&format!("{above}/{below}"))?;
    let error =
        QueryError::new(query.chars().count() + 1, format!("the slash in `{above}/{below}` ends the query"));
    Some(error.suggest(format!("write `{above} per {below}` or `{above}%2F{below}`")))
}
