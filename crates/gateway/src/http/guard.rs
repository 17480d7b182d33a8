//! Access control over HTTP. It stands before the router, so a path is closed unless it is named here.

use std::net::SocketAddr;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use kerolox_broker::access::{Actions, Denied, Guard, Resource};
use tracing::warn;

use super::Door;

#[derive(Clone)]
pub struct Access {
    pub guard: Guard,
    pub are_metrics_open: bool,
}

pub(super) async fn admit(
    State((Door { access, site, .. }, peer)): State<(Door, SocketAddr)>,
    request: Request,
    next: Next,
) -> Response {
    if let Some(site) = site.filter(|site| site.has(request.uri().path())) {
        return site.answer(request, peer).await;
    }
    let is_open = match request.uri().path() {
        "/healthz" | "/readyz" => true,
        "/metrics" => access.are_metrics_open,
        _ => false,
    };
    let given = basic(request.headers());
    let caller = access.guard.log_in(given.as_deref().and_then(|it| it.split_once(':')), peer.ip());
    match caller.and_then(|caller| caller.may(Actions::GET, Resource::Cluster)) {
        Err(denied) if !is_open => refusal(&denied, peer),
        _ => next.run(request).await,
    }
}

/// The `name:password` of HTTP's Basic scheme.
pub fn basic(headers: &HeaderMap) -> Option<String> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(token.trim()).ok()?;
    String::from_utf8(pair).ok().filter(|_| scheme.eq_ignore_ascii_case("Basic"))
}

fn refusal(denied: &Denied, peer: SocketAddr) -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="Kerolox", charset="UTF-8""#)];
    if *denied == Denied::Anonymous {
        let remedy = "give a user name and a password, by HTTP's Basic scheme\n";
        return (StatusCode::UNAUTHORIZED, challenge, remedy).into_response();
    }
    warn!(%peer, remark = ?denied.to_string(), "denied access");
    match denied {
        Denied::Forbidden(_) => (StatusCode::FORBIDDEN, format!("{denied}\n")).into_response(),
        _ => (StatusCode::UNAUTHORIZED, challenge, format!("{denied}\n")).into_response(),
    }
}
