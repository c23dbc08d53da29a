//! Laws of the parsers that read a client's text, on seeded random input.

use std::net::IpAddr;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderValue, Method};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tidegate::admission::{Head, Rejection, Rulebook, client_address};
use tidegate::canonical::path;
use tidegate::config::Clients;
use tidegate::config::Networks;
use tidegate::fingerprint::Fingerprint;

use super::{claims, config, rulebook};

/// Paths made of the pieces that servers disagree on.
fn tricky_path() -> impl Strategy<Value = String> {
    let pieces = ["/", "/", "/", ".", "..", "%2e", "%2F", "%5c", "\\", ";", "%3b", "%", "a", "B", "%41", "é"];
    vec(select(pieces.to_vec()), 0..10).prop_map(|pieces| format!("/{}", pieces.concat()))
}

fn header(name: &'static str, lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> HeaderMap {
    let line = |bytes: &[u8]| (name.parse().unwrap(), HeaderValue::from_bytes(bytes).unwrap());
    lines.into_iter().map(|bytes| line(bytes.as_ref())).collect()
}

/// The client under a limit keyed on `k`: in the query on route 0, in a cookie on route 1.
fn client(route: usize, query: &str, headers: &HeaderMap) -> Result<Fingerprint, Rejection> {
    static RULEBOOK: LazyLock<Rulebook> = LazyLock::new(|| {
        let limits = "q: {key: 'query:k', rate: 1/s}, c: {key: 'cookie:k', rate: 1/s}";
        rulebook(&config(limits, "{path: /q, upstream: app, limits: q}, {upstream: app, limits: c}"))
    });
    let head = Head {
        address: [192, 0, 2, 1].into(),
        method: &Method::GET,
        host: "",
        path: "/",
        query: Some(query),
        headers,
        tls: false,
        port: 80,
    };
    Ok(claims(&RULEBOOK, route, &head)?[0].client)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(429),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_server_finds_a_dot_segment_in_a_resolved_path(sent in tricky_path()) {
        if let Ok(resolved) = path::resolved(&sent) {
            let decoded = percent_encoding::percent_decode_str(&resolved).decode_utf8_lossy();
            let mut names = decoded.split(['/', '\\']).filter_map(|piece| piece.split(';').next());
            prop_assert!(!names.any(|name| name == "." || name == ".."));
            prop_assert_eq!(path::resolved(&resolved), Ok(resolved.clone()));
        }
    }

    #[test]
    fn stripping_a_prefix_drops_just_the_segments_that_matched(sent in tricky_path(), count in 0..3usize) {
        let segments = |path: &str| -> Vec<Vec<u8>> {
            let matched = path::matched(path);
            matched.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(Vec::from).collect()
        };
        let expected: Vec<_> = segments(&sent).into_iter().skip(count).collect();
        prop_assert_eq!(segments(&format!("/{}", path::split_prefix(&sent, count).1)), expected);
    }

    #[test]
    fn every_spelling_of_a_path_matches_alike(
        segments in vec((
            select(vec!["/", "//", "/./", "/x/../", "/x/%2E%2e/", "/;p/"]),
            "[a-z]{1,3}",
            0..3,
            select(vec!["", ";p=1", "%2F"]),
        ), 1..4),
    ) {
        let (mut plain, mut spelled) = (String::new(), String::new());
        for (before, name, style, after) in segments {
            let encoded = name.bytes().map(|byte| format!("%{byte:x}")).collect();
            plain += &format!("/{name}");
            let name = &[name.to_uppercase(), encoded, name][style as usize];
            spelled += &format!("{before}{name}{after}");
        }
        prop_assert_eq!(&*path::matched(&path::resolved(&spelled).unwrap()).into_owned(), plain.as_bytes());
    }

    #[test]
    fn nothing_left_of_the_client_changes_its_address(
        forged in vec("[ -~]{0,20}", 0..3),
        client in any::<[u8; 3]>(),
        form in select(vec!["@", " @:4711 ", "::ffff:@", "[::ffff:@]:80"]),
        proxies in vec(select(vec![",10.0.0.2", ", 10.9.9.9:80", "\n10.0.0.3"]), 0..3),
    ) {
        let clients = Clients {
            trusted_proxies: vec!["10.0.0.0/8".parse().unwrap()],
            client_ip_header: None,
            client_ip_skip: 0,
            ipv6_prefix: 64,
        };
        let client = IpAddr::from([203, client[0], client[1], client[2]]);
        let chain = format!("{},{}{}", forged.join("\n"), form.replace('@', &client.to_string()), proxies.concat());
        let headers = header("x-forwarded-for", chain.split('\n'));
        prop_assert_eq!(client_address(&clients, [10, 0, 0, 1].into(), &headers), client);
    }

    #[test]
    fn a_sorted_search_of_networks_agrees_with_a_scan(networks in vec((any::<u8>(), 26..=32u8), 0..8), last: u8) {
        let address = |last| IpAddr::from([10, 0, 0, last]);
        let networks: Vec<_> = networks.iter().map(|&(last, bits)| ipnet::IpNet::new(address(last), bits).unwrap()).collect();
        let expected = networks.iter().any(|network| network.contains(&address(last)));
        prop_assert_eq!(Networks::new(&networks).contains(address(last)), expected);
    }

    #[test]
    fn any_bytes_survive_a_query_or_a_cookie(key in vec(any::<u8>(), 1..20), noise in "[a-j%+=\" ]{0,12}") {
        let (expected, key) = (Ok(Fingerprint::of(&key)), percent_encode(&key, NON_ALPHANUMERIC));
        prop_assert_eq!(&client(0, &format!("{noise}&%6B={key}&x=k"), &HeaderMap::new()), &expected);
        prop_assert_eq!(&client(1, "", &header("cookie", [format!("{noise}; k={key};x=k")])), &expected);
    }

    #[test]
    fn a_second_value_is_never_picked_silently(first in "[ab]{0,2}", second in "[ab]{0,2}") {
        let in_query = client(0, &format!("k={first}&k={second}"), &HeaderMap::new());
        prop_assert_eq!(in_query.is_ok(), first == second);
    }
}
