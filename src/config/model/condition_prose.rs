//! A condition in plain words, for `check` and `explain`. No value that may be a secret is shown.

use std::fmt::{self, Display, Formatter};

use super::attribute::Attribute;
use super::condition::{Condition, Expected, Guard, Test};
use super::segment::write_path;

/// A longer list is only counted.
const MOST_SHOWN: usize = 8;

impl Display for Guard {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.when, &self.unless) {
            (Some(when), Some(unless)) => write!(f, "when {when}, unless {unless}"),
            (Some(when), None) => write!(f, "when {when}"),
            (None, Some(unless)) => write!(f, "unless {unless}"),
            (None, None) => f.write_str("always"),
        }
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = |tests: &Vec<Test>| Vec::from_iter(tests.iter().map(Test::to_string)).join(" and ");
        f.write_str(&Vec::from_iter(self.alternatives.iter().map(all)).join(", or else "))
    }
}

impl Display for Test {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "the {} ", self.attribute.noun())?;
        match &self.expected {
            Expected::Present(true) => f.write_str("is present"),
            Expected::Present(false) => f.write_str("is absent"),
            Expected::Matches(regex) => write!(f, "matches /{}/", regex.as_str()),
            Expected::OneOf(values) => match values.0.len() {
                1 if may_be_secret(&self.attribute) => f.write_str("is the listed value"),
                count if count > MOST_SHOWN || may_be_secret(&self.attribute) => {
                    write!(f, "is one of {count} listed values")
                }
                _ => {
                    let quoted = values.0.iter().map(|value| format!("{:?}", String::from_utf8_lossy(value)));
                    write!(f, "is {}", any_of(quoted))
                }
            },
            Expected::InNetworks(networks) => match networks.all() {
                many if many.len() > MOST_SHOWN => write!(f, "is in one of {} networks", many.len()),
                few => write!(f, "is in {}", any_of(few)),
            },
            Expected::Under(prefixes) => match prefixes.len() {
                count if count > MOST_SHOWN => write!(f, "is under one of {count} prefixes"),
                _ => {
                    let paths = prefixes.iter().map(|prefix| fmt::from_fn(|f| write_path(f, prefix)));
                    write!(f, "is under {}", any_of(paths))
                }
            },
        }
    }
}

fn any_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    items.sort();
    items.join(" or ")
}

fn may_be_secret(attribute: &Attribute) -> bool {
    use Attribute::{DecodedPath, Host, Method, Port, Route, Scheme, Segment};
    const PUBLIC_HEADERS: [&str; 5] = ["accept", "content-type", "origin", "referer", "user-agent"];
    match attribute {
        Attribute::Header(name) => !PUBLIC_HEADERS.contains(&name.as_str()),
        Attribute::Claim(_) => false,
        DecodedPath | Attribute::Entries | Host | Method | Port | Route | Scheme | Segment(_) => false,
        _ => true,
    }
}
