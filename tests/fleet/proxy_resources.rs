//! Tests the proxy's use of memory, disk and file descriptors, as Linux counts them.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use cutover_testkit::{BareProxy, Endpoint, FreePort, memory_kib, raise_file_limit, until};

use crate::ARTIFACTS;

const BLOCK: usize = 1 << 20;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

/// Reads a message, throws its body away, and returns the first line and the body's length.
fn swallow(stream: &mut BufReader<TcpStream>) -> io::Result<(String, usize)> {
    let lines = (&mut *stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    // A reader that lags is what would make a proxy's buffers grow.
    if length > 0 {
        thread::sleep(Duration::from_millis(500));
    }
    let mut left = length;
    while left > 0 {
        let read = stream.fill_buf()?.len();
        left -= Some(read).filter(|read| *read > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
        stream.consume(read);
    }
    Ok((head.into_iter().next().ok_or(io::ErrorKind::UnexpectedEof)?, length))
}

fn emit(mut stream: &TcpStream, start: &str, length: usize) -> io::Result<()> {
    stream.write_all(format!("{start}\r\ncontent-length: {length}\r\n\r\n").as_bytes())?;
    (0..length / BLOCK).try_for_each(|_| stream.write_all(&ZEROS))
}

/// Answers each request with as many bytes as it had.
fn start_app() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = |stream| -> io::Result<()> {
        let mut stream = BufReader::with_capacity(BLOCK, stream);
        loop {
            let (_, length) = swallow(&mut stream)?;
            emit(stream.get_ref(), "HTTP/1.1 200 OK", length)?;
        }
    };
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(stream));
        }
    });
    address
}

fn start_proxy(launcher: &[&str]) -> (BareProxy, FreePort) {
    let proxy = BareProxy::start(&[launcher, &[ARTIFACTS.cutover]].concat());
    let port = FreePort::reserve();
    proxy.set(BareProxy::route(port.address(), start_app()));
    (proxy, port)
}

/// Each stops in the middle of a head.
fn stall(port: &FreePort, count: usize) -> Vec<TcpStream> {
    raise_file_limit();
    let stall_one = |_| {
        let mut stream = TcpStream::connect(port.address()).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nHost: a").ok();
        stream
    };
    (0..count).map(stall_one).collect()
}

fn open_files(proxy: &BareProxy) -> usize {
    fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().count()
}

fn status(port: &FreePort) -> u16 {
    Endpoint::new(port.address(), "app.test").get("/").status
}

pub fn two_gigabytes_pass_each_way_in_under_50_megabytes() {
    let (proxy, port) = start_proxy(&[]);
    let stream = TcpStream::connect(port.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    emit(&stream, "PUT / HTTP/1.1\r\nhost: app.test", 2 << 30).unwrap();
    let response = swallow(&mut BufReader::with_capacity(BLOCK, stream)).unwrap();
    assert_eq!(response, ("HTTP/1.1 200 OK".to_owned(), 2 << 30));
    let peak = memory_kib(proxy.pid(), "VmHWM");
    // A development build maps 30 to 40 MB of its own code, depending on what the page cache has.
    let data = peak - memory_kib(proxy.pid(), "RssFile");
    eprintln!("the proxy's peak was {peak} KiB, of which {data} KiB were data");
    assert!(data * 1024 < 16_000_000);
    assert!(cfg!(debug_assertions) || peak * 1024 < 50_000_000);
}

pub fn five_thousand_stalled_clients_keep_nobody_out() {
    let (proxy, port) = start_proxy(&[]);
    let _stalled = stall(&port, 5000);
    until("the proxy holds them all", || open_files(&proxy) > 5000);
    assert_eq!(status(&port), 200);
}

pub fn running_out_of_file_descriptors_does_not_end_it() {
    let (proxy, port) = start_proxy(&["prlimit", "--nofile=512"]);
    let stalled = stall(&port, 2000);
    assert_eq!(status(&port), 200);
    drop(stalled);

    // Uploads cannot be closed to make room.
    let begin_upload = |_| {
        let mut stream = TcpStream::connect(port.address()).unwrap();
        stream.write_all(b"PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\n\r\n").ok();
        stream
    };
    let mut uploads = Vec::new();
    until("none is left but the 64 for the agent's calls", || {
        uploads.extend((0..20).take(2000 - uploads.len()).map(begin_upload));
        open_files(&proxy) >= 512 - 64
    });
    // An agent ends a proxy that does not answer. These clients take any that comes free, and keep it.
    uploads.extend(stall(&port, 300));
    for _ in 0..5 {
        assert_eq!(proxy.request_stats()["failed"], 0);
    }
    drop(uploads);
    until("they are free again", || open_files(&proxy) < 256);
    assert_eq!(status(&port), 200);
    assert_eq!(proxy.request_stats()["failed"], 0);
}

/// Sends back each request's body, once it has all of it.
fn start_echo_app() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let body = read_body(&stream);
            let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length";
            write!(stream, "{head}: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    address
}

fn read_body(stream: &TcpStream) -> Vec<u8> {
    let mut stream = BufReader::new(stream);
    let lines = (&mut stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.unwrap().parse().unwrap()];
    stream.read_exact(&mut body).unwrap();
    body
}

pub fn bodies_pass_whole_when_the_disk_is_full_or_a_write_fails() {
    let body = (0..24_000).map(|line| format!("{line:09}\n").repeat(100)).collect::<String>();
    // Each script gets the proxy's command, whose third word is the proxy's folder.
    for (fault, script) in [
        ("full", r#"mount -t tmpfs -o size=1m tmpfs "$3"; cat /dev/zero >"$3/filler""#),
        ("nearly full", r#"mount -t tmpfs -o size=260m tmpfs "$3""#),
        ("failing in the middle of a block", "trap '' XFSZ; prlimit --pid $$ --fsize=3000000"),
    ] {
        let script = format!("{script}; exec \"$@\"");
        let launcher = ["unshare", "--mount", "sh", "-c", &script, "sh", ARTIFACTS.cutover];
        let (proxy, port) = (BareProxy::start(&launcher), FreePort::reserve());
        proxy.set(BareProxy::route(port.address(), start_echo_app()));
        let mut stream = TcpStream::connect(port.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let head = format!("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n", body.len());
        stream.write_all((head + &body).as_bytes()).unwrap();
        // The response's head shows that the upload is over, so what is buffered next is the response.
        stream.peek(&mut [0]).unwrap();
        if fault != "full" {
            until("the response fills the room", || buffered_bytes(&proxy) >= 3_000_000);
        }
        assert!(buffered_bytes(&proxy) <= 4 << 20, "the disk is {fault}");
        assert!(read_body(&stream) == body.as_bytes(), "the disk is {fault}");
        until("the buffers are gone", || buffered_bytes(&proxy) == 0);
        assert_eq!(proxy.request_stats()["failed"], 0);
    }
}

/// The size of the unlinked files that the proxy has open in its folder.
fn buffered_bytes(proxy: &BareProxy) -> u64 {
    let folder = fs::read(format!("/proc/{}/cmdline", proxy.pid())).unwrap();
    let folder = String::from_utf8(folder).unwrap().split('\0').nth(2).unwrap().to_owned();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap().flatten();
    descriptors
        .filter(|entry| fs::read_link(entry.path()).is_ok_and(|path| path.starts_with(&folder)))
        .filter_map(|entry| fs::metadata(entry.path()).ok())
        .filter(|file| file.nlink() == 0)
        .map(|file| file.len())
        .sum()
}
