//! xlsx: each sheet is a table.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};

use anyhow::ensure;
use calamine::{Data, Reader, Xlsx};
use tildemq_plugin::Source;

use crate::{Tally, sheet};

const MAX_UNPACKED_BYTES: u64 = 128 << 20;
const DAY_SECONDS: i64 = 86_400;
const MAX_COLUMNS: u32 = 1024;

pub fn read(bytes: &[u8], stem: &str, mut source: Source) -> anyhow::Result<Source> {
    check_size(bytes)?;
    let (mut workbook, mut tally) = (Xlsx::new(Cursor::new(bytes))?, Tally::default());
    let sheets =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet);
    let (names, mut has_table): (Vec<_>, _) = (sheets.map(|sheet| sheet.name.clone()).collect(), false);
    for name in &names {
        // Cell by cell, since one far corner would make a whole grid enormous.
        let (mut rows, mut cells) =
            (BTreeMap::<u32, Vec<String>>::new(), workbook.worksheet_cells_reader(name)?);
        let mut put = |rows: &mut BTreeMap<u32, Vec<String>>, (row, column): (u32, u32), text: String| {
            let (row, column) = (rows.entry(row).or_default(), column as usize);
            tally.add((column + 1).saturating_sub(row.len()).max(1 + text.len() / 64))?;
            row.resize(row.len().max(column + 1), String::new());
            row[column] = text;
            anyhow::Ok(())
        };
        while let Some(cell) = cells.next_cell()? {
            let text = text(cell.get_value().clone().into());
            if !text.is_empty() && cell.get_position().1 < MAX_COLUMNS {
                put(&mut rows, cell.get_position(), text)?;
            }
        }
        drop(cells);
        // A floor that is merged over its rooms holds for each. A title that is merged across stays one cell.
        for merged in workbook.merge_cells_by_sheet_name(name)? {
            let ((top, column), bottom) = (merged.start, merged.end.0.max(merged.start.0));
            let Some(text) = rows.get(&top).and_then(|row| row.get(column as usize)).cloned() else {
                continue;
            };
            for row in rows.range(top..=bottom).map(|(row, _)| *row).collect::<Vec<_>>() {
                put(&mut rows, (row, column), text.clone())?;
            }
        }
        // `Sheet1` and `Tabelle1` say less than the file's name.
        let is_unnamed = names.len() == 1 && name.ends_with('1');
        let rows: Vec<_> = rows.into_values().collect();
        has_table |= sheet::add_list(&rows, &mut source)?
            || source.add_table(if is_unnamed { stem } else { name }, rows).is_some();
    }
    ensure!(has_table, "all its sheets are empty");
    Ok(source)
}

/// The sizes that an archive states cannot be trusted.
fn check_size(bytes: &[u8]) -> anyhow::Result<()> {
    let (mut archive, mut total) = (zip::ZipArchive::new(Cursor::new(bytes))?, 0);
    for index in 0..archive.len() {
        total += std::io::copy(
            &mut archive.by_index(index)?.take(MAX_UNPACKED_BYTES + 1 - total),
            &mut std::io::sink(),
        )?;
        ensure!(
            total <= MAX_UNPACKED_BYTES,
            "it unpacks to more than the limit of {} MiB",
            MAX_UNPACKED_BYTES >> 20
        );
    }
    Ok(())
}

fn text(value: Data) -> String {
    match value {
        Data::Error(_) => String::new(),
        Data::DateTime(time) => {
            let seconds = (time.as_f64() * DAY_SECONDS as f64).round() as i64;
            let clock = |seconds: i64| match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
                (hour, minute, 0) => format!("{hour:02}:{minute:02}"),
                (hour, minute, second) => format!("{hour:02}:{minute:02}:{second:02}"),
            };
            let (year, month, day, ..) = time.to_ymd_hms_milli();
            match seconds % DAY_SECONDS {
                // A time of day is a fraction of day 0.
                _ if time.is_duration() || seconds <= DAY_SECONDS => clock(seconds.max(0)),
                0 => format!("{year}-{month:02}-{day:02}"),
                rest => format!("{year}-{month:02}-{day:02} {}", clock(rest)),
            }
        }
        other => other.to_string(),
    }
}
