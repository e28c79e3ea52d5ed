//! gzip (RFC 1952), zlib (RFC 1950) and base64 (RFC 4648) around a payload.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use super::{MAX_PAYLOAD_BYTES, Refusal};

const GZIP: &[u8] = b"\x1f\x8b\x08";

/// Whether the first bytes are those of gzip, or of zlib without a preset dictionary.
#[inline]
fn starts_compressed(bytes: &[u8]) -> bool {
    match *bytes {
        [method, flags, ..] if method & 0x8f == 8 => {
            flags & 0x20 == 0 && u16::from_be_bytes([method, flags]).is_multiple_of(31)
        }
        _ => bytes.starts_with(GZIP),
    }
}

/// Some words, such as `HK`, start as zlib does.
#[inline]
pub fn may_be_compressed(bytes: &[u8]) -> bool {
    starts_compressed(bytes) && (bytes.iter().any(|&byte| byte < b'\t') || str::from_utf8(bytes).is_err())
}

/// `None` if it is not compressed after all. Inflating stops at the limit, however much more there is.
#[cold]
pub fn inflate(bytes: &[u8]) -> Result<Option<Vec<u8>>, Refusal> {
    let is_gzip = bytes.starts_with(GZIP);
    let decoder: &mut dyn Read =
        if is_gzip { &mut MultiGzDecoder::new(bytes) } else { &mut ZlibDecoder::new(bytes) };
    let mut inflated = Vec::new();
    match decoder.take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut inflated) {
        Ok(length) if length > MAX_PAYLOAD_BYTES => Err(Refusal::TooLargeInflated),
        Ok(_) if may_be_compressed(&inflated) || from_base64(&inflated).is_some() => {
            Err(Refusal::NestedWrapper)
        }
        Ok(_) => Ok(Some(inflated)),
        Err(_) if is_gzip => Err(Refusal::Malformed("gzip")),
        // Two bytes are too few to be sure of zlib.
        Err(_) => Ok(None),
    }
}

/// Whether text starts as the base64 of JSON or of compressed bytes does. It rules out nearly every word.
#[inline(always)]
pub fn may_be_base64(text: &[u8]) -> bool {
    matches!(
        text,
        [b'e', b'y' | b'w' | b'A' | b'F' | b'J' | b'N', ..] | [b'W', b'3' | b'w', ..] | [b'H', b'4', ..]
    )
}

/// The JSON or the compressed bytes that this is the base64 of. Any word is the base64 of something, so nothing else counts.
#[inline]
pub fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    if may_be_base64(text) { decode_base64(text) } else { None }
}

#[cold]
fn decode_base64(text: &[u8]) -> Option<Vec<u8>> {
    let mut head = [0; 3];
    let alphabets = [&STANDARD_NO_PAD, &URL_SAFE_NO_PAD];
    let start = text.get(..4).filter(|_| text.len() >= 8)?;
    alphabets.iter().find_map(|alphabet| alphabet.decode_slice(start, &mut head).ok())?;
    let is_json = matches!(head, [b'{', b'"' | b' ' | b'\n' | b'\r', _] | [b'[', b'{' | b'\n' | b'\r', _]);
    if !is_json && !starts_compressed(&head) {
        return None;
    }
    // MIME and the `base64` command break lines.
    let digits: Vec<u8> = text.iter().copied().filter(|byte| !b"\r\n=".contains(byte)).collect();
    let bytes = alphabets.iter().find_map(|alphabet| alphabet.decode(&digits).ok())?;
    let is_closed = matches!(bytes.trim_ascii_end(), [.., b'}' | b']'] | [.., b'}' | b']', 0]);
    (is_closed || !is_json).then_some(bytes)
}
