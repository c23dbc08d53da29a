//! Every fenced block in the README and docs, tried as a reader would try it.
//!
//! A `yaml` block passes `check`. Each line of an `sh` block succeeds in a shell. A `console` block is a
//! transcript: each `$` line prints exactly what stands under it.

use std::path::Path;
use std::process::{Command, Stdio};

use regex::Regex;
use tempfile::TempDir;
use tidegate::config::SHIPPED;
use tokio::time::timeout;

use super::{in_repository, page, page_names};
use crate::config::{folder_with, outcome, tidegate};
use crate::support::{Call, Echo, PATIENCE, Proxy, Tool};

/// How the commands begin that are run here.
const RUN: &[&str] = &["tidegate ", "curl ", "cat ", "tail ", "source "];

/// Of these, only the files that they name are checked.
const NOT_RUN: &[&str] = &[
    // `admin::demo` runs it.
    "tidegate demo",
    // They build, test or measure the project itself.
    "cargo ",
    "rustup ",
    "deploy/build",
    "tests/run",
    "MEASURE=1 tests/run",
    "benches/",
    // They need a container engine, a cluster or root. `deploy` checks the files.
    "export ",
    "docker ",
    "kubectl ",
    "sudo ",
];

struct Block {
    page: String,
    language: String,
    text: String,
}

fn blocks() -> Vec<Block> {
    let mut blocks = Vec::new();
    for name in page_names() {
        for fenced in page(&name).split("```").skip(1).step_by(2) {
            let (language, text) = fenced.split_once('\n').unwrap();
            blocks.push(Block { page: name.clone(), language: language.into(), text: text.into() });
        }
    }
    blocks
}

fn first_block(page: &str, language: &str) -> String {
    blocks().into_iter().find(|block| block.page == page && block.language == language).unwrap().text
}

/// A command, and what the page shows it printing.
struct Step {
    line: String,
    shown: Option<String>,
}

