//! A client cannot respell its way past a limit, and only a hash of its key is stored.
//!
//! Each run is made twice from one seed: with one spelling throughout, and with a new one for each
//! request. The claims come from the real rulebook.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE};
use fastrand::Rng;
use tokio::time::sleep;

use super::fleet::{Fleet, Request, admitted, millis};
use super::store::Network;
use crate::admission::{Head, Rulebook};
use crate::config::Config;
use crate::limit::fleet::store::Op;
use crate::limit::redis::layout::Layout;
use crate::limit::rule::OwnedClaim;

const PERMITS: u64 = 30;
const SECRET: &str = "open-sesame";
const ADDRESS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);
const BALANCER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);

const KEYS: [&str; 10] = [
    "header:x-api-key",
    "bearer",
    "header:authorization",
    "basic_user",
    "query:key",
    "cookie:session",
    "host",
    "path",
    "segment:2",
    "ip",
];
const ALGORITHMS: [&str; 4] = ["sliding_window", "fixed_window", "token_bucket", "sliding_log"];

/// Chooses among spellings: at random, or with no generator always the first, which is the usual one.
struct Speller(Option<Rng>);

impl Speller {
    fn any<T, const N: usize>(&mut self, spellings: [T; N]) -> T {
        let chosen = self.0.as_mut().map_or(0, |random| random.usize(..N));
        spellings.into_iter().nth(chosen).unwrap()
    }

    fn cased(&mut self, text: &str) -> String {
        text.chars().map(|c| self.any([c, c.to_ascii_uppercase(), c.to_ascii_lowercase()])).collect()
    }

    fn encoded(&mut self, text: &str) -> String {
        let spellings = |byte: u8| [char::from(byte).into(), format!("%{byte:02x}"), format!("%{byte:02X}")];
        text.bytes().map(|byte| self.any::<String, 3>(spellings(byte))).collect()
    }

    fn cased_and_encoded(&mut self, text: &str) -> String {
        let cased = self.cased(text);
        self.encoded(&cased)
    }

    fn padded(&mut self, text: &str) -> String {
        format!("{}{text}{}", self.any(["", " ", "\t "]), self.any(["", " ", "\t"]))
    }

    fn target(&mut self) -> String {
        let mut target = String::new();
        for segment in ["accounts", SECRET] {
            target += self.any(["/", "//", "/./", "/x/../", "/%2e/", "/x/%2E%2e/"]);
            target += &self.cased_and_encoded(segment);
        }
        target += self.any(["", "/", "/.", ";v=1"]);
        target += self.any(["?", "?page=2&", "?&"]);
        format!("{target}{}={}", self.cased_and_encoded("key"), self.encoded(SECRET))
    }

    fn authorization(&mut self, key: &str) -> String {
        let (scheme, credentials) = match key {
            "bearer" => ("Bearer", SECRET.into()),
            "basic_user" => ("Basic", self.login()),
            _ => ("Basic", self.base64(&format!("{SECRET}:???>>>!"))),
        };
        format!("{}{}{credentials}", self.cased(scheme), self.any([" ", "   ", " \t"]))
    }

    fn login(&mut self) -> String {
        let user = self.cased(SECRET);
        let login = format!("{}:{}", self.padded(&user), self.any(["password", "guess", ""]));
        self.base64(&login)
    }

    fn base64(&mut self, text: &str) -> String {
        self.any([STANDARD.encode(text), STANDARD_NO_PAD.encode(text), URL_SAFE.encode(text)])
    }

    fn cookie(&mut self) -> String {
        let (others, quote) = (self.any(["", "theme=dark; ", "a=b;"]), self.any(["", "\""]));
        let value = format!("{quote}{}{quote}", self.encoded(SECRET));
        format!("{others}{}={}", self.cased("session"), self.padded(&value))
    }

    /// A request and its peer, which is the client itself or a balancer that names it.
    fn request(&mut self, key: &str) -> (http::Request<()>, IpAddr) {
        let mapped = ADDRESS.to_ipv6_mapped();
        let host = self.cased(&format!("{SECRET}.test")) + self.any(["", ".", ":8080", ".:80"]);
        let named = [
            format!("{ADDRESS}"),
            format!("{mapped}"),
            format!("[{mapped}]:4711"),
            "::FFFF:CB00:7107".into(),
        ];
        let fields = [
            ("host", host),
            ("x-api-key", self.padded(SECRET)),
            ("authorization", self.authorization(key)),
            ("cookie", self.cookie()),
            ("x-forwarded-for", format!("{}{}", self.any(["", "198.51.100.9, "]), self.any(named))),
        ];
        let mut request = http::Request::get(self.target());
        for (name, value) in fields {
            request = request.header(self.cased(name), value);
        }
        (request.body(()).unwrap(), self.any([ADDRESS.into(), mapped.into(), BALANCER.into()]))
    }
}

