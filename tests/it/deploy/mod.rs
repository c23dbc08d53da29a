//! The files in deploy/, each put to the program that will read it, where that can run in a test.

mod build;
mod monitoring;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

const TIDEGATE: &str = env!("CARGO_BIN_EXE_tidegate");

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy").join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn documents(yaml: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(yaml);
    documents.map(|document| Value::deserialize(document).unwrap()).collect()
}

/// Returns what it wrote to stderr.
fn succeeds(command: &mut Command) -> String {
    let output = command.output().expect("tests/run installs the programs that tests need");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
    stderr.into()
}

fn kubernetes(kind: &str) -> Value {
    let mut all = documents(&text("kubernetes/tidegate.yaml")).into_iter();
    all.find(|document| document["kind"] == kind).unwrap()
}

fn kubernetes_config() -> String {
    kubernetes("ConfigMap")["data"]["proxy.yaml"].as_str().unwrap().into()
}

#[test]
fn every_proxy_yaml_passes_check_without_a_warning() {
    for yaml in [text("compose/tidegate/proxy.yaml"), kubernetes_config()] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("proxy.yaml"), yaml).unwrap();
        let mut check = Command::new(TIDEGATE);
        check.arg("check").current_dir(&folder);
        check.env("TIDEGATE_ADMIN_TOKEN", "a-long-enough-secret");
        assert_eq!(succeeds(check.env("REDIS_URL", "redis://redis:6379")), "");
    }
}

#[test]
fn every_proxy_yaml_limits_a_client_that_makes_up_keys() {
    for yaml in [text("compose/tidegate/proxy.yaml"), kubernetes_config()] {
        let limit = &documents(&yaml)[0]["limits"]["per-ip"];
        assert!(limit["key"] == "ip" && limit["all_routes"] == true, "{yaml}");
    }
}

#[test]
fn a_pod_exposes_the_configured_ports_and_is_given_time_to_drain() {
    let config = &documents(&kubernetes_config())[0];
    let pod = &kubernetes("Deployment")["spec"]["template"]["spec"];
    let ports = pod["containers"][0]["ports"].as_array().unwrap();
    for (port, address) in ports.iter().zip([&config["listen"], &config["admin"]["address"]]) {
        assert_eq!(*address, format!("0.0.0.0:{}", port["containerPort"]));
    }
    let seconds = |name: &str| {
        let span = config["shutdown"][name].as_str().unwrap();
        tidegate::config::parse_duration(span).unwrap().as_secs()
    };
    let grace = pod["terminationGracePeriodSeconds"].as_u64().unwrap();
    assert!(grace > seconds("delay") + seconds("timeout"));
}

#[test]
fn compose_mounts_files_that_exist_and_prometheus_scrapes_its_services() {
    let compose = &documents(&text("compose/compose.yaml"))[0];
    let services = compose["services"].as_object().unwrap();
    let users = services.values().chain([&compose["x-replica"]]);
    let mounts: Vec<_> = users.filter_map(|user| user["volumes"].as_array()).flatten().collect();
    assert!(!mounts.is_empty());
    for mount in mounts {
        let (source, _) = mount.as_str().unwrap().split_once(':').unwrap();
        assert!(path("compose").join(source).exists(), "{source}");
    }
    let scrape = &documents(&text("prometheus/prometheus.yml"))[0]["scrape_configs"][0];
    for target in scrape["static_configs"][0]["targets"].as_array().unwrap() {
        let (service, _) = target.as_str().unwrap().split_once(':').unwrap();
        assert!(services.contains_key(service), "{service}");
    }
}

#[test]
fn systemd_accepts_the_unit_and_rates_it_hardened() {
    let folder = TempDir::new().unwrap();
    let unit = folder.path().join("tidegate.service");
    let installed = text("systemd/tidegate.service").replace("/usr/local/bin/tidegate", TIDEGATE);
    fs::write(&unit, installed).unwrap();

    let complaints = succeeds(Command::new("systemd-analyze").arg("verify").arg(&unit));
    assert!(!complaints.contains("tidegate.service"), "{complaints}");
    let rating = ["security", "--offline=true", "--threshold=20"];
    succeeds(Command::new("systemd-analyze").args(rating).arg(&unit));
}
