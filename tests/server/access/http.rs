//! What each HTTP route takes.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

fn status(server: &Server, path: &str, credentials: Option<&str>) -> u16 {
    let line = |pair| format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair));
    server
        .ask(&format!("GET {path} HTTP/1.0\r\n{}\r\n", credentials.map(line).unwrap_or_default()))
        .0
}

#[tokio::test]
async fn only_the_probes_are_open_and_metrics_take_get_on_the_cluster() {
    let server = Server::start(&GUARDED);
    add_user(&server, "nobody", &["Topic:*"]).await;
    add_user(&server, "watcher", &["Cluster:DefaultCluster"]).await;
    let callers =
        [None, Some("root:wrong"), Some("nobody:nobody-secret"), Some("watcher:watcher-secret")];
    for (path, statuses) in [
        ("/healthz", [200; 4]),
        ("/readyz", [200; 4]),
        ("/metrics", [401, 401, 403, 200]),
        ("/healthz/../metrics", [401, 401, 403, 404]),
        ("/a-route-of-the-future", [401, 401, 403, 404]),
    ] {
        assert_eq!(callers.map(|caller| status(&server, path, caller)), statuses, "{path}");
    }
}

#[test]
fn a_setting_opens_the_metrics_and_nothing_else() {
    for role in ["serve", "nameserver"] {
        let server = Server::start_as(role, &[&GUARDED[..], &["--open-metrics"]].concat());
        assert_eq!(["/metrics", "/other"].map(|path| status(&server, path, None)), [200, 401]);
    }
}
