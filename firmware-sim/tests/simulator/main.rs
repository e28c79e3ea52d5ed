//! The simulator, through its public interface.

mod building;
mod command;
mod firmware;
mod fleet;
mod thermostats;
mod truth;
mod week;
