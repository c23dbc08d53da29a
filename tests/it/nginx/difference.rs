//! Generated configurations in a real nginx and in their import, side by side on generated requests.

use fastrand::Rng;

use super::pair::{Pair, Sent};

/// `DIFFERENCE_SEEDS=50` tries more.
const SEEDS: u64 = 3;
/// Each is a small configuration of its own, which saves starting a pair for it.
const SERVERS: usize = 6;
const REQUESTS: usize = 400;

const TABLES: &str = r#"
    geo $zone { default far; 127.0.0.0/30 near; 127.0.0.2 home; 127.0.0.8/29 near; }
    geo $blocked { default 0; 127.0.0.3 1; }
    map $http_x_tier $tier { default basic; gold top; PLATINUM top; "" none; ~^s silver; }
    map $request_method $writes { default 0; POST 1; DELETE 1; }
    map $uri $area { ~^/a/ one; ~*\.css$ styles; default $zone; }
    upstream pool { server UPSTREAM; }
"#;
const CONDITIONS: &[&str] = &[
    "$request_method = POST",
    "$request_method !~ ^(GET|HEAD)$",
    "$http_x_tier",
    "$http_x_tier != gold",
    "$http_x_tier ~* ^g",
    "$http_x_tier ~ ^$",
    "$http_x_tier ~ d$",
    "$http_x_tier = ''",
    "$arg_k = 1",
    "$cookie_c != 1",
    "$args ~ k=",
    "$request_uri ~ ^/a.*=2",
    "$uri ~ /b",
    "$uri = /a/b",
    "$remote_addr = 127.0.0.2",
    "$server_port = PORT1",
    "$scheme = http",
    "$blocked",
    "$writes",
    "$tier = top",
    "$zone != near",
    "$area = one",
    "$mark",
];
const ANSWERS: &[&str] = &[
    "return 403;",
    "return 410;",
    "return 204;",
    "return 200 'hello $tier from $remote_addr $arg_k';",
    "return 301 https://$host$request_uri;",
    "return 302 /login?from=$zone&k=$arg_k;",
    "return 307 https://b.test$uri$is_args$args;",
    "rewrite ^/a/(.*)$ /new/$1 permanent;",
    "rewrite ^(/b.*)$ https://$host$1?v=1 redirect;",
    "rewrite ^ https://b.test/home?;",
    "set $mark 1;",
    "rewrite ^/c /a/b last;",
];
const SETTINGS: &[&str] = &[
    "allow 127.0.0.2; deny all;",
    "deny 127.0.0.2; allow 127.0.0.0/30; deny all;",
    "deny 127.0.0.8/29;",
    "allow all;",
    "proxy_set_header Host $host;",
    "proxy_set_header X-A $tier; proxy_set_header X-B '$remote_addr $http_x_tier $scheme';",
    "proxy_set_header X-A $http_x_tier; proxy_set_header X-Tier '';",
    "proxy_set_header X-B $request_method:$request_uri:$area:$server_port;",
    "add_header X-Out $zone;",
    "add_header X-Out 'at $host' always;",
    "proxy_hide_header X-Out;",
    "proxy_redirect http://inside.test/ /outside/;",
];
const IN_LOCATION: &[&str] = &[
    "limit_except GET { deny all; }",
    "limit_except POST { allow 127.0.0.2; deny all; }",
    "deny all;",
    "internal;",
    "rewrite ^/a/(.*)$ /inner/$1 break;",
    "rewrite ^/(\\w+)/(\\w+)$ /item?kind=$1&id=$2 break;",
    "rewrite /b /fixed? break;",
    "if ($arg_k) { add_header X-Out k; }",
];
const PREFIXES: &[&str] =
    &["/", "/a", "/a/", "/A/", "/a/b", "/b/", "/c", "= /a", "= /a/b", "= /b/", "= /", "^~ /c/", "^~ /a/b/"];
const EXPRESSIONS: &[&str] = &[r"~ \.php$", r"~* \.css$", "~ ^/(a|c)/b", "~ /$", r"~ /\.(?!well)", "~* ^/B"];
const UPSTREAMS: &[&str] =
    &["http://UPSTREAM", "http://pool", "http://unix:SOCKET:", "http://pool$request_uri"];
const UPSTREAMS_WITH_PATH: &[&str] =
    &["http://UPSTREAM/", "http://pool/v2/", "http://UPSTREAM/v2", "http://unix:SOCKET:/s/"];
const SEGMENTS: &[&str] = &[
    "a", "a", "a", "A", "b", "b", "B", "c", "ab", "", "x.php", "x;.php", "x.CSS", ".git", ".well", "a;v",
    "x%20y",
];
const QUERIES: &[&str] = &[
    "",
    "",
    "?k=1",
    "?k=0",
    "?j=3&K=2",
    "?status=500&header=x-out:up",
    "?header=x-out:up",
    "?status=302&header=location:http://inside.test/x",
    "?status=302&header=location:http://pool/v2/x",
];

