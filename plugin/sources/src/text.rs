//! The one place where a file's bytes become text: UTF-8, UTF-16 or Windows-1252.

use std::io::Read;
use std::path::Path;

use anyhow::Context;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// A text file, as [`decode`] reads it.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(decode(&bytes))
}

/// A whole file, with a line feed for each line ending and without end-of-file padding.
pub fn decode(bytes: &[u8]) -> String {
    // No statistical detector: chardetng misreads `m³/h` and `£5` in Windows-1252.
    let without_bom = match bytes {
        [1..=0x7f, 0, _, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, 0, ..] => UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    // A byte order mark overrides the encoding.
    let (text, ..) = without_bom.decode(bytes);
    text.trim_end_matches(['\u{1a}', '\0']).replace("\r\n", "\n").replace('\r', "\n")
}

/// A stream that can be split at ASCII bytes, into lines for [`decode_mixed`]. Only UTF-16 has to be converted.
pub fn ascii_compatible(stream: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream)
}

/// A line of a capture, which can have a UTF-8 topic beside a device's Windows-1252 payload.
pub fn decode_mixed(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.extend([chunk.valid(), &WINDOWS_1252.decode_without_bom_handling(chunk.invalid()).0]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_reads_the_same_however_it_was_saved() {
        for line in ["Büro;26 °C;„Gruß“;5 €", "TH-01,£5", "m³/h"] {
            let text = format!("{line}\n").repeat(500);
            let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
            let saved: [Vec<u8>; 7] = [
                text.clone().into(),
                marked.clone().into(),
                utf16(&text, u16::to_le_bytes),
                utf16(&text, u16::to_be_bytes),
                utf16(&marked, u16::to_le_bytes),
                utf16(&marked, u16::to_be_bytes),
                WINDOWS_1252.encode(&text).0.into(),
            ];
            for (index, bytes) in saved.iter().enumerate() {
                assert!(decode(bytes) == text, "{line}, form {index}");
            }
        }
    }

    #[test]
    fn a_line_may_mix_utf_8_and_windows_1252() {
        assert_eq!(decode_mixed(b"k\xc3\xbcche/temperature 86 \xb0F"), "küche/temperature 86 °F");
    }
}
