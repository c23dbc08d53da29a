//! Which tokens are believed, and what becomes of the others.

use futures_util::future::join_all;
use serde_json::json;

use super::issuer::{ISSUER, Jwks, SECRET, Signer, hmac, hs256, now, token};
use super::statuses;
use crate::config::folder_with;
use crate::proxy::{config, on_both_stores};
use crate::support::{Call, Proxy, eventually};

/// Answers with the user's name, or 401.
fn whoami(jwt: &str) -> String {
    format!(
        "jwt: {jwt}\nworkers: 1\nlimits: {{l: {{key: 'claim:sub', rate: 9999/s, on_missing_key: reject}}}}\n\
         routes: [{{limits: l, respond: {{body: '{{claim:sub}}'}}}}, {{path: /open, respond: {{}}}}]\n"
    )
}

fn with_secret() -> String {
    format!("{{secret: '{SECRET}', issuer: '{ISSUER}', audience: [shop, cart]}}")
}

pub fn bearing(call: Call, token: &str) -> Call {
    call.header("authorization", &format!("Bearer {token}"))
}

async fn status(proxy: &Proxy, token: &str) -> u16 {
    bearing(proxy.get("/"), token).await.status
}

pub async fn until_accepted(proxy: &Proxy, token: &str) {
    eventually("the keys arrive", async || status(proxy, token).await == 200).await;
}

fn ann() -> serde_json::Value {
    json!({"sub": "ann"})
}

#[tokio::test]
async fn a_user_has_one_budget_across_tokens_and_a_claim_picks_its_plan() {
    let plans = "{name: pro, when: {'claim:realm.roles': pro}, rate: 4/h}, {when: {'claim:https://a.test/tier': 3}, rate: 3/h}";
    let limit = format!("l: {{key: 'claim:sub', rate: 2/h, overrides: [{plans}]}}");
    let yaml = config(&limit, "{upstream: app, limits: l}") + "jwt: " + &with_secret();
    on_both_stores(&yaml, async |site| {
        for (mut claims, allowed) in [
            (json!({"sub": "ann", "realm": {"roles": ["basic"]}}), 2),
            (json!({"sub": "Ann", "realm": {"roles": ["basic", "pro"]}}), 4),
            (json!({"sub": 7, "https://a.test/tier": 3}), 3),
        ] {
            let tokens = (0..6).map(|id| {
                claims["jti"] = id.into();
                bearing(site.get("/"), &hs256(claims.clone()))
            });
            assert_eq!(statuses(tokens).await.iter().filter(|&&status| status == 200).count(), allowed);
        }
    })
    .await;
}

#[tokio::test]
async fn each_algorithm_verifies_from_a_jwks_and_from_a_file() {
    let signers =
        ["RS256", "PS384", "ES256", "ES384", "EdDSA"].map(|algorithm| Signer::new(algorithm, algorithm));
    let jwks = Jwks::start(&signers.each_ref()).await;
    let pem = String::from_iter(signers.iter().map(Signer::public_pem));
    let from_file =
        async |text: &str| Proxy::start_in(folder_with(&[("keys", text)]), &whoami("{key_file: keys}")).await;
    let fetching = Proxy::start(&whoami(&jwks.entry())).await;
    until_accepted(&fetching, &signers[0].token(ann())).await;
    assert_eq!(status(&fetching, &signers[0].token_as("RS512", ann())).await, 401, "the key is for RS256");
    for proxy in [fetching, from_file(&pem).await, from_file(&Jwks::set_of(&signers.each_ref())).await] {
        for signer in &signers {
            let good = signer.token(ann());
            assert_eq!(bearing(proxy.get("/"), &good).await.text(), "ann", "{}", signer.algorithm);
            let other = signer.token(json!({"sub": "bob"}));
            let spliced =
                format!("{}.{}", other.rsplit_once('.').unwrap().0, good.rsplit_once('.').unwrap().1);
            assert_eq!(status(&proxy, &spliced).await, 401, "{}", signer.algorithm);
        }
    }
}

