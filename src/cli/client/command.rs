//! The command's arguments, and the calls that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use indicatif::{HumanCount, ProgressBar};

use super::admin_port::{AdminPort, admin_address};
use super::output::{Format, Output};
use crate::admin::{ListQuery, MAX_KEYS, Page, Query, Verb, parse_percentage};
use crate::config::{keys_in_file, parse_duration};

const PAGE_SIZE: usize = 5000;
/// Well inside what the admin port takes in one body.
const MAX_KEY_BYTES_IN_A_CALL: usize = 100_000;

#[derive(clap::Args)]
#[command(after_help = "If the admin port has a token, put it in TIDEGATE_ADMIN_TOKEN.")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The admin port of any one replica
    #[arg(long, global = true, value_name = "URL", value_parser = admin_address)]
    #[arg(default_value = "http://127.0.0.1:4290")]
    admin: String,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Print the result as CSV, for a spreadsheet
    #[arg(long, global = true, conflicts_with = "json")]
    csv: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say what a client has used, and what it has left
    Show(Who),
    /// List a limit's clients, heaviest first
    List(Which),
    /// Put a client on one of the limit's plans, ahead of the file's rules
    Plan {
        #[command(flatten)]
        who: Who,
        /// The name of one of the limit's overrides
        #[arg(long, value_name = "PLAN", required_unless_present = "clear")]
        to: Option<String>,
        /// How long the client stays on it; the default is until it is cleared
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
        span: Option<Duration>,
        /// Let the file decide the client's plan again
        #[arg(long, conflicts_with_all = ["to", "span"])]
        clear: bool,
    },
    /// Give a client its whole budget back, and lift any ban
    Reset(Who),
    /// Refuse a client for a while
    Ban {
        #[command(flatten)]
        who: Who,
        /// How long the ban lasts
        #[arg(long = "for", value_name = "DURATION", default_value = "1h")]
        #[arg(value_parser = parse_duration)]
        span: Duration,
    },
    /// Lift a ban, but keep what the client has used; `reset` forgets both
    Unban(Who),
}

#[derive(clap::Args)]
struct Who {
    /// The limit's name
    limit: String,
    /// One value for each part of the limit's key; ip:ADDRESS for a client that sent none
    key: Vec<String>,
    /// The client's fingerprint, from the dashboard or the access log, in place of its key
    #[arg(long, value_name = "HEX", conflicts_with = "key")]
    fingerprint: Option<String>,
    /// Many clients in place of one: a file with a key on each line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["key", "fingerprint"])]
    keys_file: Option<PathBuf>,
    /// Report against this plan's budget, where the key does not tell
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
}

#[derive(clap::Args)]
struct Which {
    /// The limit's name
    limit: String,
    /// Only clients that are banned
    #[arg(long)]
    banned: bool,
    /// Only clients that have an assigned plan
    #[arg(long)]
    assigned: bool,
    /// Only clients that have used at least this much of their budget, such as 80%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percentage)]
    over: Option<f64>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let port = AdminPort::at(args.admin)?;
    let format = match (args.json, args.csv) {
        (true, _) => Format::Json,
        (_, true) => Format::Csv,
        _ => Format::Words,
    };
    let lasting = |span: Option<Duration>| Query {
        span: span.map(|span| format!("{}ms", span.as_millis())),
        ..Query::default()
    };
    let (verb, who, change) = match args.action {
        Action::List(which) => return list(&port, which, Output::new(format)),
        Action::Show(who) => (Verb::Show, who, Query::default()),
        Action::Plan { who, to, span, clear } => (Verb::Plan, who, Query { to, clear, ..lasting(span) }),
        Action::Reset(who) => (Verb::Reset, who, Query::default()),
        Action::Ban { who, span } => (Verb::Ban, who, lasting(Some(span))),
        Action::Unban(who) => (Verb::Unban, who, Query::default()),
    };
    let Who { limit, key, fingerprint, keys_file, plan } = who;
    let query = Query { limit, key, fingerprint, plan, ..change };
    match keys_file {
        Some(file) => for_each_key(&port, verb, query, &file, Output::new(format)),
        None => Output::new(format).one(port.call(verb.into(), &query)?),
    }
}

fn for_each_key(
    port: &AdminPort,
    verb: Verb,
    query: Query,
    file: &Path,
    mut output: Output,
) -> anyhow::Result<()> {
    let keys = keys_in_file(file).map_err(|why| anyhow!("{}: {why}", file.display()))?;
    let longest = keys.iter().map(String::len).max().unwrap_or(1);
    let (at_once, progress) = ((MAX_KEY_BYTES_IN_A_CALL / longest).clamp(1, MAX_KEYS), progress_line());
    for (done, keys) in (0..).step_by(at_once).zip(keys.chunks(at_once)) {
        progress.set_message(format!("{} keys done", HumanCount(done)));
        let answer = port.call(verb.into(), &Query { keys: Some(keys.to_vec()), ..query.clone() });
        let mut page: Page = answer.map_err(|error| error.context(format!("after {done} keys")))?;
        // The operator has these keys already, and needs them to tell the rows apart.
        page.clients.iter_mut().zip(keys).for_each(|(client, key)| client.key = Some(key.clone()));
        progress.suspend(|| output.some(&page.clients))?;
    }
    progress.finish_and_clear();
    output.end()
}

fn list(port: &AdminPort, which: Which, mut output: Output) -> anyhow::Result<()> {
    let Which { limit, banned, assigned, over } = which;
    let over = over.map(|percent| format!("{percent}%"));
    let mut query =
        ListQuery { limit, banned, assigned, over, count: Some(PAGE_SIZE), ..ListQuery::default() };
    let progress = progress_line();
    loop {
        let Page { clients, scanned, total, offset, next } = port.call("list", &query)?;
        progress.set_message(match total {
            None => format!("{} clients read", HumanCount(scanned as u64)),
            Some(total) => {
                format!("{} of {} clients written", HumanCount(offset as u64), HumanCount(total as u64))
            }
        });
        progress.suspend(|| output.some(&clients))?;
        if next.is_none() {
            progress.finish_and_clear();
            return output.end();
        }
        query.cursor = next;
    }
}

/// On stderr, if that is a terminal.
fn progress_line() -> ProgressBar {
    ProgressBar::new_spinner()
}
