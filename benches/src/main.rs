//! The benchmarks, which `docs/benchmarks.md` describes. Everything stays on loopback.

mod bars;
mod brick;
mod brokers;
mod client;
mod console;
mod footprint;
mod gateway;
mod history;
mod matching;
mod median;
mod peers;
mod process;
mod proxy;
mod queries;
mod scoring;
mod site;
mod situations;
mod stress;

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["matching"] => matching::run(),
        ["scoring"] => scoring::run(),
        ["brokers", words @ ..] => brokers::run(words),
        ["footprint"] => footprint::run(),
        ["site"] => site::run(),
        ["situations"] => situations::run(),
        ["history"] => history::run(),
        ["console"] => console::run(),
        ["brick", model] => brick::run(model),
        ["stress", trials @ ..] => stress::run(trials),
        [peers::AS_RUMQTTD] => peers::be_rumqttd(),
        _ => anyhow::bail!(
            "usage: benches/run matching | scoring | brokers [WORD]... | footprint | site | situations | history | console | brick MODEL | stress [TRIAL]..."
        ),
    }
}
