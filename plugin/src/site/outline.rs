//! A sheet laid out as an outline, which names each floor once and leaves the cells below it blank.

use foldhash::HashSet;

use super::vocabulary::Name;

const DITTO_MARKS: [&str; 7] = ["\"", "''", "〃", "”", "„", "ditto", "dito"];

type Row = Box<[Box<str>]>;

/// Fills the places that mean "as above". `dashes` are the cells, by row and column, that say that there is nothing.
pub fn fill_down(headings: &[Name], key: usize, rows: &mut [Row], dashes: &HashSet<(usize, usize)>) {
    let mut places: Vec<_> = (0..headings.len())
        .filter(|column| *column != key)
        .filter_map(|column| Some((headings[column].place?.size, column)))
        .collect();
    tiny_sort::stable::sort_by_key(&mut places, |(size, _)| std::cmp::Reverse(*size));
    for &(size, column) in &places {
        let larger: Vec<_> =
            places.iter().filter(|(own, _)| *own > size).map(|(_, column)| *column).collect();
        // A floor does not run on into the next building.
        let begins_anew: Vec<_> = (0..rows.len())
            .map(|at| at == 0 || larger.iter().any(|other| rows[at][*other] != rows[at - 1][*other]))
            .collect();
        let is_outline = is_outline(rows, column, &begins_anew, (column < key, size));
        for at in (1..rows.len()).filter(|at| !begins_anew[*at]) {
            let cell = &rows[at][column];
            if is_ditto(cell) || is_outline && cell.is_empty() && !dashes.contains(&(at, column)) {
                rows[at][column] = rows[at - 1][column].clone();
            }
        }
    }
}

fn is_ditto(cell: &str) -> bool {
    DITTO_MARKS.iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// Who writes one place twice writes it wherever it is known, so that a blank is unknown.
fn is_outline(rows: &[Row], column: usize, begins_anew: &[bool], (is_before_key, size): (bool, u8)) -> bool {
    let (mut seen, mut named, mut runs) = (HashSet::default(), 0, 0);
    for (at, cell) in rows.iter().map(|row| &row[column]).enumerate() {
        if begins_anew[at] {
            seen.clear();
        }
        if cell.is_empty() && at == 0 || !cell.is_empty() && !seen.insert(cell.to_lowercase()) {
            return false;
        }
        named += usize::from(!cell.is_empty());
        runs += usize::from(cell.is_empty() && !rows[at - 1][column].is_empty());
    }
    // A list of devices with a few of their rooms filled in looks the same, but it has the devices first.
    match is_before_key {
        true => runs > 0 && (2 * runs >= named || size < 2 && 4 * runs >= named),
        false => size >= 2 && runs >= 2 && runs + 1 >= named,
    }
}
