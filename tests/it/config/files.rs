//! The file on disk, and the files that it names.

use tidegate::config::Config;
use tidegate::fingerprint::Fingerprint;

use super::{ROUTE, folder_with, with_limit};

#[test]
fn a_keys_file_as_people_save_it_is_found_beside_the_configuration() {
    let text =
        with_limit("rate: 1/s, key: bearer, overrides: {keys: own, keys_file: plans/pro.txt, rate: 9/s}");
    let folder =
        folder_with(&[("proxy.yaml", &text), ("plans/pro.txt", "\u{feff}a\r\n\r\n \tb c \r\na\r\nlast")]);
    let config = Config::load(&folder.path().join("proxy.yaml")).unwrap().config;
    let keys = &config.limits[0].overrides[0].members.as_ref().unwrap().keys;
    assert_eq!(keys.len(), 4);
    assert!(["own", "a", "b c", "last"].iter().all(|key| keys.contains(Fingerprint::of(key))));
    assert_eq!(config.sources, ["proxy.yaml", "plans/pro.txt"].map(|name| folder.path().join(name)));
}

#[test]
fn certificates_are_tried_out() {
    let [first, second] = ["a", "b"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    let folder = folder_with(&[
        ("a.pem", &first.cert.pem()),
        ("a.key", &first.signing_key.serialize_pem()),
        ("b.key", &second.signing_key.serialize_pem()),
        ("blank", "\n"),
        ("junk.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
    ]);
    let verdict =
        |keys: &str| match Config::parse(&format!("{keys}\n{ROUTE}"), &folder.path().join("proxy.yaml")) {
            Ok(loaded) => format!("{} sources", loaded.config.sources.len()),
            Err(error) => error.message,
        };
    for (keys, words) in [
        ("listen: {tls: {cert: a.pem, key: a.key}}", "3 sources"),
        ("listen: {tls: {cert: a.pem, key: b.key}}", "not the key of"),
        ("listen: {tls: {cert: a.key, key: a.key}}", "no whole certificate"),
        ("listen: {tls: {cert: a.pem, key: a.pem}}", "no private key"),
        (
            "listen: {tls: {cert: junk.pem, key: a.key}}",
            "cannot serve with this certificate: it is malformed",
        ),
        ("redis: {url: 'rediss://a', ca_file: a.pem}", "2 sources"),
        ("redis: {url: 'rediss://a', cert: a.pem, key: a.key}", "3 sources"),
        ("redis: {url: 'rediss://a', cert: a.pem, key: b.key}", "not the key of"),
        ("redis: {url: 'redis://user@a', password_file: a.key}", "2 sources"),
        ("redis: {url: 'redis://a', password_file: blank}", "empty"),
        ("upstreams: {u: {servers: 'https://a', ca_file: junk.pem}}", "unusable certificate"),
    ] {
        assert!(verdict(keys).contains(words), "{keys}: {}", verdict(keys));
    }
}

#[test]
fn a_file_that_cannot_be_read_says_why() {
    let folder = folder_with(&[("huge.yaml", &"#".repeat((16 << 20) + 1))]);
    std::fs::write(folder.path().join("utf16.yaml"), b"\xff\xfer\0").unwrap();
    for (name, words) in [
        ("absent.yaml", "No such file"),
        ("huge.yaml", "16 MiB"),
        ("utf16.yaml", "UTF-8"),
        (".", "directory"),
    ] {
        let message = Config::load(&folder.path().join(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(words), "{message}");
    }
}
