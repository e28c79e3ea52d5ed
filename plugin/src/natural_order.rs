//! The order in which people expect names.

/// A sort key: room 9 before room 10, and basements first.
pub fn natural_order(text: &str) -> (i64, String) {
    let (mut key, lower) = (String::new(), text.to_lowercase().replace('_', " "));
    for part in lower.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let width = if part[0].is_ascii_digit() { 12 } else { 0 };
        key += &format!("{:0>width$}", String::from_utf8_lossy(part));
    }
    (lower.parse().unwrap_or(0).min(0), key)
}

#[test]
fn numbers_are_in_their_order() {
    let mut names = ["Room 10", "0", "room_9", "-1", "-2", "Attic"];
    names.sort_by_key(|name| natural_order(name));
    assert_eq!(names, ["-2", "-1", "0", "Attic", "room_9", "Room 10"]);
}
