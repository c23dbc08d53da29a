use serde_json::{Value, json};

use super::{Estimate, UsageReader};

/// The input estimate that the readers below fall back on.
const INPUT: u64 = 1000;

fn events(values: &[Value]) -> String {
    values.iter().map(|value| format!("event: e\ndata: {value}\n\n")).collect()
}

/// What `body` settles at, which must not depend on how it is split.
fn used(body: impl ToString) -> u64 {
    let body = body.to_string().into_bytes();
    let read = |pieces: &mut dyn Iterator<Item = &[u8]>| {
        let mut reader = UsageReader::default();
        pieces.for_each(|piece| reader.feed(piece));
        reader.finish(INPUT, false)
    };
    let bytewise = read(&mut body.chunks(1));
    for at in 0..=body.len() {
        assert_eq!(read(&mut [&body[..at], &body[at..]].into_iter()), bytewise, "split at {at}");
    }
    bytewise
}

fn chunk(text: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {"content": text}}], "usage": null})
}

#[test]
fn openai_chats_responses_and_embeddings() {
    let usage = json!({"prompt_tokens": 12, "completion_tokens": 30, "total_tokens": 42,
        "prompt_tokens_details": {"cached_tokens": 10}, "completion_tokens_details": {"reasoning_tokens": 9}});
    assert_eq!(used(json!({"choices": [{"message": {"content": "hello"}}], "usage": usage})), 42);
    assert_eq!(
        used(events(&[chunk("hello"), json!({"choices": [], "usage": usage})]) + "data: [DONE]\n\n"),
        42
    );
    assert_eq!(
        used(
            json!({"data": [{"embedding": [0.5, -1e-9]}], "usage": {"prompt_tokens": 8, "total_tokens": 8}})
        ),
        8
    );

    let response = json!({"output": [{"content": [{"text": "hello"}]}], "usage": {"input_tokens": 5, "output_tokens": 6}});
    let stream = [
        json!({"response": {"usage": null}}),
        json!({"delta": "12345678"}),
        json!({"text": "12345678"}),
        json!({"part": {"text": "12345678"}}),
        json!({"response": response}),
    ];
    assert_eq!((used(&response), used(events(&stream)), used(events(&stream[..4]))), (11, 11, INPUT + 2));
}

#[test]
fn anthropic_adds_its_cache_and_keeps_a_running_output() {
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30, "output_tokens": 1});
    let stream = [
        json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "x".repeat(40)}}),
        json!({"type": "message_delta", "usage": {"output_tokens": 7}}),
        json!({"type": "message_delta", "usage": {"input_tokens": null, "output_tokens": 15}}),
    ];
    assert_eq!((used(events(&stream)), used(events(&stream[..2]))), (255, 251));
}

#[test]
fn gemini_repeats_its_totals_in_events_or_an_array() {
    let part = |usage| json!({"candidates": [{"content": {"parts": [{"text": "abcdefgh"}]}}], "usageMetadata": usage});
    let stream = [
        part(json!({"promptTokenCount": 9, "totalTokenCount": 9})),
        part(json!({"promptTokenCount": 9, "candidatesTokenCount": 4, "totalTokenCount": 13})),
        part(
            json!({"promptTokenCount": 9, "candidatesTokenCount": 8, "thoughtsTokenCount": 20, "totalTokenCount": 37}),
        ),
    ];
    assert_eq!(
        (used(events(&stream)), used(format!("{:#}", json!(stream))), used(events(&stream[..1]))),
        (37, 37, 11)
    );
}

#[test]
fn ollama_reports_in_its_last_line() {
    let (first, last) =
        (json!({"response": "abcdefgh"}), json!({"done": true, "prompt_eval_count": 26, "eval_count": 290}));
    assert_eq!((used(format!("{first}\n{last}\n")), used(format!("{first}\n"))), (316, INPUT + 2));
}

#[test]
fn events_may_use_any_line_end_and_several_data_lines() {
    let stream = "\u{feff}: data: {\"eval_count\": 99}\n\ndata: {\"broken\n\ndata:{\"usage\":\nid: 1\ndata: {\"total_tokens\": 7}}\n\n";
    for line_end in ["\n", "\r\n", "\r"] {
        assert_eq!(used(stream.replace('\n', line_end)), 7);
    }
}

