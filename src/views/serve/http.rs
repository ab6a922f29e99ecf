//! Answers requests for the two profiles, and no others.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::feed::ServedProfile;
use crate::views::pprof::Shown;

/// Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 128;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_IN_ALL: Duration = Duration::from_secs(120);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

/// Carries each request to the thread that reads the recording, together with a channel for its reply.
pub type Requests = mpsc::Sender<(Shown, oneshot::Sender<ServedProfile>)>;

/// Accepts connections forever. It returns only if it cannot begin.
pub fn serve(listener: std::net::TcpListener, requests: Requests) -> io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let permit = permits.clone().acquire_owned().await.map_err(io::Error::other)?;
            // Accepting fails for lack of descriptors, or if the client has left already.
            let Ok((stream, _)) = listener.accept().await else {
                sleep(PAUSE_AFTER_REFUSAL).await;
                continue;
            };
            let conversation = timeout(TIME_IN_ALL, converse(stream, requests.clone()));
            tokio::spawn(async move {
                conversation.await.ok();
                drop(permit);
            });
        }
    })
}

async fn converse(stream: TcpStream, requests: Requests) -> hyper::Result<()> {
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(request, &requests).await) });
    let mut settings = http1::Builder::new();
    settings.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES).half_close(true);
    settings.timer(TokioTimer::new()).header_read_timeout(TIME_TO_ASK);
    settings.serve_connection(TokioIo::new(stream), service).await
}

async fn respond(request: Request<Incoming>, requests: &Requests) -> Response<Full<Bytes>> {
    let shown = match request.uri().path() {
        "/debug/pprof/heap" => Shown::BytesInUse,
        "/debug/pprof/allocs" => Shown::AllocatedBytes,
        _ => {
            return refusal(StatusCode::NOT_FOUND, "memrec serves /debug/pprof/heap and /debug/pprof/allocs");
        }
    };
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return refusal(StatusCode::METHOD_NOT_ALLOWED, "a profile can only be fetched, with GET");
    }
    // Go would answer with the change over that time, so the totals would be taken for one.
    if request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("seconds="))) {
        let advice =
            "memrec gives totals, not changes; fetch two profiles, and compare them with pprof -diff_base";
        return refusal(StatusCode::BAD_REQUEST, advice);
    }
    let (sender, reply) = oneshot::channel();
    requests.send((shown, sender)).ok();
    match reply.await {
        Ok(Ok(profile)) => response(StatusCode::OK, "application/octet-stream", profile),
        Ok(Err(reason)) => refusal(StatusCode::SERVICE_UNAVAILABLE, &reason),
        Err(_) => refusal(StatusCode::SERVICE_UNAVAILABLE, "the recording is no longer read"),
    }
}

fn refusal(status: StatusCode, reason: &str) -> Response<Full<Bytes>> {
    let mut response = response(status, "text/plain; charset=utf-8", format!("{reason}\n").into());
    // This header makes `go tool pprof` show the reason.
    response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
    response
}

fn response(status: StatusCode, content_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
