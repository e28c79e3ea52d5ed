//! What MQTT allows in a topic and in a topic filter.

/// As in Mosquitto. It also bounds the depth of the broker's tree of filters.
const MAX_LEVELS: usize = 200;

/// Whether a filter can match more than the topic of its own name.
pub fn has_wildcard(filter: &str) -> bool {
    filter.bytes().any(|byte| matches!(byte, b'+' | b'#'))
}

/// Says why a message cannot be published under this name.
pub fn check_name(topic: &str) -> Result<(), &'static str> {
    if topic.is_empty() {
        Err("a topic cannot be empty")
    } else if topic.bytes().any(|byte| matches!(byte, b'+' | b'#' | 0)) {
        Err("a topic cannot hold `+`, `#` or a null character")
    } else {
        Ok(())
    }
}

/// Says why this is no topic filter.
pub fn check_filter(filter: &str) -> Result<(), &'static str> {
    if filter.is_empty() {
        Err("a topic filter cannot be empty")
    } else if filter.contains('\0') {
        Err("a topic filter cannot hold a null character")
    } else if filter.split('/').any(|level| level.len() > 1 && has_wildcard(level)) {
        Err("`+` and `#` must each fill a whole level")
    } else if filter.contains("#/") {
        Err("`#` must be the last level")
    } else if filter.split('/').count() > MAX_LEVELS {
        Err("a topic filter has at most 200 levels")
    } else {
        Ok(())
    }
}