#[tokio::test]
async fn a_token_that_fails_is_as_if_absent_and_no_token_or_user_is_logged() {
    let proxy = Proxy::start(&(whoami(&with_secret()) + "access_log: access.log")).await;
    let good = [json!({"sub": "ann", "nbf": now() + 20}), json!({"sub": "ann", "aud": ["other", "cart"]})]
        .map(hs256);
    let mut bad = [
        json!({"exp": now() - 60}),
        json!({"exp": null}),
        json!({"exp": "never"}),
        json!({"nbf": now() + 600}),
        json!({"iss": "https://other.test/"}),
        json!({"iss": null}),
        json!({"aud": "other"}),
        json!({"aud": null}),
        json!({"padding": "x".repeat(13_000)}),
    ]
    .map(|mut claims| {
        claims["sub"] = "ann".into();
        hs256(claims)
    })
    .to_vec();
    bad.extend(["none", "None", "HS256"].map(|alg| token(&json!({"alg": alg}), &ann(), |_| Vec::new())));
    bad.extend(["a.b.c".into(), token(&json!({"alg": "HS256"}), &ann(), |text| hmac("another", text))]);
    // The second time, each is remembered.
    for (at, token) in bad.iter().chain(&bad).enumerate() {
        let reply = bearing(proxy.get("/"), token).await;
        assert_eq!((reply.status, reply.header("www-authenticate")), (401, Some("Bearer")), "token {at}");
    }
    assert_eq!(
        statuses(good.iter().map(|token| bearing(proxy.get("/users/ann/cart"), token))).await,
        [200, 200]
    );

    let log = || std::fs::read_to_string(proxy.path("access.log")).unwrap();
    eventually("the log is written", async || log().contains("/users/*/cart")).await;
    assert!(!(log() + &proxy.log()).contains("eyJ") && !log().contains("ann"));
}

#[tokio::test]
async fn neither_a_public_key_nor_a_published_secret_signs_a_token() {
    let signer = Signer::new("ES256", "one");
    let pem = signer.public_pem();
    let proxy = Proxy::start_in(folder_with(&[("keys", &pem)]), &whoami("{key_file: keys}")).await;
    assert_eq!(status(&proxy, &token(&json!({"alg": "HS256"}), &ann(), |text| hmac(&pem, text))).await, 401);

    let jwks = Jwks::start(&[&signer]).await;
    let proxy = Proxy::start(&whoami(&jwks.entry())).await;
    until_accepted(&proxy, &signer.token(ann())).await;
    assert_eq!(status(&proxy, &hs256(ann())).await, 401);
}

#[tokio::test]
async fn each_issuer_has_its_own_keys_and_its_own_place() {
    let signer = Signer::new("EdDSA", "one");
    let second = "{key_file: keys, issuer: partner, from: 'cookie:session'}";
    let yaml = whoami(&format!("[{}, {second}]", with_secret()));
    let proxy = Proxy::start_in(folder_with(&[("keys", &signer.public_pem())]), &yaml).await;
    let (ours, theirs) = (hs256(ann()), signer.token(json!({"sub": "bob", "iss": "partner"})));
    let in_cookie = |token: &str| proxy.get("/").header("cookie", &format!("session=stale; session={token}"));
    let calls = [
        bearing(proxy.get("/"), &ours),
        in_cookie(&theirs),
        in_cookie(&ours),
        bearing(proxy.get("/"), &theirs),
        in_cookie(&hs256(json!({"sub": "bob", "iss": "partner"}))),
        bearing(in_cookie(&theirs), &ours),
    ];
    assert_eq!(statuses(calls).await, [200, 200, 401, 401, 401, 400]);
}

#[tokio::test]
async fn a_rotation_is_followed_and_made_up_key_ids_cause_few_fetches() {
    let (old, new) = (Signer::new("ES256", "old"), Signer::new("ES256", "new"));
    let jwks = Jwks::start(&[&old]).await;
    let (started, old_token) = (std::time::Instant::now(), old.token(ann()));
    let proxy = Proxy::start(&whoami(&jwks.entry())).await;
    until_accepted(&proxy, &old_token).await;
    jwks.publish(&[&new]);
    until_accepted(&proxy, &new.token(ann())).await;
    assert_eq!(status(&proxy, &old_token).await, 401, "a remembered token goes with its key");

    for id in 0..100 {
        let forged = token(&json!({"alg": "ES256", "kid": id.to_string()}), &ann(), |_| vec![1; 64]);
        assert_eq!(status(&proxy, &forged).await, 401);
    }
    assert!(jwks.fetches() as u64 <= 2 + started.elapsed().as_secs() / 10, "{}", jwks.fetches());
}

