//! What the engine makes of messages and queries. Every case runs with and without the caches.

mod api;
mod caching;
mod control;
mod delivery;
mod explain;
mod exporting;
mod index;
mod learning;
mod names;
mod packing;
mod profiles;
mod relay_equivalence;
mod relaying;
mod rig;
mod script;
mod settings;
mod simulator;
mod situation_reference;
mod situations;
mod splitting;
mod trend_reference;

macro_rules! scripts {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            script::run(include_str!(concat!("cases/", stringify!($name), ".txt")));
        }
    )*};
}

scripts!(
    arithmetic,
    availability,
    binding,
    confidence,
    discovery,
    equipment,
    formats,
    identity,
    linking,
    parts,
    logic,
    models,
    overrides,
    tables,
    suspects,
    themes,
    time,
    units,
    values,
    vendors,
    warnings
);
