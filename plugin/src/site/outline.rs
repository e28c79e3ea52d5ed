//! A sheet laid out as an outline, which names each floor once and leaves the cells below it blank.

use foldhash::HashSet;

use super::vocabulary::Name;

const DITTO_MARKS: [&str; 7] = ["\"", "''", "〃", "”", "„", "ditto", "dito"];

type Row = Box<[Box<str>]>;

/// Fills the places that mean "as above". `dashes` are the cells, by row and column, that say that there is nothing.
/// Returns each column that has been filled, and how many of its cells.
pub fn fill_down(
    headings: &[Name],
    key: usize,
    rows: &mut [Row],
    dashes: &HashSet<(usize, usize)>,
) -> Vec<(usize, usize)> {
    let mut counts = Vec::new();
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
        let filled = |has_blanks: bool| {
            let mut cells: Vec<_> = rows.iter().map(|row| row[column].clone()).collect();
            for at in (1..rows.len()).filter(|at| !begins_anew[*at]) {
                if is_ditto(&cells[at])
                    || has_blanks && cells[at].is_empty() && !dashes.contains(&(at, column))
                {
                    cells[at] = cells[at - 1].clone();
                }
            }
            cells
        };
        let room = headings
            .iter()
            .position(|name| name.place.is_some_and(|place| place.size == 1))
            .filter(|_| size == 2);
        let is_credible =
            |cells: &Vec<_>| room.is_none_or(|room| fits_room_numbers(rows, (column, room), cells));
        let cells = is_outline.then(|| filled(true)).filter(is_credible).unwrap_or_else(|| filled(false));
        let count = rows.iter().zip(&cells).filter(|(row, cell)| row[column] != **cell).count();
        counts.extend((count > 0).then_some((column, count)));
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row[column] = cell);
    }
    counts
}

/// Where the rooms that have a floor start with its number, those that would be given one must too.
fn fits_room_numbers(rows: &[Row], (floor, room): (usize, usize), filled: &[Box<str>]) -> bool {
    let is_number = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    let numbered = || {
        rows.iter()
            .zip(filled.iter().map(|cell| &**cell))
            .filter(|(row, cell)| is_number(&row[room]) && is_number(cell))
    };
    let fits = |(row, cell): (&Row, &str)| row[room].starts_with(cell);
    !numbered().filter(|(row, _)| !row[floor].is_empty()).all(fits) || numbered().all(fits)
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