#[tokio::test]
async fn the_last_good_keys_outlive_a_bad_answer_an_outage_and_a_reload() {
    let signer = Signer::new("ES256", "one");
    let huge = Jwks::set_of(&[&Signer::new("ES256", "other")]) + &" ".repeat(2 << 20);
    let unknown = token(&json!({"alg": "ES256", "kid": "unknown"}), &ann(), |_| vec![1; 64]);
    for answer in [Some("<html>".into()), Some(r#"{"keys": []}"#.into()), Some(huge), None] {
        let jwks = Jwks::start(&[&signer]).await;
        let yaml = whoami(&jwks.entry());
        let proxy = Proxy::start(&yaml).await;
        until_accepted(&proxy, &signer.token(ann())).await;
        jwks.answer_with(answer);
        assert_eq!(status(&proxy, &unknown).await, 401);
        eventually("the fetch fails", async || proxy.log().contains("the last ones stay in use")).await;
        proxy.reload(&(yaml + "idle_timeout: 9s")).await;
        assert_eq!(status(&proxy, &signer.token(json!({"sub": "bob"}))).await, 200);
    }
}

#[tokio::test]
async fn before_any_keys_only_a_request_that_needs_them_gets_503() {
    let signer = Signer::new("ES256", "one");
    let (jwks, token) = (Jwks::start(&[]).await, signer.token(ann()));
    let proxy = Proxy::start(&whoami(&jwks.entry())).await;
    let calls = [bearing(proxy.get("/"), &token), proxy.get("/"), bearing(proxy.get("/open"), &token)];
    assert_eq!(statuses(calls).await, [503, 401, 200]);
    jwks.publish(&[&signer]);
    until_accepted(&proxy, &token).await;
}

#[tokio::test]
async fn a_flood_of_forged_tokens_admits_nobody_and_shuts_out_nobody_else() {
    let proxy = Proxy::start(&whoami(&with_secret())).await;
    let (known, new) = (hs256(ann()), hs256(json!({"sub": "bob"})));
    assert_eq!(status(&proxy, &known).await, 200);
    let forged = |id| token(&json!({"alg": "HS256"}), &json!({"sub": id}), |_| vec![1; 32]);
    let flood = join_all((0..300).map(|id| bearing(proxy.get("/"), &forged(id)).into_future()));
    let others = statuses([bearing(proxy.get("/"), &known), bearing(proxy.get("/").from("127.0.0.2"), &new)]);
    let (flood, others) = tokio::join!(flood, others);
    assert!(flood.iter().all(|reply| matches!(reply.status, 401 | 429)));
    assert_eq!(others, [200, 200]);
}

#[tokio::test]
async fn a_decider_verifies_tokens_too() {
    let limits = "limits: {l: {key: 'claim:sub', rate: 1/h, on_missing_key: reject, all_routes: true}}";
    let listen = "listen: {address: '127.0.0.1:0', decide: forward_auth}";
    let proxy = Proxy::start(&format!("{listen}\n{limits}\njwt: {}", with_secret())).await;
    let tokens = [hs256(ann()), hs256(json!({"sub": "ann", "jti": 2})), "a.b.c".into()];
    let questions = tokens.iter().map(|token| bearing(proxy.get("/").header("x-forwarded-uri", "/"), token));
    assert_eq!(statuses(questions).await, [200, 429, 401]);
}

#[tokio::test]
async fn logged_headers_hold_no_token_and_no_hidden_claim() {
    let yaml = whoami(&with_secret().replace("audience", "from: 'header:x-id', audience"));
    let proxy = Proxy::start(&(yaml + "access_log: {to: access.log, headers: [x-id, x-user, x-note]}")).await;
    let call = proxy.get("/").header("x-id", &hs256(ann())).header("x-user", "ann").header("x-note", "hello");
    assert_eq!(call.await.text(), "ann");
    let log = || std::fs::read_to_string(proxy.path("access.log")).unwrap_or_default();
    eventually("the line is written", async || log().ends_with('\n')).await;
    let line: serde_json::Value = serde_json::from_str(&log()).unwrap();
    assert_eq!(line["headers"], json!({"x-id": "*", "x-user": "*", "x-note": "hello"}));
}
