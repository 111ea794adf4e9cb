//! Requires `http.token`, if it is set, for the page, the API and the metrics.

use std::sync::Arc;

use actix_web::{
    Error, HttpResponse,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    error::InternalError,
    http::header::{AUTHORIZATION, WWW_AUTHENTICATE},
    middleware::Next,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use router_actors::Security;
use tokio::sync::watch;

pub(super) async fn guard(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    let is_allowed = request.app_data::<watch::Receiver<Arc<Security>>>().is_some_and(|security| {
        let token = &security.borrow().http_token;
        token.as_ref().is_none_or(|token| offered(&request).is_some_and(|it| token.is(&it)))
    });
    if is_allowed {
        return next.call(request).await;
    }
    let text = "send the router's http.token as a bearer token, or as the password of any user\n";
    // The page's own requests get a Bearer challenge. With Basic, the browser would hold them to
    // ask for a password, and the router would seem not to answer.
    let challenge = match request.headers().contains_key("x-requested-with") {
        true => r#"Bearer realm="amqp-kafka-router""#,
        false => r#"Basic realm="amqp-kafka-router", charset="UTF-8""#,
    };
    let refusal = HttpResponse::Unauthorized()
        .insert_header((WWW_AUTHENTICATE, challenge))
        .content_type(super::TEXT)
        .body(text);
    Err(InternalError::from_response(text, refusal).into())
}

/// A bearer token, or the password that a browser has asked its user for.
fn offered(request: &ServiceRequest) -> Option<Vec<u8>> {
    let header = str::from_utf8(request.headers().get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, value) = header.split_once(' ')?;
    match &*scheme.to_ascii_lowercase() {
        "bearer" => Some(value.trim_start().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(value.trim()).ok()?;
            pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}
