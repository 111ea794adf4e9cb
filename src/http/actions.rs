//! `/api/actions`: detaches a link or dead-letters a record, if `http.actions` allows it.

use std::sync::Arc;

use actix_web::{
    Error, HttpRequest, HttpResponse,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    error::{ErrorBadRequest, ErrorForbidden},
    http::header::{HOST, HeaderValue, ORIGIN, X_FRAME_OPTIONS},
    middleware::{Next, from_fn},
    web,
};
use router_actors::{ActionResult, Actions, Security};
use router_routing::Topic;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::watch;

const MAX_BODY_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Detach {
    link_id: u64,
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DeadLetter {
    group: String,
    topic: String,
    partition: u32,
    offset: u64,
}

pub(super) fn routes(routes: &mut web::ServiceConfig) {
    routes.service(
        web::scope("/api/actions")
            .wrap(from_fn(guard))
            .app_data(web::JsonConfig::default().limit(MAX_BODY_BYTES))
            .service(web::resource("/detach").post(detach))
            .service(web::resource("/dead-letter").post(dead_letter)),
    );
}

/// Whether `http.actions` is on now. A reload can change it.
pub(super) fn are_on(request: &HttpRequest) -> bool {
    let security = request.app_data::<watch::Receiver<Arc<Security>>>();
    security.is_some_and(|it| it.borrow().http_actions)
}

/// Prevents clickjacking: while actions are on, no site may show the page in a frame.
pub(super) async fn forbid_framing(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    let mut response = next.call(request).await?;
    if are_on(response.request()) {
        response.headers_mut().insert(X_FRAME_OPTIONS, HeaderValue::from_static("DENY"));
    }
    Ok(response)
}

async fn guard(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    if !are_on(request.request()) {
        return Err(ErrorForbidden("actions are off: set http.actions = true, and a token"));
    }
    if is_from_another_site(request.request()) {
        let why = "a page of another site may not ask for an action";
        tracing::warn!(operator = operator(request.request()), "{why}");
        return Err(ErrorForbidden(why));
    }
    next.call(request).await
}

/// Detects cross-site requests, to which a browser adds the operator's login too. A browser that
/// sends neither header still cannot post JSON to another site unless that site allows it (CORS).
fn is_from_another_site(request: &HttpRequest) -> bool {
    let header = |name: &str| request.headers().get(name).map(|it| it.to_str().unwrap_or(""));
    match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            let host = header(HOST.as_str()).or(request.uri().authority().map(|it| it.as_str()));
            origin.split_once("://").is_none_or(|(_, origin)| Some(origin) != host)
        }
        (None, None) => false,
    }
}

async fn detach(
    actions: web::Data<Actions>,
    request: HttpRequest,
    link: web::Json<Detach>,
) -> HttpResponse {
    respond(actions.detach(&operator(&request), link.link_id, &link.name).await)
}

async fn dead_letter(
    actions: web::Data<Actions>,
    request: HttpRequest,
    record: web::Json<DeadLetter>,
) -> actix_web::Result<HttpResponse> {
    let topic = Topic::new(&record.topic).map_err(|why| ErrorBadRequest(why.description))?;
    let (Ok(index), Ok(offset)) = (record.partition.try_into(), record.offset.try_into()) else {
        return Err(ErrorBadRequest("the partition or the offset is larger than Kafka allows"));
    };
    let operator = operator(&request);
    Ok(respond(actions.dead_letter(&operator, &record.group, topic.at(index), offset).await))
}

/// The operator's name for the log. All operators share one token, so this is the peer's address.
fn operator(request: &HttpRequest) -> String {
    request.peer_addr().map(|peer| peer.to_string()).unwrap_or_default()
}

fn respond(result: ActionResult) -> HttpResponse {
    match result {
        ActionResult::Done(text) => HttpResponse::Ok().json(json!({ "done": true, "text": text })),
        ActionResult::Pending(text) => {
            HttpResponse::Accepted().json(json!({ "done": false, "text": text }))
        }
        ActionResult::Refused(text) => {
            HttpResponse::Conflict().content_type(super::TEXT).body(text + "\n")
        }
    }
}
