//! The two generations of Mosquitto, which treat a plugin differently.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V2_0,
    /// Or later.
    V2_1,
}
