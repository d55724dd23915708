//! Serves the dashboard on loopback. A page's URL also streams its updates, as server-sent events.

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

use crate::actions::{Choices, Job, Verb};
use crate::auth::{Access, Auth};
use crate::pages;
use crate::site::{Fields, Page, Settings, Site, View};

const MAX_FORM: usize = 4096;
const MIN_PAUSE: Duration = Duration::from_millis(250);
/// Ages and log lines change even if the fleet's state does not.
const MAX_PAUSE: Duration = Duration::from_millis(750);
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

/// Needs a `LocalSet`. `print_url` gets the first login URL, and a new one each time it is used.
pub async fn serve(
    listener: TcpListener,
    settings: Settings,
    print_url: impl Fn(&str) + 'static,
) -> Result<Infallible, Failure> {
    let auth = Auth::new(listener.local_addr()?.port())?;
    print_url(&auth.url());
    let server = Rc::new(Server {
        site: Rc::new(Site::new(settings)),
        auth,
        print_url: Box::new(print_url),
    });
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(MIN_PAUSE).await;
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
    auth: Auth,
    print_url: Box<dyn Fn(&str)>,
}

fn with_header(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(value.parse().ok().map(|value| (name, value)));
    response
}

fn full_response(status: StatusCode, kind: &str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    with_header(response, CONTENT_TYPE, kind)
}

fn plain(status: StatusCode, text: &'static str) -> Response {
    full_response(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

fn redirect(path: &str) -> Response {
    with_header(plain(StatusCode::SEE_OTHER, "See other."), LOCATION, path)
}

fn fields(encoded: &[u8]) -> Fields {
    form_urlencoded::parse(encoded).into_owned().collect()
}

impl Server {
    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (request, body) = request.into_parts();
        let query = fields(request.uri.query().unwrap_or_default().as_bytes());
        let is_granted = match self.auth.check(&request) {
            Access::Refused(why) => return plain(StatusCode::FORBIDDEN, why),
            Access::Moved(url) => return redirect(&url),
            Access::Anonymous => false,
            Access::Granted => true,
        };
        if let Some((_, kind, text)) = ASSETS.iter().find(|(path, ..)| *path == request.uri.path())
        {
            return full_response(StatusCode::OK, kind, *text);
        }
        if request.method == Method::POST && request.uri.path() == "/session" {
            return self.open_session(&query);
        }
        // A browser's own navigation never has the key, so this page's script asks again with it.
        if !is_granted {
            return full_response(StatusCode::UNAUTHORIZED, HTML, pages::loader());
        }
        let is_ours =
            |page: &Page| page.service.iter().all(|name| self.site.settings.selector.matches(name));
        let Some(page) = Page::parse(request.uri.path()).filter(is_ours) else {
            return full_response(StatusCode::NOT_FOUND, HTML, pages::not_found(&self.site));
        };
        let wants_updates =
            request.headers.get(ACCEPT).is_some_and(|value| value == "text/event-stream");
        match (request.method, &page.service, page.view) {
            (Method::POST, Some(service), View::Confirm(verb)) => {
                match Limited::new(body, MAX_FORM).collect().await {
                    Ok(form) => self.change(service, verb, Some(fields(&form.to_bytes()))),
                    Err(_) => plain(StatusCode::PAYLOAD_TOO_LARGE, "The form is too long."),
                }
            }
            (_, Some(service), View::Confirm(verb)) => self.change(service, verb, None),
            (Method::GET, ..) if wants_updates => {
                let body = Either::Right(updates(self.site.clone(), page, query));
                with_header(Response::new(body), CONTENT_TYPE, "text/event-stream")
            }
            (Method::GET | Method::HEAD, ..) => {
                full_response(StatusCode::OK, HTML, pages::full(&self.site, &page, &query))
            }
            _ => plain(StatusCode::METHOD_NOT_ALLOWED, "This page can only be read."),
        }
    }

    fn open_session(&self, query: &Fields) -> Response {
        let Some(key) = query.get("token").and_then(|token| self.auth.exchange(token)) else {
            return plain(StatusCode::UNAUTHORIZED, "The token is wrong or already used.");
        };
        (self.print_url)(&self.auth.url());
        full_response(StatusCode::OK, "text/plain; charset=utf-8", key.to_owned())
    }

    /// Without a form, it asks for the confirmation.
    fn change(&self, service: &ServiceName, verb: Verb, form: Option<Fields>) -> Response {
        let commands = match self.site.commands_for(service) {
            Ok(commands) => commands,
            Err(why) => return plain(StatusCode::FORBIDDEN, why),
        };
        let choices = Choices::of(&self.site.settings.fleet.read(), service);
        let ask = |status, problem: Option<&str>| {
            full_response(
                status,
                HTML,
                pages::confirmation(&self.site, service, verb, &choices, problem),
            )
        };
        match form.map(|form| choices.order(verb, &form)) {
            None => ask(StatusCode::OK, None),
            Some(Err(problem)) => ask(StatusCode::CONFLICT, Some(&problem)),
            Some(Ok(_)) if self.site.is_busy_with(service) => ask(
                StatusCode::CONFLICT,
                Some("The last command is still running. Nothing was done."),
            ),
            Some(Ok(order)) => {
                let job = Job::start(commands.clone(), service.clone(), verb, order);
                self.site.jobs.borrow_mut().insert(service.clone(), job);
                redirect(&View::Rollout.of(Some(service)))
            }
        }
    }
}

/// Sends the live part of a page when it differs, and otherwise a heartbeat. A slow reader gets
/// fewer events, so none pile up.
fn updates(site: Rc<Site>, page: Page, query: Fields) -> Updates {
    let state = (site, page, query, String::new(), Duration::ZERO);
    let events = stream::unfold(state, |(site, page, query, last, pause)| async move {
        if !pause.is_zero() {
            sleep(pause).await;
            timeout(MAX_PAUSE - MIN_PAUSE, site.settings.fleet.changed()).await.ok();
        }
        let began = Instant::now();
        let html = pages::live(&site, &page, &query).into_string();
        // Updates from the hosts run on this thread too, and must not starve.
        let pause = MIN_PAUSE.max(4 * began.elapsed());
        let event = if html == last {
            "event: same\ndata:\n\n".to_owned()
        } else {
            format!("data: {}\n\n", serde_json::Value::from(&*html))
        };
        Some((Ok(Frame::data(event.into())), (site, page, query, html, pause)))
    });
    StreamBody::new(events.boxed_local())
}
