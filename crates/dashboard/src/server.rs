//! HTTP on loopback. A page's own address also gives its updates, as server-sent events.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use cutover_protocol::{Code, Failure};
use cutover_spec::ServiceName;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use http_body_util::{BodyExt, Either, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, LOCATION};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};

use crate::change::{Choices, Job, Verb};
use crate::guard::{Admission, Guard};
use crate::pages;
use crate::site::{Address, Fields, Settings, Site, View};

const MAX_FORM: usize = 4096;
const LEAST_PAUSE: Duration = Duration::from_millis(250);
/// Ages and log lines move with no change of the board.
const LONGEST_PAUSE: Duration = Duration::from_millis(750);
const HTML: &str = "text/html; charset=utf-8";
const ASSETS: [(&str, &str, &str); 3] = [
    ("/app.css", "text/css; charset=utf-8", include_str!("assets/app.css")),
    ("/app.js", "text/javascript; charset=utf-8", include_str!("assets/app.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    // With none at all, a form's Origin would be `null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

type Updates = StreamBody<LocalBoxStream<'static, Result<Frame<Bytes>, Infallible>>>;
type Response = hyper::Response<Either<Full<Bytes>, Updates>>;

pub async fn listen(port: u16) -> Result<TcpListener, Failure> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Failure::new(Code::PortTaken, format!("cannot listen on 127.0.0.1:{port}: {error}"))
            .hint("choose another with `--port`; 0 takes any that is free")
    })
}

/// It needs a `LocalSet`. `invite` gets the first URL, and a new one whenever that is spent.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    invite: impl Fn(&str) + 'static,
) -> Result<Infallible, Failure> {
    let guard = Guard::new(listener.local_addr()?.port())?;
    invite(&guard.url());
    let server =
        Rc::new(Server { site: Rc::new(Site::new(settings)), guard, invite: Box::new(invite) });
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(LEAST_PAUSE).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let server = server.clone();
        tokio::task::spawn_local(async move {
            let answer = service_fn(|request| async {
                let mut response = server.answer(request).await;
                for (name, value) in HEADERS {
                    response.headers_mut().insert(name, HeaderValue::from_static(value));
                }
                Ok::<_, Infallible>(response)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), answer).await.ok();
        });
    }
}

struct Server {
    site: Rc<Site>,
    guard: Guard,
    invite: Box<dyn Fn(&str)>,
}

fn with(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(value.parse().ok().map(|value| (name, value)));
    response
}

fn whole(status: StatusCode, kind: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    with(response, CONTENT_TYPE, kind)
}

fn plain(status: StatusCode, text: &'static str) -> Response {
    whole(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn redirect(path: &str) -> Response {
    with(plain(StatusCode::SEE_OTHER, "See other."), LOCATION, path)
}

fn fields(encoded: &[u8]) -> Fields {
    form_urlencoded::parse(encoded).into_owned().collect()
}

impl Server {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (request, body) = request.into_parts();
        let query = fields(request.uri.query().unwrap_or_default().as_bytes());
        let is_granted = match self.guard.admit(&request) {
            Admission::Refused(why) => return plain(StatusCode::FORBIDDEN, why),
            Admission::Moved(url) => return redirect(&url),
            Admission::Anonymous => false,
            Admission::Granted => true,
        };
        if let Some((_, kind, text)) = ASSETS.iter().find(|(path, ..)| *path == request.uri.path())
        {
            return whole(StatusCode::OK, kind, *text);
        }
        if request.method == Method::POST && request.uri.path() == "/session" {
            return self.open_session(&query);
        }
        // A browser's own navigation never has the key, so this page's script asks again with it.
        if !is_granted {
            return whole(StatusCode::UNAUTHORIZED, HTML, pages::loader());
        }
        let is_ours =
            |it: &Address| it.service.iter().all(|it| self.site.settings.selector.matches(it));
        let Some(address) = Address::parse(request.uri.path()).filter(is_ours) else {
            return whole(StatusCode::NOT_FOUND, HTML, pages::not_found(&self.site));
        };
        let wants_updates = request.headers.get(ACCEPT).is_some_and(|it| it == "text/event-stream");
        match (request.method, &address.service, address.view) {
            (method, Some(service), View::Confirm(verb)) => {
                let form = match method {
                    Method::POST => match Limited::new(body, MAX_FORM).collect().await {
                        Ok(form) => Some(fields(&form.to_bytes())),
                        Err(_) => {
                            return plain(StatusCode::PAYLOAD_TOO_LARGE, "The form is too long.");
                        }
                    },
                    _ => None,
                };
                self.change(service, verb, form)
            }
            (Method::GET, ..) if wants_updates => {
                let body = Either::Right(updates(self.site.clone(), address, query));
                with(Response::new(body), CONTENT_TYPE, "text/event-stream")
            }
            (Method::GET | Method::HEAD, ..) => {
                whole(StatusCode::OK, HTML, pages::whole(&self.site, &address, &query))
            }
            _ => plain(StatusCode::METHOD_NOT_ALLOWED, "This page can only be read."),
        }
    }

    fn open_session(&self, query: &Fields) -> Response {
        let Some(key) = query.get("token").and_then(|token| self.guard.exchange(token)) else {
            return plain(StatusCode::UNAUTHORIZED, "The token is wrong or spent.");
        };
        (self.invite)(&self.guard.url());
        whole(StatusCode::OK, "text/plain; charset=utf-8", key.to_owned())
    }

    /// Without a form, it asks for the confirmation.
    fn change(&self, service: &ServiceName, verb: Verb, form: Option<Fields>) -> Response {
        let commands = match self.site.commands_for(service) {
            Ok(commands) => commands,
            Err(why) => return plain(StatusCode::FORBIDDEN, why),
        };
        let choices = Choices::of(&self.site.settings.board.look(), service);
        let ask = |status, problem: Option<&str>| {
            whole(status, HTML, pages::confirmation(&self.site, service, verb, &choices, problem))
        };
        match form.map(|form| choices.order(verb, &form)) {
            None => ask(StatusCode::OK, None),
            Some(Err(problem)) => ask(StatusCode::CONFLICT, Some(&problem)),
            Some(Ok(_)) if self.site.is_busy_with(service) => {
                ask(StatusCode::CONFLICT, Some("The last command has not ended. Nothing was done."))
            }
            Some(Ok(order)) => {
                let job = Job::start(commands.clone(), service.clone(), verb, order);
                self.site.jobs.borrow_mut().insert(service.clone(), job);
                redirect(&View::Rollout.of(Some(service)))
            }
        }
    }
}

/// The live part of a page whenever it is different, and otherwise a sign of life. A slow reader gets
/// fewer, and none piles up.
fn updates(site: Rc<Site>, address: Address, query: Fields) -> Updates {
    let state = (site, address, query, String::new(), Duration::ZERO);
    let events = stream::unfold(state, |(site, address, query, last, pause)| async move {
        if !pause.is_zero() {
            sleep(pause).await;
            timeout(LONGEST_PAUSE - LEAST_PAUSE, site.settings.board.changed()).await.ok();
        }
        let began = Instant::now();
        let html = pages::live(&site, &address, &query).into_string();
        // The hosts' news come in on this thread too, and must get their time.
        let pause = LEAST_PAUSE.max(4 * began.elapsed());
        let event = if html == last {
            "event: same\ndata:\n\n".to_owned()
        } else {
            format!("data: {}\n\n", serde_json::Value::from(&*html))
        };
        Some((Ok(Frame::data(event.into())), (site, address, query, html, pause)))
    });
    StreamBody::new(events.boxed_local())
}
