//! Headless Chromium, driven over WebDriver.

use std::{env, fs, net::TcpStream, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, free_port, tool, until};

/// An HTTP client that goes through no proxy.
pub fn web_client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "the other provider needs cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy()
}

pub struct Browser {
    session: String,
    client: reqwest::Client,
    _driver: Process,
    _folder: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let mut driver = Command::new(tool("chromedriver"));
        let driver = Process::spawn(driver.arg(format!("--port={port}")).env("TMPDIR", folder.path()));
        until("chromedriver to listen", async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        let args = [
            "--headless",
            // Its sandbox does not start for root or in most containers, and it only ever loads our own page.
            "--no-sandbox",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-dev-shm-usage",
            "--disable-gpu",
            "--hide-scrollbars",
            // Through a pipe, it ends when its driver is killed.
            "--remote-debugging-pipe",
        ];
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let (session, client) = (format!("http://127.0.0.1:{port}/session"), web_client().build().unwrap());
        let mut browser = Self { session, client, _driver: driver, _folder: folder };
        let created = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", created["sessionId"].as_str().unwrap());
        browser
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url })).await;
    }

    /// The value of a JavaScript expression. `all(SELECTOR)` gives the elements that match.
    pub async fn value(&self, expression: &str) -> Value {
        let script = format!("const all = (selector) => [...document.querySelectorAll(selector)]; return {expression}");
        self.post("/execute/sync", json!({ "script": script, "args": [] })).await
    }

    /// What a reader sees of each element that matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.value(&format!("all({selector:?}).map((one) => one.innerText)")).await).unwrap()
    }

    /// The console's messages since the last call, which include what the security policy blocked.
    pub async fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({ "type": "browser" })).await).unwrap()
    }

    /// `scheme` is "light" or "dark".
    pub async fn look_like(&self, width: u32, scheme: &str) {
        let screen = json!({ "width": width, "height": 300, "deviceScaleFactor": 2, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    /// Keeps a picture of the whole page, if SCREENSHOTS names a folder.
    pub async fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("SCREENSHOTS") else { return };
        let size = self.value("[innerWidth, document.documentElement.scrollHeight]").await;
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let shot =
            self.devtools("Page.captureScreenshot", json!({ "captureBeyondViewport": true, "clip": clip })).await;
        let picture = BASE64.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": params })).await
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.client.post(format!("{}{path}", self.session)).body(body.to_string()).send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }
}
