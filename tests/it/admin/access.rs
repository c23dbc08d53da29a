use serde_json::json;

use super::{TOKEN, admin_with_token, limited, post, statuses};
use crate::support::Call;

#[tokio::test]
async fn off_loopback_probes_stay_open_and_the_rest_needs_the_token() {
    let with_token = admin_with_token("0.0.0.0");
    for (admin, without, with) in [("admin: 0.0.0.0:0", 403, 403), (&with_token, 401, 200)] {
        let proxy = limited("rate: 1/hour", admin).await;
        let get = |path| Call::new(proxy.admin, "GET", path).header("host", "pod.example");
        for path in ["/healthz", "/readyz", "/metrics"] {
            assert_eq!(get(path).await.status, 200, "{path}");
        }
        for path in ["/", "/api/overview"] {
            assert_eq!(get(path).await.status, without, "{path}");
            let signed = get(path).header("authorization", &format!("Bearer {TOKEN}"));
            assert_eq!(signed.await.status, with, "{path}");
        }
        let reset = post(&proxy, "reset", json!({"limit": "l", "key": ["a"]}));
        assert_eq!(reset.await.status, without);
    }
}

#[tokio::test]
async fn another_site_can_neither_read_nor_change_anything() {
    let proxy = limited("rate: 1/hour", "").await;
    let body = json!({"limit": "l", "key": ["a"]}).to_string();
    let ban = |method, media_type| {
        let call = Call::new(proxy.admin, method, "/api/client/ban");
        call.header("content-type", media_type).body(body.clone())
    };
    let refused = [
        (ban("POST", "text/plain"), 415),
        (ban("GET", "application/json"), 405),
        (ban("OPTIONS", "application/json").header("origin", "http://a.example"), 403),
        (ban("POST", "application/json").header("origin", "http://a.example"), 403),
        (ban("POST", "application/json").header("host", "a.example"), 403),
        (Call::new(proxy.admin, "GET", "/api/overview").header("host", "a.example"), 403),
    ];
    for (call, status) in refused {
        let reply = call.await;
        assert_eq!((reply.status, reply.header("access-control-allow-origin")), (status, None));
    }
    assert_eq!(statuses(&proxy, "a", 1).await, [200]);
}

#[tokio::test]
async fn a_mistaken_call_is_told_why() {
    let proxy = limited("rate: 1/hour", "").await;
    let mistakes = [
        ("free", json!({"limit": "l", "key": ["a"]}), 404, "nothing at this path"),
        ("show", json!({"limit": "m"}), 404, "choose from l"),
        ("show", json!({"limit": "l", "key": 7}), 400, "a string or a list"),
        ("show", json!({"limit": "l"}), 400, "takes 1 value"),
        ("show", json!({"limit": "l", "kye": ["a"]}), 400, "unknown field"),
        ("show", json!({"limit": "l", "key": "a", "keys": ["a"]}), 400, "only one of"),
        ("show", json!({"limit": "l", "keys": vec!["a"; 501]}), 400, "at most 500"),
        ("ban", json!({"limit": "l", "key": "ip:10.0.0.0/8"}), 400, "a network"),
        ("ban", json!({"limit": "l", "key": "a", "to": "gold"}), 400, "only `plan`"),
        ("plan", json!({"limit": "l", "key": "a"}), 400, "give `to`"),
        ("plan", json!({"limit": "l", "key": "a", "to": "gold"}), 404, "no plan"),
        ("list", json!({"limit": "l", "over": "lots"}), 400, "like 80%"),
        ("list", json!({"limit": "l", "count": 0}), 400, "from 1 to"),
        ("list", json!({"limit": "l", "cursor": "x"}), 400, "a page's `next`"),
        ("show", json!({"limit": "l", "fingerprint": "abc"}), 400, "32 hexadecimal"),
        ("show", json!({"limit": "l", "fingerprint": format!("+{:031}", 7)}), 400, "32 hexadecimal"),
        ("show", json!({"limit": "l", "key": ["a"], "plan": "gold"}), 404, "no plan"),
        ("ban", json!({"limit": "l", "key": ["a"], "for": "0s"}), 400, "longer than"),
        ("reset", json!({"limit": "l", "key": ["a"], "for": "1h"}), 400, "only a ban"),
    ];
    for (verb, body, status, hint) in mistakes {
        let reply = post(&proxy, verb, body).await;
        assert!(reply.status == status && reply.text().contains(hint), "{reply:?}");
    }
}
