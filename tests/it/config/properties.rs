//! Seeded properties of the parsers.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidegate::config::{Budget, Description, MAX_SPAN, Rate, Span, parse_duration};
use tidegate::fingerprint::Fingerprint;

use super::{limit, parse, valid, with_limit};

const EVERYTHING: &str = include_str!("everything.yaml");

pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn spans() -> impl Strategy<Value = Duration> {
    let unit = prop::sample::select(vec![1, 1000, 60_000, 3_600_000, 86_400_000]);
    (1..3000_u64, unit).prop_map(|(count, unit)| Duration::from_millis(count * unit).min(MAX_SPAN))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_printed_duration_reads_back(span in spans()) {
        prop_assert_eq!(parse_duration(&Span(span).to_string()), Ok(span));
    }

    #[test]
    fn a_printed_rate_reads_back(permits in 0..1_000_000_000_u64, window in spans()) {
        let rate = Rate { permits, window };
        prop_assert_eq!(limit(&format!("rate: {rate}")).budget, Budget::SlidingWindow(rate));
    }

    #[test]
    fn a_fractional_rate_keeps_its_exact_pace(thousandths in 1..100_000_u64) {
        let keys = format!("rate: {}.{:03}/s", thousandths / 1000, thousandths % 1000);
        let Budget::SlidingWindow(rate) = limit(&keys).budget else { panic!("{keys}") };
        prop_assert_eq!(rate.permits * 1000, thousandths * rate.window.as_secs());
    }

    #[test]
    fn any_quantity_is_read_or_named(text in "[0-9._]{0,24} ?(r|per|/|é){0,2} ?[0-9.]{0,22}(ms|s|M|d|month|KiB|TB)?") {
        for file in [
            with_limit(&format!("rate: '{text}'")),
            with_limit(&format!("rate: 1/s, ban: '{text}'")),
            format!("\nroutes: {{respond: {{}}, max_body: '{text}'}}"),
        ] {
            prop_assert!(parse(&file).err().is_none_or(|error| error.line == Some(2) && !error.key.is_empty()));
        }
    }

    #[test]
    fn escaped_text_survives_expansion(key in "[!-~]{1,20}") {
        let written = serde_json::to_string(&key.replace('$', "$$")).unwrap();
        let config = valid(&with_limit(&format!("rate: 1/s, key: bearer, exempt: {{keys: {written}}}")));
        prop_assert!(config.limits[0].exempt.keys.contains(Fingerprint::of(key)));
    }

    #[test]
    fn a_damaged_file_is_described_or_its_line_is_named(at in 0..EVERYTHING.len(), cut in 0..12_usize, junk in "[ -~\n\té]{0,4}") {
        let text = format!("{}{junk}{}", &EVERYTHING[..at], EVERYTHING.get(at + cut..).unwrap_or_default());
        match parse(&text) {
            Ok(config) => prop_assert!(Description(&config).to_string().contains("Routes")),
            Err(error) => prop_assert!(error.line.is_some(), "{error}"),
        }
    }
}
