//! `keelson trace`

use anyhow::{Context, Result, ensure};
use keelson_client::Client;
use keelson_process::{KeptSpan, Mark};

use crate::commands::progress::say;
use crate::lab::inspect::Inspector;
use crate::lab::{AnyChoice, Lab};
use crate::machine::Machine;
use crate::machine::charter::Charter;
use crate::machine::report::Report;
use crate::system;
use crate::waterfall::{self, Found};
use crate::why::Item;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: AnyChoice,
    /// KIND/NAME, such as deployment/web
    object: String,
    /// The object's namespace
    #[arg(long, short, default_value = "default")]
    namespace: String,
}

/// Each program's name, and its list of spans.
type Answers = Vec<(String, Result<String>)>;

pub fn run(args: Args) -> Result<()> {
    let answers = match args.lab.machine_instead()? {
        Some(machine) => system::runtime()?.block_on(ask_machines(&args, &machine))?,
        None => ask_lab(&args, &args.lab.open()?)?,
    };
    let (mut spans, mut silent) = (Vec::<Found>::new(), Vec::new());
    for (program, answer) in answers {
        match answer.and_then(|text| Ok(serde_json::from_str::<Vec<KeptSpan>>(&text)?)) {
            Ok(kept) => spans.extend(kept.into_iter().map(|span| (program.clone(), span))),
            Err(_) => silent.push(program),
        }
    }
    if !silent.is_empty() {
        say(&format!("These do not trace, or do not answer: {}", silent.join(", ")));
    }
    ensure!(!spans.is_empty(), "no program has that change's spans any more");
    let heading = ["  AT ms", "TOOK ms", "", "PROGRAM", "SPAN"].map(String::from);
    super::print(&super::table(&[vec![heading], waterfall::rows(&spans)].concat()))
}

async fn path_of_trace(args: &Args, client: &Client) -> Result<String> {
    let (item, _) = Item::read(client, &client.discover().await?, &args.namespace, &args.object).await?;
    let mark = Mark::among(&item.metadata.annotations);
    let mark = mark.with_context(|| {
        format!("the last change to {} was not traced; the API server needs --tracing", args.object)
    })?;
    Ok(format!("/debug/traces/{}", mark.trace))
}

fn ask_lab(args: &Args, lab: &Lab) -> Result<Answers> {
    let inspector = Inspector::new(lab)?;
    let path =
        inspector.run(async { path_of_trace(args, &inspector.client(lab.layout.shape.control_hosts())?).await })?;
    let programs = lab.layout.shape.programs().into_iter().filter(|program| program.role.port().is_some());
    Ok(programs.map(|program| (program.name(), inspector.ask(program, &path))).collect())
}

async fn ask_machines(args: &Args, machine: &Machine) -> Result<Answers> {
    let client = machine.client()?;
    let (path, charter, reports) =
        tokio::try_join!(path_of_trace(args, &client), Charter::read(&client), Report::all(&client))?;
    let programs = charter.machines.iter().flat_map(|(name, seat)| {
        reports.get(name).into_iter().flat_map(Report::served).map(move |unit| (name, seat.address, unit))
    });
    let asked = programs.map(async |(name, address, unit)| {
        (unit.name().replacen("keelson-", &format!("{name}."), 1), machine.ask(address, unit, &path).await)
    });
    Ok(futures::future::join_all(asked).await)
}
