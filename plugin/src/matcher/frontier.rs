//! The k best mappings of predicates to readings, by the evolving frontier of Hasan (2016), 5.9.4.

use std::collections::BinaryHeap;

/// One column from each row, and the product of their scores.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub score: f32,
    pub columns: Vec<usize>,
}

/// The best `k` mappings, the best first. Each row of the similarity matrix must be sorted, highest first.
///
/// The best mapping takes the first column of every row. Every other one is a step to the right of
/// a better one, so only the neighbours of those already taken need to be looked at.
pub fn top_k(rows: &[Vec<f32>], k: usize) -> Vec<Mapping> {
    // Scores are not negative, so their bits sort as they do.
    let entry = |columns: Vec<usize>, moved: usize| {
        let score: f32 = rows.iter().zip(&columns).map(|(row, &column)| row[column]).product();
        (score.to_bits(), std::cmp::Reverse(columns), moved)
    };
    let mut frontier = BinaryHeap::new();
    frontier.extend(rows.iter().all(|row| !row.is_empty()).then(|| entry(vec![0; rows.len()], 0)));
    let mut best = Vec::new();
    while best.len() < k
        && let Some((bits, std::cmp::Reverse(columns), moved)) = frontier.pop()
    {
        // Moving only in the row that moved last, or a later one, reaches each mapping exactly once.
        for row in (moved..rows.len()).filter(|&row| columns[row] + 1 < rows[row].len()) {
            let mut next = columns.clone();
            next[row] += 1;
            frontier.push(entry(next, row));
        }
        best.push(Mapping { score: f32::from_bits(bits), columns });
    }
    best
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn brute_force(rows: &[Vec<f32>], k: usize) -> Vec<Mapping> {
        let mut all = vec![Mapping { score: 1.0, columns: Vec::new() }];
        for row in rows {
            let extend = |so_far: &Mapping, (column, score): (usize, &f32)| Mapping {
                score: so_far.score * score,
                columns: [so_far.columns.clone(), vec![column]].concat(),
            };
            all = all
                .iter()
                .flat_map(|so_far| row.iter().enumerate().map(move |cell| extend(so_far, cell)))
                .collect();
        }
        tiny_sort::stable::sort_by(&mut all, |a, b| b.score.total_cmp(&a.score));
        all.truncate(k);
        all
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn the_frontier_finds_what_brute_force_does(tenths in vec(vec(1..=10u8, 0..5), 0..5), k in 0..40usize) {
            let mut rows: Vec<Vec<f32>> = tenths.iter().map(|row| row.iter().map(|&t| f32::from(t) / 10.0).collect()).collect();
            rows.iter_mut().for_each(|row| tiny_sort::stable::sort_by(row, |a, b| b.total_cmp(a)));
            prop_assert_eq!(top_k(&rows, k), brute_force(&rows, k));
        }
    }
}
