//! Drives headless Chromium on the operator's machine, over its DevTools protocol.

use std::net::{SocketAddr, TcpListener, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tungstenite::WebSocket;

use super::Fleet;
use crate::wait::PATIENCE;
use crate::{Running, until, until_eq};

/// It works in its latest tab, and ends on drop.
pub struct Browser {
    socket: WebSocket<TcpStream>,
    session: Value,
    last_id: u64,
    /// Script errors, and whatever a page's policy has blocked.
    pub complaints: Vec<String>,
    failed_loads: Vec<String>,
    _running: Running,
}

impl Fleet {
    /// A free port of the machine that the browser runs on.
    pub fn listen_on_loopback(&self) -> TcpListener {
        self.operator.namespaces.in_network(|| TcpListener::bind("127.0.0.1:0")).unwrap()
    }

    pub fn browser(&self) -> Browser {
        until("the addresses have settled", || {
            self.sh("ip -6 address show tentative").ok().stdout.is_empty()
        });
        let operator = &self.operator.namespaces;
        let mut command = operator.command(&self.folder, "chromium-headless-shell");
        command.args([
            "--no-sandbox",
            "--disable-gpu",
            "--hide-scrollbars",
            "--remote-debugging-port=0",
        ]);
        command
            .arg(format!("--user-data-dir={}/chromium", self.folder.display()))
            .env("HOME", self.home());
        let running = operator.start(&mut command);
        running.wait_for("/devtools/browser/");
        let printed = running.printed();
        let url = printed.split_whitespace().find(|word| word.starts_with("ws://")).unwrap();
        let address: SocketAddr = url.split('/').nth(2).unwrap().parse().unwrap();
        let stream = operator.in_network(|| TcpStream::connect(address)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let socket = tungstenite::client(url, stream).unwrap().0;
        let (session, complaints, failed_loads) = Default::default();
        let mut browser =
            Browser { socket, session, last_id: 0, complaints, failed_loads, _running: running };
        browser.new_tab();
        browser
    }
}

impl Browser {
    /// An empty one, which shares with the others only what the browser stores.
    pub fn new_tab(&mut self) {
        self.session = Value::Null;
        let tab = self.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        self.session = self.call("Target.attachToTarget", attach)["sessionId"].take();
        self.call("Runtime.enable", json!({}));
        self.call("Log.enable", json!({}));
        self.set_viewport(1280, "light");
    }

    /// Null where it fails, as it does while one page gives way to the next.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut call = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.socket.send(call.to_string().into()).unwrap();
        loop {
            let mut message: Value =
                self.socket.read().unwrap().to_text().unwrap().parse().unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            let entry = &message["params"]["entry"];
            if entry["source"] == "network" {
                self.failed_loads.push(format!("{} at {}", entry["text"], entry["url"]));
            }
            let is_ours = entry["source"] != "network";
            if is_ours
                && ["Runtime.exceptionThrown", "Log.entryAdded"]
                    .iter()
                    .any(|it| message["method"] == *it)
            {
                self.complaints.push(message["params"].to_string());
            }
        }
    }

    /// The value of an expression of JavaScript. Null where it throws.
    pub fn value(&mut self, expression: &str) -> Value {
        let call = json!({"expression": expression, "returnByValue": true});
        self.call("Runtime.evaluate", call)["result"]["value"].take()
    }

    pub fn open(&mut self, url: &str) {
        self.failed_loads.clear();
        self.call("Page.navigate", json!({"url": url}));
        self.until_loaded();
        // Chromium drops its requests when the machine's addresses change, as a new fleet's do.
        if self.failed_loads.iter().any(|it| it.contains("_CHANGED")) {
            let url = self
                .value("location.href")
                .as_str()
                .filter(|it| it.starts_with("http"))
                .unwrap_or(url)
                .to_owned();
            self.open(&url);
        }
    }

    fn until_loaded(&mut self) {
        let is_loaded = "document.readyState == 'complete' && !document.body.ariaBusy";
        until("the page has loaded", || self.value(is_loaded) == true);
    }

    /// Sets the window's width, and `light` or `dark`.
    pub fn set_viewport(&mut self, width: u32, scheme: &str) {
        let size = json!({"width": width, "height": 720, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        let scheme = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", scheme);
    }

    /// What a person reads in all the elements of a selector.
    pub fn text(&mut self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let text =
            self.value(&format!("{all}.map(it => it.innerText ?? it.textContent).join('\\n')"));
        text.as_str().unwrap_or_default().to_owned()
    }

    pub fn count(&mut self, selector: &str) -> u64 {
        self.value(&format!("document.querySelectorAll({}).length", json!(selector)))
            .as_u64()
            .unwrap_or(0)
    }

    #[track_caller]
    pub fn until_reading(&mut self, selector: &str, wanted: &str) {
        let otherwise = || match self.text(selector).contains(wanted) {
            true => None,
            false => Some(format!(
                "no `{wanted}` in {selector} of: {}{:?}",
                self.text("body"),
                self.failed_loads
            )),
        };
        until_eq(otherwise, None);
    }

    /// With the mouse, on the middle of an element, once there is one.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let find = format!(
            "{{ const it = document.querySelector({}); it.scrollIntoView({{block: 'center'}});
               const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector)
        );
        until(&format!("the page has {selector}"), || self.value(&find).is_array());
        self.until_loaded();
        let place = self.value(&find);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses Tab until an element has the focus, and then Enter.
    #[track_caller]
    pub fn choose_by_keyboard(&mut self, selector: &str) {
        until(&format!("the page has {selector}"), || self.count(selector) > 0);
        self.until_loaded();
        let is_reached = (0..60).any(|_| {
            self.press("Tab", 9, "");
            self.value(&format!("document.activeElement.matches({})", json!(selector))) == true
        });
        assert!(is_reached, "Tab does not reach {selector}");
        self.press("Enter", 13, "\r");
    }

    fn press(&mut self, key: &str, code: u8, text: &str) {
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Into the element that has the focus.
    pub fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    /// The whole page, as PNG.
    pub fn screenshot(&mut self) -> Vec<u8> {
        let size = self.call("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        let clip =
            json!({"x": 0, "y": 0, "width": size["width"], "height": size["height"], "scale": 1});
        let shot = self
            .call("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }
}
