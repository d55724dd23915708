//! Slows the responses of the proxy, so that they queue in its kernel.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use rustix::net::sockopt::set_socket_recv_buffer_size;

/// The address of its near end, which takes one connection.
pub fn slow_link(to: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (client, proxy) = (listener.accept().unwrap().0, TcpStream::connect(to).unwrap());
        set_socket_recv_buffer_size(&proxy, 64 << 10).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &client, &mut &proxy);
                proxy.shutdown(Shutdown::Write)
            });
            let mut part = [0; 16 << 10];
            while let Ok(length @ 1..) = (&proxy).read(&mut part)
                && (&client).write_all(&part[..length]).is_ok()
            {
                thread::sleep(Duration::from_millis(3));
            }
            let _ = client.shutdown(Shutdown::Write);
        });
    });
    address
}