impl Block {
    fn steps(&self) -> Vec<Step> {
        match self.language.as_str() {
            "sh" => {
                let joined = self.text.replace("\\\n", "");
                joined.lines().map(|line| Step { line: line.into(), shown: None }).collect()
            }
            "console" => {
                let transcript = self.text.strip_prefix("$ ").expect("a transcript starts with a command");
                let steps = transcript.split("\n$ ").map(|step| step.split_once('\n').unwrap_or((step, "")));
                steps.map(|(line, shown)| Step { line: line.into(), shown: Some(shown.into()) }).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl Step {
    fn starts_with_one_of(&self, beginnings: &[&str]) -> bool {
        beginnings.iter().any(|beginning| self.line.starts_with(beginning))
    }

    fn is_run(&self) -> bool {
        self.starts_with_one_of(RUN) && !self.starts_with_one_of(NOT_RUN)
    }
}

#[test]
fn every_block_is_of_a_kind_that_is_tested() {
    for block in blocks() {
        match (block.page.as_str(), block.language.as_str()) {
            (_, "yaml" | "sh" | "console") => {}
            // Doctests of `embed`.
            ("docs/library.md", "rust") => {}
            // .ci/run builds with these features.
            ("docs/library.md", "toml") => assert!(block.text.contains("default-features = false")),
            // The input of that page's transcript.
            ("docs/nginx.md", "nginx") => assert_eq!(block.text, first_block(&block.page, "nginx")),
            // `stores::topologies` gives it to a real Redis.
            ("docs/redis.md", "text") if block.text.starts_with("ACL SETUSER ") => {}
            (page, language) => panic!("{page}: no test reads this `{language}` block:\n{}", block.text),
        }
    }
}

#[test]
fn every_yaml_block_passes_check_without_a_warning() {
    let variable = Regex::new(r"\$\{(\w+)\}").unwrap();
    let mut checked = 0;
    for Block { page, text, .. } in blocks().iter().filter(|block| block.language == "yaml") {
        let folder = folder_with(&[("proxy.yaml", text)]);
        let variables = variable.captures_iter(text).map(|found| (found[1].to_owned(), "a-value"));
        let (code, _, stderr) = outcome(tidegate(folder.path(), &["check"]).envs(variables));
        assert_eq!((code, stderr.as_str()), (0, ""), "{page}:\n{text}");
        checked += 1;
    }
    assert!(checked > 0);
}

#[test]
fn a_command_that_is_not_run_is_listed_and_names_files_that_exist() {
    let is_ours = |word: &&str| ["deploy/", "tests/", "benches/"].iter().any(|top| word.starts_with(top));
    for block in blocks() {
        for step in block.steps().iter().filter(|step| !step.is_run()) {
            let place = format!("{}: {}", block.page, step.line);
            assert!(step.starts_with_one_of(NOT_RUN) && step.shown.is_none(), "nothing runs {place}");
            for file in step.line.split_whitespace().filter(is_ours) {
                assert!(in_repository(file).exists(), "{place}");
            }
        }
    }
}

#[tokio::test]
async fn every_command_works_and_prints_what_is_shown() {
    let mut faults = Vec::new();
    let mut tried = 0;
    for block in blocks() {
        let steps: Vec<_> = block.steps().into_iter().filter(Step::is_run).collect();
        if steps.is_empty() {
            continue;
        }
        let desk = Desk::new().await;
        for step in &steps {
            tried += 1;
            if step.line.starts_with("tidegate run") {
                desk.assert_serves(&step.line).await;
            } else if let Err(fault) = desk.follow(step).await {
                faults.push(format!("{}: {}\n{fault}", block.page, step.line));
            }
        }
    }
    assert!(tried > 0 && faults.is_empty(), "{}", faults.join("\n"));
}

/// These stand in a table or a sentence, and speak of a file on their own page.
#[tokio::test]
async fn commands_in_running_text_work_with_their_pages_file() {
    let command = Regex::new("`(tidegate (?:client \\w+ monthly|explain --domain) [^`]+)`").unwrap();
    for (name, in_file, count) in
        [("docs/customers.md", "monthly:", 6), ("docs/deciding.md", "domain: shop", 1)]
    {
        let file = blocks().into_iter().find(|it| it.page == name && it.text.contains(in_file)).unwrap().text;
        let folder = folder_with(&[("proxy.yaml", &file), ("keys.txt", "KEY\n")]);
        let in_memory = file.replace("redis://127.0.0.1:6379", "off").replace(":8081", ":0");
        let desk = Desk { folder, upstream: Echo::start().await, proxy: Proxy::start(&in_memory).await };
        let lines = Vec::from_iter(command.captures_iter(&page(name)).map(|found| found[1].to_owned()));
        assert_eq!(lines.len(), count, "{name}");
        for line in lines {
            assert_eq!(desk.follow(&Step { line: line.clone(), shown: None }).await, Ok(()), "{line}");
        }
    }
}

/// What a reader has at hand: the files that the pages speak of, and the shipped `proxy.yaml` serving.
/// Ports of the kernel's choosing stand in for those on the page.
struct Desk {
    folder: TempDir,
    upstream: Echo,
    proxy: Proxy,
}

impl Desk {
    async fn new() -> Self {
        let nginx = first_block("docs/nginx.md", "nginx");
        let misspelled = first_block("docs/configuration.md", "yaml").replace("rate: 5/min", "rat: 5/min");
        let folder = folder_with(&[
            ("proxy.yaml", SHIPPED),
            ("misspelled.yaml", &misspelled),
            ("new.yaml", "limits: {per-ip: {rate: 5/min}}\nroutes: {respond: {}, limits: per-ip}"),
            ("nginx.conf", &format!("events {{}}\nhttp {{\n{nginx}}}")),
            ("shop.conf", &nginx),
            ("access.log", &access_log()),
            ("config/edge.yaml", "domain: edge\ndescriptors: [{key: user, rate_limit: {unit: day}}]"),
        ]);
        let upstream = Echo::start().await;
        let proxy = Proxy::start(&shipped_in_front_of(&upstream)).await;
        Self { folder, upstream, proxy }
    }

    async fn follow(&self, step: &Step) -> Result<(), String> {
        let line = (step.line.replace("/etc/nginx/", "").replace("/var/log/nginx/", ""))
            .replace("localhost:8080", &self.proxy.address.to_string())
            .replace("localhost:4290", &self.proxy.admin.to_string())
            .replace("tidegate client ", &format!("tidegate client --admin {} ", self.proxy.admin));
        let mut command = tokio::process::Command::from(shell(self.folder.path(), &line));
        let output = timeout(PATIENCE, command.kill_on_drop(true).output()).await.expect(&line).unwrap();

        let printed = String::from_utf8(output.stdout).unwrap();
        let should_fail = step.shown.as_ref().is_some_and(|shown| shown.starts_with("error: "));
        let is_as_shown = step.shown.as_ref().is_none_or(|shown| shown.trim_end() == printed.trim_end());
        match output.status.code() == Some(should_fail.into()) && is_as_shown {
            true => Ok(()),
            false => Err(format!("ended with {} and printed:\n{printed}", output.status)),
        }
    }

    /// Every `run` in the manual gives each API key 100 requests a minute.
    async fn assert_serves(&self, line: &str) {
        let folder = folder_with(&[("proxy.yaml", &shipped_in_front_of(&self.upstream))]);
        let free_ports = "--listen 127.0.0.1:0 --admin 127.0.0.1:0";
        let here = (line.replace("http://127.0.0.1:3000", &format!("{} {free_ports}", self.upstream.url)))
            .replace("--decide", &format!("{free_ports} --decide"));
        let server = Tool::start(&mut shell(folder.path(), &here));
        let allowed = if line.contains("--decide nginx") { 204 } else { 200 };
        let address = server.said_after("listening address=").await.parse().unwrap();
        for (key, remaining) in [("a", "99"), ("a", "98"), ("b", "99")] {
            let reply =
                Call::new(address, "GET", "/").header("x-original-uri", "/").header("x-api-key", key).await;
            assert_eq!(
                (reply.status, reply.header("x-ratelimit-remaining")),
                (allowed, Some(remaining)),
                "{line}"
            );
        }
    }
}

fn shipped_in_front_of(upstream: &Echo) -> String {
    [
        ("listen: 127.0.0.1:8080", "listen: 127.0.0.1:0"),
        ("admin: 127.0.0.1:4290", "admin: 127.0.0.1:0"),
        ("${REDIS_URL:-off}", "off"),
        ("${UPSTREAM:-http://127.0.0.1:3000}", &upstream.url),
    ]
    .iter()
    .fold(SHIPPED.into(), |yaml: String, (shipped, ours)| {
        assert!(yaml.contains(shipped), "{shipped}");
        yaml.replace(shipped, ours)
    })
}

/// One client sends two bursts of eight, five minutes apart. Another sends one request.
fn access_log() -> String {
    let bursts = (0..8).chain(300..308).map(|second| ("203.0.113.7", second));
    let line = |(address, second): (&str, u32)| {
        let time = format!("02/Jan/2026:00:{:02}:{:02} +0000", second / 60, second % 60);
        format!("{address} - - [{time}] \"GET / HTTP/1.1\" 200 5\n")
    };
    bursts.chain([("203.0.113.8", 308)]).map(line).collect()
}

/// `line` in `folder`, with our binary first on the path and stderr mixed in as on a terminal.
fn shell(folder: &Path, line: &str) -> Command {
    let ours = Path::new(env!("CARGO_BIN_EXE_tidegate")).parent().unwrap();
    let path = format!("{}:{}", ours.display(), std::env::var("PATH").unwrap());
    let mut command = Command::new("bash");
    command.args(["--norc", "-eo", "pipefail", "-c", &format!("exec 2>&1; cd; {line}")]);
    command.env_clear().env("PATH", path).env("HOME", folder).stdin(Stdio::null());
    command
}
