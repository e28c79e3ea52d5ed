//! The benchmarks, which `docs/benchmarks.md` describes. Everything stays on loopback.

mod bars;
mod brick;
mod brokers;
mod bystander;
mod client;
mod console;
mod fence;
mod footprint;
mod gateway;
mod history;
mod logins;
mod matching;
mod median;
mod memory;
mod past;
mod peers;
mod process;
mod proxy;
mod queries;
mod readers;
mod scale;
mod scoring;
mod site;
mod sites;
mod situations;
mod sparql;
mod stress;
mod systems;
mod transport;
mod wear;
mod year;

fn main() -> anyhow::Result<()> {
    // Several parts hold thousands of connections.
    rlimit::increase_nofile_limit(1 << 16)?;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["matching"] => matching::run(),
        ["scoring"] => scoring::run(),
        ["brokers", words @ ..] => brokers::run(words),
        ["bystander", cases @ ..] => bystander::run(cases),
        ["scale"] => scale::run(),
        ["footprint"] => footprint::run(),
        ["footprint", "private"] => footprint::run_private(),
        ["memory", modes @ ..] => memory::run(modes),
        ["logins"] => logins::run(),
        ["wear"] => wear::run(wear::USUAL_SECONDS),
        ["wear", seconds] => wear::run(seconds.parse()?),
        ["site"] => site::run(),
        ["sites"] => sites::run(),
        ["sparql"] => sparql::run(),
        ["situations"] => situations::run(),
        ["history"] => history::run(),
        ["year"] => year::run(),
        ["console"] => console::run(),
        ["brick", model] => brick::run(model),
        ["systems", words @ ..] => systems::run(words),
        ["stress", words @ ..] => stress::run(words),
        [peers::AS_RUMQTTD] => peers::be_rumqttd(),
        _ => anyhow::bail!(
            "usage: benches/run matching | scoring | brokers [WORD]... | bystander [CASE]... | scale | footprint [private] | memory [MODE] \
             | logins | wear [SECONDS] | site | sites | sparql | situations | history | year | console | brick MODEL | stress [WORD]... \
             | systems [-v] [--first-contact] [--profiles FOLDER] [FILE|FOLDER]..."
        ),
    }
}
