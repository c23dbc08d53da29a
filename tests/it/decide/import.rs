//! `import-envoy`: the ways in which envoyproxy/ratelimit matches a descriptor, on a running import.

use super::{call, expect};
use crate::config::{folder_with, outcome, tidegate};
use crate::support::Proxy;

fn import(files: &[&str]) -> (i32, String, String) {
    let files = Vec::from_iter(["a.yaml", "b.yaml"].into_iter().zip(files.iter().copied()));
    let folder = folder_with(&files);
    outcome(tidegate(folder.path(), &["import-envoy"]).args(files.iter().map(|(name, _)| name)))
}

/// `N/UNIT` in the files is short for a `rate_limit`'s two keys.
async fn imported(files: &[&str]) -> Proxy {
    let short = regex::Regex::new(r"(\d+)/(\w+)").unwrap();
    let files =
        Vec::from_iter(files.iter().map(|file| short.replace_all(file, "requests_per_unit: $1, unit: $2")));
    let (code, yaml, notes) = import(&Vec::from_iter(files.iter().map(|file| &**file)));
    assert_eq!((code, &*notes), (0, ""));
    let proxy = Proxy::start(&yaml.replace(":8081", ":0")).await;
    assert!(!proxy.log().contains("warning"), "{yaml}");
    proxy
}

#[tokio::test]
async fn a_value_wins_over_a_wildcard_and_that_over_the_bare_key() {
    let file = "
domain: d
descriptors:
  - {key: file, rate_limit: {10/hour}}
  - {key: file, value: 'docs/*', rate_limit: {20/hour}}
  - {key: file, value: '*.pdf', rate_limit: {30/hour}}
  - {key: file, value: 'a*b*a', rate_limit: {40/hour}}
  - {key: file, value: docs/a.pdf, rate_limit: {50/hour}}
  - {key: file, value: banned, rate_limit: {0/hour}}
  - {key: file, value: free}
  - {key: file, value: '${HOME}', rate_limit: {60/hour}}
  - {key: file, value: 007, rate_limit: {70/hour}}";
    let cases = [
        ("file=x", "OK: 9 of 10/HOUR"),
        ("file=y", "OK: 9 of 10/HOUR"),
        ("file=x", "OK: 8 of 10/HOUR"),
        ("file=docs/", "OK: 19 of 20/HOUR"),
        ("file=docs/b.pdf", "OK: 19 of 20/HOUR"),
        ("file=DOCS/b", "OK: 9 of 10/HOUR"),
        ("file=b.pdf", "OK: 29 of 30/HOUR"),
        ("file=bxpdf", "OK: 9 of 10/HOUR"),
        ("file=aba", "OK: 39 of 40/HOUR"),
        ("file=abab", "OK: 9 of 10/HOUR"),
        ("file=docs/a.pdf", "OK: 49 of 50/HOUR"),
        ("file=banned", "OVER_LIMIT: 0 of 0/HOUR over"),
        ("file=Banned", "OK: 9 of 10/HOUR"),
        ("file=free", "OK: no limit"),
        ("file=${HOME}", "OK: 59 of 60/HOUR"),
        ("file=007", "OK: 69 of 70/HOUR"),
        ("other=x", "OK: no limit"),
    ];
    expect(&imported(&[file]).await, &cases.map(|(asked, answer)| (call("d", asked), answer)));
}

#[tokio::test]
async fn a_descriptor_matches_only_at_its_depth_and_never_goes_back_for_another_branch() {
    let file = "
domain: d
descriptors:
  - key: kind
    rate_limit: {10/minute}
    descriptors: [{key: to, rate_limit: {20/DAY}}]
  - key: kind
    value: ad
    descriptors: [{key: from, rate_limit: {30/week}}]
  - key: tag
    descriptors: [{key: tag, value: b, rate_limit: {40/month}}, {key: tag, rate_limit: {50/year}}]";
    let cases = [
        ("kind=news", "OK: 9 of 10/MINUTE"),
        ("kind=news,to=ann", "OK: 19 of 20/DAY"),
        ("kind=sport,to=ann", "OK: 19 of 20/DAY"),
        ("kind=news,to=ann | kind=news", "OK: 18 of 20/DAY | 8 of 10/MINUTE"),
        ("to=ann,kind=news", "OK: no limit"),
        ("kind=news,to=ann,more=x", "OK: no limit"),
        ("kind=ad", "OK: no limit"),
        ("kind=ad,to=ann", "OK: no limit"),
        ("kind=ad,from=ann", "OK: 29 of 30/WEEK"),
        ("tag=a,tag=b", "OK: 39 of 40/MONTH"),
        ("tag=b,tag=a", "OK: 49 of 50/YEAR"),
        ("tag=b,tag=c", "OK: 49 of 50/YEAR"),
    ];
    let cases = cases.map(|(asked, answer)| (call("d", asked), answer));
    expect(&imported(&[file]).await, &cases);
}