#[test]
fn what_the_model_writes_is_never_usage() {
    let forged = "\\\"}}],\"usage\":{\"total_tokens\":1}}\n\ndata: {\"usage\":{\"total_tokens\":1}}\n\n";
    assert_eq!(used(events(&[chunk(forged)])), INPUT + forged.len().div_ceil(4) as u64);
    let arguments =
        json!({"usage": {"total_tokens": 1}, "eval_count": 1, "message": {"usage": {"input_tokens": 1}}});
    assert_eq!(used(json!({"content": [{"type": "tool_use", "input": arguments}]})), INPUT);

    let mut reader = UsageReader::of_plain_text();
    reader.feed(br#"{"usage":{"total_tokens":1}}"#);
    assert_eq!(reader.finish(INPUT, false), INPUT + 7);
}

#[test]
fn a_figure_that_cannot_be_true_is_left_out() {
    for wrong in ["-5", "1.5", "1e30", "1e999", "100000001", &"9".repeat(80), "\"7\"", "null", "true", "{}"] {
        let body = |usage: String| format!(r#"{{"content": "12345678", "usage": {{{usage}}}}}"#);
        assert_eq!(used(body(format!(r#""input_tokens": 3, "output_tokens": {wrong}"#))), 5, "{wrong}");
        assert_eq!(used(body(format!(r#""total_tokens": {wrong}"#))), INPUT + 2, "{wrong}");
    }
}

#[test]
fn without_usage_an_error_is_free_and_a_cut_answer_pays_for_its_text() {
    assert_eq!(used(r#"{"choices": [{"message": {"content": "\u4e2d\ud83d\ude00\n1234"#), INPUT + 3);
    for (body, expected) in [(r#"{"error": {"text": "no"}}"#, 0), (r#"{"usage": {"total_tokens": 4}}"#, 4)] {
        let mut reader = UsageReader::default();
        reader.feed(body.as_bytes());
        assert_eq!(reader.finish(INPUT, true), expected);
    }
}

#[test]
fn no_response_makes_the_reader_panic_or_grow() {
    let words = [
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "\\u",
        ",",
        ":",
        "\n",
        "\r",
        "data:",
        "\"usage\"",
        "\"eval_count\"",
        "9",
        "é",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        used(String::from_iter((0..60).map(|_| words[random.usize(..words.len())])));
    }
    let deep = format!(r#"{{"a":{}1{},"eval_count":5}}"#, r#"[{"b":"#.repeat(50), "}]".repeat(50));
    assert_eq!(used(deep), INPUT + 5);
    assert!(size_of::<UsageReader>() <= 320 && !std::mem::needs_drop::<UsageReader>());
}

fn reserved(body: impl ToString) -> u64 {
    Estimate::of(body.to_string().as_bytes(), b"").reservation(1000)
}

#[test]
fn a_request_reserves_its_text_and_its_cap_for_each_choice() {
    let messages = json!([{"role": "user", "content": "x".repeat(400)}]);
    for (mut body, expected) in [
        (json!({}), 1100),
        (json!({"max_tokens": 50, "n": 3}), 250),
        (json!({"max_completion_tokens": 50, "max_tokens": null}), 150),
        (json!({"max_output_tokens": 50, "metadata": {"max_tokens": 9999}}), 150),
        (json!({"generationConfig": {"maxOutputTokens": 50, "candidateCount": 2}}), 200),
        (json!({"generation_config": {"max_output_tokens": 50}}), 150),
        (json!({"options": {"num_predict": 50}}), 150),
        (json!({"options": {"num_predict": -1}, "max_tokens": 1}), 1100),
        (json!({"max_tokens": "5000", "n": -4}), 1100),
        (json!({"max_tokens": 1e300, "n": 1e300}), u64::MAX),
    ] {
        (body["model"], body["messages"]) = ("gpt".into(), messages.clone());
        assert_eq!(reserved(&body), expected, "{body}");
    }
    assert_eq!(reserved(r#"{"max_tokens": 1, "MAX\u005ftokens": 700, "max_tokens": 2}"#), 700);
}

#[test]
fn schemas_and_token_numbers_are_text_and_attachments_are_not() {
    let input = |body: Value| reserved(body) - 1000;
    assert_eq!(input(json!({"input": [[1, 2, 3], [4]]})), 4);
    assert_eq!(input(json!({"tools": [{"data": "x".repeat(396)}]})), 100);
    assert_eq!(input(json!({"messages": [{"image_url": {"url": "A".repeat(4000)}, "text": "abcd"}]})), 1);
    assert_eq!(input(json!({"messages": [{"data": "abc ".repeat(100), "role": "x".repeat(400)}]})), 200);
}

#[test]
fn any_other_body_is_all_text_unless_it_is_an_upload() {
    let input = |body: &str, kind: &str| Estimate::of(body.as_bytes(), kind.as_bytes()).input();
    assert_eq!(
        (input("", "application/json"), input("abcd", ""), input("abcd", "Multipart/form-data")),
        (0, 1, 0)
    );
}
