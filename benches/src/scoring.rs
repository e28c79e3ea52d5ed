//! Scoring terms that have not been seen before, with and without the machine's vector instructions.

use std::time::Instant;

use anyhow::ensure;
use tildemq_relatedness::{Relatedness, Table, simd};

use crate::median::Comparison;

const PAIRS: usize = 21;
const THINGS: &str =
    "laptop heater boiler pump valve window door meter kettle printer lamp fan freezer socket tank";
const TRAITS: &str = "usage level state fault speed noise warmth load mode alarm";

pub fn run() -> anyhow::Result<()> {
    let Some(name) = simd::name() else {
        println!("this machine has neither AVX2 nor 64-bit NEON");
        return Ok(());
    };
    let model = Relatedness::new(Table::builtin(), &[], &[]);
    let terms: Vec<_> = THINGS
        .split(' ')
        .flat_map(|thing| TRAITS.split(' ').map(move |of| format!("{thing} {of}")))
        .collect();
    let theme = model.theme(&["building".into(), "energy".into()]);
    let fields: Vec<_> = terms.iter().step_by(7).map(|term| model.phrase(term)).collect();
    let score = |is_native| {
        simd::allow(is_native);
        let (mut scores, start) = (Vec::with_capacity(terms.len() * fields.len()), Instant::now());
        for term in terms.iter().map(|term| model.phrase(term)) {
            scores.extend(fields.iter().map(|field| model.names(&term, &theme, field, &theme)));
        }
        (start.elapsed().as_secs_f64() * 1e6 / terms.len() as f64, scores)
    };
    let Comparison { baseline: native, subject: portable, ratio } = Comparison::of(PAIRS, || {
        let (native, portable) = (score(true), score(false));
        ensure!(native.1 == portable.1, "the scores differ");
        Ok((native.0, portable.0))
    })?;
    println!(
        "a new term against {} fields: {portable:.1} µs portable, {native:.1} µs with {name}",
        fields.len()
    );
    println!("  times as fast: {ratio:.2}");
    Ok(())
}