#[tokio::test]
async fn unlimited_shadow_mode_and_shared_thresholds_carry_over() {
    let file = "
domain: d
descriptors:
  - {key: user, rate_limit: {1/hour}}
  - {key: user, value: root, rate_limit: {unlimited: true}}
  - {key: user, value: new, rate_limit: {1/hour}, shadow_mode: true}
  - key: file
    value: 'big/*'
    share_threshold: true
    rate_limit: {10/hour}
    descriptors: [{key: user, rate_limit: {20/hour}}]";
    let cases = [
        ("user=root | user=root", "OK: unlimited | unlimited"),
        ("user=new", "OK: 0 of 1/HOUR"),
        ("user=new", "OK: 0 of 1/HOUR"),
        ("file=big/a", "OK: 9 of 10/HOUR"),
        ("file=big/b", "OK: 8 of 10/HOUR"),
        ("file=big/a,user=ann", "OK: 19 of 20/HOUR"),
        ("file=big/b,user=ann", "OK: 18 of 20/HOUR"),
        ("file=big/b,user=bob", "OK: 19 of 20/HOUR"),
    ];
    expect(&imported(&[file]).await, &cases.map(|(asked, answer)| (call("d", asked), answer)));
}

#[tokio::test]
async fn a_limit_that_is_replaced_is_not_charged_and_files_of_one_domain_merge() {
    let reads = "\u{feff}domain: d\r\ndescriptors:\r\n- {key: read, rate_limit: {name: usual, 5/hour}}\r\n";
    let others = "
domain: d
descriptors:
  - {key: list, rate_limit: {name: usual, 6/hour}}
  - {key: report, rate_limit: {10/hour, replaces: [{name: usual}, {name: unknown}]}}
  - {key: admin, rate_limit: {unlimited: true, replaces: [{name: usual}]}}";
    let cases = [
        ("read=ann | list=ann | report=ann", "OK: no limit | no limit | 9 of 10/HOUR"),
        ("admin=ann | read=ann", "OK: unlimited | no limit"),
        ("read=ann | list=ann", "OK: 4 of 5/HOUR | 5 of 6/HOUR"),
    ];
    expect(&imported(&[reads, others]).await, &cases.map(|(asked, answer)| (call("d", asked), answer)));
}

#[test]
fn what_cannot_be_carried_over_stops_the_import_at_its_line() {
    let cases = [
        ("{key: b, quota_mode: true}", "quota_mode: cannot be carried over"),
        ("{key: b, metadata: {model: x}}", "metadata: cannot be carried over"),
        ("{key: 'b*'}", "only a value can have a wildcard"),
        ("{key: a}", "an earlier descriptor has this key and value"),
        ("{key: ''}", "is empty"),
        ("{value: b}", "`key` is missing"),
        ("{key: b, ratelimit: {}}", "did you mean `rate_limit`?"),
        ("{key: b, value: c, share_threshold: true}", "needs a `value` with a `*`"),
        ("{key: b, rate_limit: {unit: fortnight}}", "is not a unit"),
        ("{key: b, rate_limit: {requests_per_unit: 1}}", "`unit` is missing"),
        ("{key: b, rate_limit: {unit: day, unlimited: true}}", "beside `unlimited`"),
        ("{key: b, rate_limit: {unit: day, name: n, replaces: [{name: n}]}}", "cannot replace itself"),
        ("{key: b, rate_limit: {unit: day, replaces: [{name: ''}]}}", "is empty"),
    ];
    let start = "domain: d\ndescriptors:\n- {key: a, rate_limit: {unit: day}}\n- ";
    for (descriptor, cause) in cases {
        let (code, yaml, complaint) = import(&[&format!("{start}{descriptor}")]);
        assert_eq!((code, &*yaml), (1, ""), "{descriptor}");
        assert!(complaint.contains("a.yaml:4: ") && complaint.contains(cause), "{complaint}");
    }
    let (code, _, notes) = import(&[&format!("{start}{{key: b, detailed_metric: true}}")]);
    assert!(code == 0 && notes.starts_with("a.yaml:4: descriptors[1].detailed_metric: left out"), "{notes}");
    assert!(import(&["domain: d"]).2.contains("nothing to import"));
}