struct Generator(Rng);

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    /// Up to `most` different ones.
    fn some(&mut self, choices: &[&'static str], most: usize) -> Vec<&'static str> {
        let count = self.0.usize(..=most);
        let mut chosen = self.0.choose_multiple(choices.iter().copied(), count);
        self.0.shuffle(&mut chosen);
        chosen
    }

    fn settings(&mut self) -> String {
        let guards = self
            .some(CONDITIONS, 2)
            .into_iter()
            .map(|test| format!("if ({test}) {{ {} }}\n", self.pick(ANSWERS)));
        String::from_iter(guards) + &self.some(SETTINGS, 2).join("\n")
    }

    fn location(&mut self, pattern: &str, is_nested: bool) -> String {
        let mut inside = self.settings() + &self.some(IN_LOCATION, 1).concat();
        if !is_nested && pattern.starts_with(['/', '^']) && self.0.u8(..3) == 0 {
            let path = pattern.trim_start_matches("^~ ");
            let nested = [self.pick(EXPRESSIONS).into(), format!("{path}b/"), format!("= {path}c")];
            let nested = nested[self.0.usize(..3)].clone();
            inside += &self.location(&nested, true);
        }
        let can_have_path = !pattern.starts_with('~') && self.0.bool();
        let upstream = self.pick(if can_have_path { UPSTREAMS_WITH_PATH } else { UPSTREAMS });
        let answer = if self.0.u8(..8) == 0 { self.pick(ANSWERS) } else { "" };
        format!("location {pattern} {{\n{inside}\n{answer} proxy_pass {upstream};\n}}\n")
    }

    fn server(&mut self, number: usize) -> String {
        let listen =
            self.pick(&["listen ADDRESS0;", "listen ADDRESS1;", "listen ADDRESS0; listen ADDRESS1;"]);
        let name = self
            .pick(&["sN.test", "*.sN.test", ".sN.test", "sN.*", r"~^(www\.)?sN\."])
            .replace('N', &number.to_string());
        let mut patterns = [self.some(PREFIXES, 5), self.some(EXPRESSIONS, 2)].concat();
        patterns.extend((!patterns.contains(&"/")).then_some("/"));
        let settings = if self.0.bool() { self.settings() } else { String::new() };
        let locations = String::from_iter(patterns.iter().map(|pattern| self.location(pattern, false)));
        format!("server {{\n{listen} server_name {name}; set $mark '';\n{settings}\n{locations}}}\n")
    }

    fn request(&mut self) -> Sent {
        let segments: Vec<_> = (0..self.0.usize(1..=3)).map(|_| self.pick(SEGMENTS)).collect();
        let mut headers =
            vec![("host", format!("{}s{}.test", self.pick(&["", "", "www."]), self.0.usize(..SERVERS)))];
        headers.extend(
            self.some(&["gold", "Gold", "platinum", "steel", "0"], 1)
                .pop()
                .map(|tier| ("x-tier", tier.into())),
        );
        headers.extend(self.some(&["c=1", "b=1; c=2"], 1).pop().map(|cookie| ("cookie", cookie.into())));
        Sent {
            listener: self.0.usize(..2),
            from: self.pick(&["127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.9", "127.0.0.20"]),
            method: self.pick(&["GET", "GET", "POST", "DELETE"]),
            target: format!("/{}{}", segments.join("/"), self.pick(QUERIES)),
            headers,
        }
    }
}

#[tokio::test]
async fn generated_configurations_behave_as_in_nginx() {
    let (mut forwarded, mut refused, mut redirected) = (0, 0, 0);
    for seed in 0..std::env::var("DIFFERENCE_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap()) {
        let mut generator = Generator(Rng::with_seed(seed));
        let servers: Vec<_> = (0..SERVERS).map(|number| generator.server(number)).collect();
        let pair = Pair::start(&(TABLES.to_owned() + &servers.concat())).await;
        let mut differences = String::new();
        for _ in 0..REQUESTS {
            let sent = generator.request();
            let [expected, got] = pair.outcomes(&sent).await;
            if got != expected {
                differences += &format!("{sent:?}\n  nginx {expected:?}\n  ours  {got:?}\n");
            }
            forwarded += usize::from(!expected.forwarded.is_empty());
            refused += usize::from(expected.status == 403);
            redirected += usize::from(expected.forwarded.is_empty() && expected.location.is_some());
        }
        assert!(differences.is_empty(), "seed {seed}\n{differences}{}\n{}", pair.notes, servers.concat());
    }
    assert!(forwarded > 200 && refused > 50 && redirected > 50, "{forwarded} {refused} {redirected}");
}