fn rulebook(key: &str, algorithm: &str) -> Rulebook {
    let yaml = format!(
        "trusted_proxies: {BALANCER}
limits: {{l: {{key: '{key}', rate: {PERMITS}/day, algorithm: {algorithm}}}}}
routes: {{path: /accounts, respond: {{}}, limits: l}}"
    );
    Rulebook::new(Config::parse(&yaml, Path::new("proxy.yaml")).unwrap().config).unwrap()
}

fn claims(rulebook: &Rulebook, (mut request, peer): (http::Request<()>, IpAddr)) -> Vec<OwnedClaim> {
    let arrival = rulebook.header_filter.apply(request.headers_mut(), peer);
    let head = Head::of(&request, arrival.address);
    let mut attributes = rulebook.attributes(&head, None);
    let claims = rulebook.route(&mut attributes).and_then(|_| rulebook.claims(&attributes));
    let claims = claims.unwrap_or_else(|why| panic!("{why}: {request:?}"));
    claims.iter().map(|claim| claim.with_rule(rulebook.limits()).to_owned()).collect()
}

/// How many requests the fleet admits, and all that the store receives.
async fn run(
    seed: u64,
    rulebook: &Rulebook,
    replicas: usize,
    midway: Network,
    mut speller: Speller,
) -> (u64, Vec<Op>) {
    let limit = &rulebook.config().limits[0];
    let (mut fleet, key) =
        (Fleet::new(seed, replicas, &limit.budget, limit.policy), limit.key[0].to_string());
    fleet.server().received = Some(Vec::new());
    let mut total = 0;
    // Half of the budget, a flood, and then another flood with the store in order.
    for (network, requests) in [(Network::Well, PERMITS / 2), (midway, 4 * PERMITS), (Network::Well, PERMITS)]
    {
        fleet.server().network = network;
        let next = |fleet: &mut Fleet| {
            let claims = claims(rulebook, speller.request(&key));
            (fleet.random.usize(..replicas), Request { claims, ..Request::default() })
        };
        fleet.send_with(1000, millis(requests), next).await;
        total += admitted(&fleet.records().await);
        sleep(millis(100)).await;
    }
    (total, fleet.server().received.take().unwrap())
}

fn key_names(ops: &[Op]) -> BTreeSet<String> {
    let name = |claim: &OwnedClaim| {
        let mut name = Vec::new();
        Layout::new("tidegate:").write_state_key(&mut name, &claim.rule, claim.client);
        String::from_utf8(name).unwrap()
    };
    ops.iter().flat_map(|op| &op.claims).map(name).collect()
}

/// Looks for the key as text, as Base64, in hexadecimal and as a list of bytes.
fn holds_key(text: &str) -> bool {
    let forms = |key: &str| {
        let hex = String::from_iter(key.bytes().map(|byte| format!("{byte:02x}")));
        let bytes = format!("{:?}", key.as_bytes()).replace(['[', ']'], "");
        [key.into(), STANDARD.encode(&key[..9]).to_lowercase(), hex, bytes]
    };
    let text = text.to_lowercase();
    [SECRET, &ADDRESS.to_string()].into_iter().flat_map(forms).any(|form| text.contains(&form))
}

#[tokio::test(start_paused = true)]
async fn respelling_gains_nothing_and_the_store_gets_only_a_hash() {
    let mut seed = 0;
    for key in KEYS {
        let random_size = Rng::with_seed(seed).usize(2..50);
        for replicas in [1, random_size, 50] {
            for midway in [Network::Well, Network::Down] {
                seed += 1;
                let rulebook = rulebook(key, ALGORITHMS[Rng::with_seed(seed).usize(..ALGORITHMS.len())]);
                let context = format!("seed {seed}, {key} on {replicas}, {midway:?}");
                let (usual, usual_ops) = run(seed, &rulebook, replicas, midway, Speller(None)).await;
                let speller = Speller(Some(Rng::with_seed(seed)));
                let (respelled, ops) = run(seed, &rulebook, replicas, midway, speller).await;

                let expected =
                    if midway == Network::Well { PERMITS..=PERMITS } else { PERMITS / 2..=3 * PERMITS };
                assert!(expected.contains(&usual), "{context}: {usual} with one spelling");
                assert!(respelled <= usual, "{context}: {respelled}, and {usual} with one spelling");

                let names = key_names(&ops);
                assert!(names.len() == 1 && names == key_names(&usual_ops), "{context}: {names:?}");
                let received = format!("{names:?} {ops:?}");
                assert!(!holds_key(&received), "{context}: {received}");
            }
        }
    }
}
