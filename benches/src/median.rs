//! Every timed verdict is a median, so that neither one lucky run nor one disturbed run decides it.

use std::num::NonZeroUsize;

/// The middle value, or the mean of the two in the middle.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

/// How many runs to take the median of: `usual`, unless `ROUNDS` asks for a quicker or a steadier figure.
pub fn rounds(usual: usize) -> usize {
    let asked = std::env::var("ROUNDS").ok().and_then(|count| count.parse::<NonZeroUsize>().ok());
    asked.map_or(usual, NonZeroUsize::get)
}

/// The medians of some pairs of runs.
pub struct Comparison {
    pub baseline: f64,
    pub subject: f64,
    /// Of the subject to the baseline, pair by pair. A shared machine drifts, so a run is compared only with its neighbour.
    pub ratio: f64,
}

impl Comparison {
    /// `pair` runs the baseline and the subject once each, and returns their costs in that order.
    pub fn of(
        pairs: usize,
        mut pair: impl FnMut() -> anyhow::Result<(f64, f64)>,
    ) -> anyhow::Result<Comparison> {
        let costs = (0..pairs).map(|_| pair()).collect::<Result<Vec<_>, _>>()?;
        Ok(Comparison {
            baseline: median(costs.iter().map(|(baseline, _)| *baseline)),
            subject: median(costs.iter().map(|(_, subject)| *subject)),
            ratio: median(costs.iter().map(|(baseline, subject)| subject / baseline)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle() {
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 4.0, 2.0]), 3.0);
    }

    #[test]
    fn the_ratio_is_the_median_of_the_pairs_ratios() {
        let mut costs = [(1.0, 3.0), (10.0, 5.0), (4.0, 8.0)].into_iter();
        let found = Comparison::of(3, || Ok(costs.next().unwrap())).unwrap();
        assert_eq!((found.baseline, found.subject, found.ratio), (4.0, 5.0, 2.0));
    }
}
