//! ETS's export as XML.

use anyhow::{anyhow, bail, ensure};
use quick_xml::events::{BytesStart, Event};
use tildemq_plugin::Source;

use super::{Address, Counts, Group, add, parse_address};
use crate::model::Model;

/// Ranges nest no deeper than this.
const MAX_DEPTH: usize = 32;

pub fn read_xml(text: &str, mut source: Source) -> anyhow::Result<Source> {
    let (mut reader, mut ranges) = (quick_xml::Reader::from_str(text), Vec::new());
    let (mut model, mut counts) = (Model::new(&mut source), Counts::default());
    let line = |offset: u64| 1 + text.bytes().take(offset as usize).filter(|byte| *byte == b'\n').count();
    let attribute = |element: &BytesStart<'_>, name: &str| -> anyhow::Result<String> {
        let found = element.try_get_attribute(name)?;
        Ok(found
            .map(|found| found.normalized_value(quick_xml::XmlVersion::Implicit1_0))
            .transpose()?
            .unwrap_or_default()
            .into())
    };
    let mut is_closed = false;
    loop {
        let event = reader
            .read_event()
            .map_err(|error| anyhow!("line {}: {error}", line(reader.error_position())))?;
        let mut take = || {
            match &event {
                Event::Start(element) if element.local_name().as_ref() == "GroupRange" => {
                    ensure!(ranges.len() < MAX_DEPTH, "the ranges nest deeper than {MAX_DEPTH}");
                    ranges.push(attribute(element, "Name")?);
                }
                Event::End(element) if element.local_name().as_ref() == "GroupRange" => _ = ranges.pop(),
                Event::End(element) => is_closed |= element.local_name().as_ref() == "GroupAddress-Export",
                Event::Start(element) | Event::Empty(element)
                    if element.local_name().as_ref() == "GroupAddress" =>
                {
                    let [address, name, description, types] =
                        ["Address", "Name", "Description", "DPTs"].map(|name| attribute(element, name));
                    let address = address?;
                    let hex = address
                        .strip_prefix('$')
                        .or(address.strip_prefix("0x"))
                        .and_then(|digits| u16::from_str_radix(digits, 16).ok());
                    let Some(Address::Group(numbers)) =
                        parse_address(&hex.map_or(address.clone(), |raw| raw.to_string()))
                    else {
                        bail!("{address:?} is no group address");
                    };
                    let group = Group {
                        numbers: &numbers,
                        name: &name?,
                        description: &description?,
                        types: &types?,
                        ranges: &ranges,
                    };
                    add(&mut model, &mut counts, &group);
                }
                _ => {}
            }
            Ok(())
        };
        take().map_err(|error| anyhow!("line {}: {error}", line(reader.buffer_position())))?;
        if event == Event::Eof {
            break;
        }
    }
    ensure!(is_closed, "it ends before its last tag");
    counts.finish(model).map(|()| source)
}
