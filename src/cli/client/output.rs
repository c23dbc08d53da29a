//! Prints clients as they arrive: in words, as JSON or as CSV.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use crate::admin::{ClientStatus, Csv};
use crate::cli::print;
use crate::config::Span;

#[derive(Clone, Copy)]
pub enum Format {
    Words,
    Json,
    Csv,
}

pub struct Output {
    format: Format,
    has_begun: bool,
}

impl Output {
    pub fn new(format: Format) -> Self {
        Self { format, has_begun: false }
    }

    /// All that there is to print is one client.
    pub fn one(mut self, client: ClientStatus) -> anyhow::Result<()> {
        match self.format {
            Format::Words => print(InWords(&client)),
            Format::Json => print(format_args!("{}\n", serde_json::to_string(&client)?)),
            Format::Csv => self.some(&[client]),
        }
    }

    pub fn some(&mut self, clients: &[ClientStatus]) -> anyhow::Result<()> {
        if clients.is_empty() {
            return Ok(());
        }
        let with_heading = !std::mem::replace(&mut self.has_begun, true);
        match self.format {
            Format::Words => print(Table { clients, with_heading }),
            Format::Csv => print(Csv { clients, with_heading }),
            Format::Json => {
                let (start, list) =
                    (if with_heading { r#"{"clients":["# } else { "," }, serde_json::to_string(clients)?);
                print(format_args!("{start}{}", &list[1..list.len() - 1]))
            }
        }
    }

    pub fn end(self) -> anyhow::Result<()> {
        match (self.format, self.has_begun) {
            (Format::Json, true) => print("]}\n"),
            (Format::Json, false) => print("{\"clients\":[]}\n"),
            (Format::Csv, false) => print(Csv { clients: &[], with_heading: true }),
            (Format::Words, false) => print("no clients\n"),
            (_, true) => Ok(()),
        }
    }
}

/// A key is a client's text, which must not steer the terminal.
fn escaped(key: &str) -> impl Display {
    key.escape_debug()
}

struct Table<'a> {
    clients: &'a [ClientStatus],
    with_heading: bool,
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut line = |[client, used, limit, previous, plan, ban, key]: [&str; 7]| {
            let line =
                format!("{client:32} {used:>10} {limit:>10} {previous:>10}  {plan:12} {ban:20}  {key}");
            writeln!(f, "{}", line.trim_end())
        };
        if self.with_heading {
            line(["FINGERPRINT", "USED", "OF", "PREVIOUS", "PLAN", "BANNED UNTIL", "KEY"])?;
        }
        self.clients.iter().try_for_each(|client| {
            let [used, limit, previous] = [Some(client.used), Some(client.limit), client.previous]
                .map(|number| number.map_or("-".into(), |number| number.to_string()));
            let [plan, ban] = [&client.plan, &client.ban_ends].map(|text| text.as_deref().unwrap_or("-"));
            let key = escaped(client.key.as_deref().unwrap_or("-")).to_string();
            line([&client.fingerprint, &used, &limit, &previous, plan, ban, &key])
        })
    }
}

struct InWords<'a>(&'a ClientStatus);

impl Display for InWords<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(status) = self;
        let span = |seconds| Span(Duration::from_secs(seconds));
        writeln!(f, "limit        {}", status.name)?;
        match (&status.plan, status.assigned, &status.plan_ends) {
            (Some(plan), true, Some(end)) => writeln!(f, "plan         {plan}, assigned until {end}")?,
            (Some(plan), true, None) => writeln!(f, "plan         {plan}, assigned")?,
            (Some(plan), ..) => writeln!(f, "plan         {plan}")?,
            (None, ..) => {}
        }
        if let Some(key) = &status.key {
            writeln!(f, "key          {}", escaped(key))?;
        }
        writeln!(f, "fingerprint  {}", status.fingerprint)?;
        let unit = status.unit.as_deref().map(|unit| format!(" {}", escaped(unit))).unwrap_or_default();
        writeln!(f, "used         {}{unit}", status.used)?;
        if let Some(previous) = status.previous {
            writeln!(f, "last period  {previous}")?;
        }
        let whose = if status.local { ", on this replica" } else { "" };
        writeln!(f, "remaining    {} of {}{unit}{whose}", status.remaining, status.limit)?;
        if status.exempt {
            writeln!(f, "exempt       never counted, refused or banned")
        } else if let Some(end) = &status.ban_ends {
            writeln!(f, "banned until {end}")
        } else if status.retry_after > 0 {
            writeln!(f, "refused for  {}", span(status.retry_after))
        } else if status.reset > 0 {
            writeln!(f, "full in      {}", span(status.reset))
        } else {
            Ok(())
        }
    }
}
