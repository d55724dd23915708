//! `http` steps.

use cutover_protocol::hooks::{MAX_OUTPUT, Work};
use cutover_protocol::{Code, Failure};
use cutover_spec::{HttpBody, HttpCall};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

use crate::cli::{Machine, brief, with};

/// Answers one request, and gives it as it came.
async fn answer(listener: &TcpListener, status: &str, body: &str) -> String {
    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut sent = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut sent).await.unwrap();
    let response = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(response.as_bytes()).await.ok();
    head + &String::from_utf8(sent).unwrap()
}

async fn listen(address: &str) -> Option<(TcpListener, u16)> {
    let listener = TcpListener::bind((address, 0)).await.ok()?;
    let port = listener.local_addr().unwrap().port();
    Some((listener, port))
}

fn call(method: &str, url: &str) -> HttpCall {
    let (headers, statuses) = Default::default();
    HttpCall { method: method.into(), url: url.into(), headers, body: HttpBody::None, statuses }
}

/// A call with a secret in every place that can hold one.
fn secretive(port: u16) -> HttpCall {
    let url = format!("http://me:hunter2@127.0.0.1:{port}/hunter2?token=hunter2");
    HttpCall { headers: [("X-Token".into(), "hunter2".into())].into(), ..call("GET", &url) }
}

async fn perform(call: HttpCall, variables: &[(&str, &str)]) -> Result<Option<String>, Failure> {
    let machine = Machine::new();
    let task = with(machine.task(Work::Http(call)), variables);
    let result = machine.connect().perform(task).await;
    assert!(!format!("{result:?}").contains("hunter2"), "{result:?}");
    result
}

#[tokio::test]
async fn each_variable_is_encoded_for_its_place() {
    let (listener, port) = listen("127.0.0.1").await.unwrap();
    let call = HttpCall {
        headers: [("X-Note".into(), "$V costs $$5, $5 or $".into())].into(),
        body: HttpBody::Json([("note".into(), "${V}\n$CARGO_PKG_NAME".into())].into()),
        ..call("POST", "http://me:$LOGIN@$HOST:$PORT/a%20b/${V}x?q=$V")
    };
    let port = port.to_string();
    let variables =
        [("V", "a/\"é\"&$V"), ("HOST", "localhost"), ("PORT", &port), ("LOGIN", "p@ss")];
    let (output, request) =
        tokio::join!(perform(call, &variables), answer(&listener, "201 Created", "made\n"));
    assert_eq!(output.unwrap().unwrap(), "made");
    let encoded = "a%2F%22%C3%A9%22%26%24V";
    for line in [
        &format!("POST /a%20b/{encoded}x?q={encoded} HTTP/1.1"),
        &format!("host: localhost:{port}"),
        "authorization: Basic bWU6cEBzcw==",
        "x-note: a/\"é\"&$V costs $5, $5 or $",
        "content-type: application/json",
        r#"{"note":"a/\"é\"&$V\ncutover-hooks"}"#,
    ] {
        assert!(request.lines().any(|it| it == line), "no `{line}` in {request}");
    }
}

#[tokio::test]
async fn an_ipv6_address_works_as_the_host() {
    let Some((listener, port)) = listen("::1").await else {
        return eprintln!("left out: this machine has no IPv6 loopback");
    };
    for host in ["$HOST", "[$HOST]"] {
        let call = call("GET", &format!("http://{host}:{port}?of=$HOST"));
        let (output, request) =
            tokio::join!(perform(call, &[("HOST", "::1")]), answer(&listener, "200 OK", "six"));
        assert_eq!(output.unwrap().unwrap(), "six");
        assert!(request.starts_with("GET /?of=%3A%3A1 "), "{request}");
    }
}

#[tokio::test]
async fn every_method_works_with_a_body_and_without() {
    let (listener, port) = listen("127.0.0.1").await.unwrap();
    for method in ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"] {
        for (body, sent) in [(HttpBody::None, ""), (HttpBody::Text("$AS_IS".into()), "$AS_IS")] {
            let call = HttpCall { body, ..call(method, &format!("http://127.0.0.1:{port}/")) };
            let performing = async { perform(call, &[]).await.unwrap() };
            let (_, request) = tokio::join!(performing, answer(&listener, "200 OK", ""));
            assert!(request.starts_with(method) && !request.contains("chunked"), "{request}");
            assert!(request.ends_with(&format!("\r\n\r\n{sent}")), "{request}");
        }
    }
}

#[tokio::test]
async fn the_status_decides_and_no_redirect_is_followed() {
    let (listener, port) = listen("127.0.0.1").await.unwrap();
    let exchange = async |statuses: &[u16], status: &str, body: &str| {
        let call = HttpCall { statuses: statuses.into(), ..secretive(port) };
        tokio::join!(perform(call, &[]), answer(&listener, status, body)).0
    };
    let failure = exchange(&[], "503 Busy", "try\nlater").await.unwrap_err();
    assert_eq!(failure.code, Code::StepFailed);
    assert_eq!(failure.message, format!("http://127.0.0.1:{port} answered with status 503"));
    assert_eq!(failure.details, ["try", "later"]);

    let failure = exchange(&[], "302 Found\r\nLocation: /other", "").await.unwrap_err();
    assert!(failure.hint.unwrap().contains("redirects are not followed"));
    assert_eq!(exchange(&[404], "404 Gone", "none").await.unwrap().unwrap(), "none");
    exchange(&[404], "200 OK", "").await.unwrap_err();
    assert_eq!(exchange(&[], "200 OK", &"x".repeat(MAX_OUTPUT + 1)).await.unwrap(), None);
    let failure = exchange(&[], "nonsense", "").await.unwrap_err();
    assert!(failure.message.ends_with("is not valid HTTP"), "{failure}");
}

#[tokio::test]
async fn a_refusal_and_silence_are_told_apart() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let failure = perform(secretive(port), &[]).await.unwrap_err();
    assert!(failure.message.to_lowercase().contains("connection refused"), "{failure}");

    let (_listener, machine) = (socket.listen(8).unwrap(), Machine::new());
    let task = brief(machine.task(Work::Http(secretive(port))));
    let failure = machine.connect().perform(task).await.unwrap_err();
    assert_eq!(failure.message, format!("http://127.0.0.1:{port} did not answer within 200ms"));
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_refused_by_name_before_anything_is_sent() {
    let (listener, port) = listen("127.0.0.1").await.unwrap();
    let variables = [("LINES", "hunter2\r\nX-Other: 1"), ("ODD", "/hunter2")];
    for (tail, header, message) in [
        ("/$MISSING", "", "the variable `MISSING` is not set"),
        ("/", "${MISSING}", "the variable `MISSING` is not set"),
        ("/", "$LINES", "the variable `LINES` would put a control character in `X-Token`"),
        ("$ODD/", "", "the variable `ODD` is in the URL's host, and is no name or address"),
        ("/${hunter2", "", "a `${` is not followed by a name and `}`"),
    ] {
        let headers = [("X-Token".into(), header.into())].into();
        let call = HttpCall { headers, ..call("GET", &format!("http://127.0.0.1:{port}{tail}")) };
        assert_eq!(perform(call, &variables).await.unwrap_err().message, message);
    }
    assert!(listener.into_std().unwrap().accept().is_err());
}
