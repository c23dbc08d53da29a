//! Short forms of the model's values, close to how the file spells them.

use std::fmt::{self, Display, Formatter};

use super::{Budget, HostPattern, KeyPart, PathPattern, Period, Rate, Route, Segment, Server, Span};

impl Display for Rate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let window = Span(self.window).to_string();
        let bare_unit = window.strip_prefix('1').filter(|unit| unit.starts_with(char::is_alphabetic));
        write!(f, "{}/{}", self.permits, bare_unit.unwrap_or(&window))
    }
}

impl Display for Period {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        })
    }
}

impl Display for Budget {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::SlidingWindow(rate) => write!(f, "{rate} sliding_window"),
            Self::SlidingLog(rate) => write!(f, "{rate} sliding_log"),
            Self::FixedWindow(rate) => write!(f, "{rate} fixed_window"),
            Self::TokenBucket { rate, burst } => write!(f, "{rate} token_bucket, burst {burst}"),
            Self::LeakyBucket { rate, burst, .. } => write!(f, "{rate} leaky_bucket, burst {burst}"),
            Self::Calendar { permits, period, timezone } => {
                write!(f, "{permits}/{period} calendar, {}", timezone.iana_name().unwrap_or("UTC"))
            }
            Self::Concurrency(slots) => write!(f, "{slots} in flight"),
        }
    }
}

impl Display for KeyPart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Bearer => f.write_str("bearer"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Host => f.write_str("host"),
            Self::Method => f.write_str("method"),
            Self::Route => f.write_str("route"),
            Self::Path => f.write_str("path"),
            Self::Global => f.write_str("global"),
        }
    }
}

impl Display for Server {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { host, port, tls } = self;
        let scheme = if *tls { "https" } else { "http" };
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(host) => f.write_str(host),
            Self::SubdomainsOf(parent) => write!(f, "*.{parent}"),
        }
    }
}

impl Route {
    /// What it matches, such as `GET,POST api.example.com/users/*`.
    pub fn pattern(&self) -> impl Display {
        fmt::from_fn(|f| {
            if !self.methods.is_empty() {
                let methods: Vec<_> = self.methods.iter().map(http::Method::as_str).collect();
                write!(f, "{} ", methods.join(","))?;
            }
            if !matches!(self.host, HostPattern::Any) {
                self.host.fmt(f)?;
            }
            match &self.path {
                PathPattern::Prefix(segments) => write_path(f, segments),
                PathPattern::Exact(segments) => {
                    write_path(f, segments).and_then(|()| f.write_str(" (exact)"))
                }
                PathPattern::Regex(regex) => write!(f, "~{regex}"),
            }
        })
    }
}

fn write_path(f: &mut Formatter<'_>, segments: &[Segment]) -> fmt::Result {
    if segments.is_empty() {
        return f.write_str("/");
    }
    segments.iter().try_for_each(|segment| match segment {
        Segment::Any => f.write_str("/*"),
        Segment::Literal(bytes) => {
            write!(f, "/{}", percent_encoding::percent_encode(bytes, percent_encoding::CONTROLS))
        }
    })
}
