//! Headless Chromium, driven over the pipe of its DevTools protocol.

use crate::rig::eventually;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
];

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    /// Uncaught exceptions, and breaches of the page's security policy.
    pub complaints: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Gives nothing if there is no `chromium` on the path, except in CI.
    pub fn start() -> Option<Self> {
        if Command::new("chromium").arg("--version").output().is_err() {
            assert!(std::env::var_os("CI").is_none(), "chromium is not on the path");
            // Not `eprintln!`, which the harness would hide.
            writeln!(std::io::stderr(), "skipped the status page's test: chromium is not on the path").ok();
            return None;
        }
        let (profile, mut shell) = (tempfile::tempdir().unwrap(), Command::new("sh"));
        shell.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "-"]).args(FLAGS);
        shell.arg(format!("--user-data-dir={}", profile.path().display()));
        shell.args(rustix::process::geteuid().is_root().then_some("--no-sandbox")).arg("about:blank");
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, session: None, complaints: Vec::new(), _profile: profile };
        let tab = browser.ask("Target.createTarget", json!({ "url": "about:blank" }));
        let attached = browser.ask("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }));
        browser.session = Some(attached["sessionId"].clone());
        ["Runtime.enable", "Log.enable"].into_iter().for_each(|method| drop(browser.ask(method, json!({}))));
        let screen = json!({ "width": 1280, "height": 900, "deviceScaleFactor": 1, "mobile": false });
        browser.ask("Emulation.setDeviceMetricsOverride", screen);
        Some(browser)
    }

    pub fn ask(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": parameters });
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        for message in self.answers.by_ref().split(0) {
            let message: Value = serde_json::from_slice(&message.unwrap()).unwrap();
            if message["id"] == 1 {
                return message["result"].clone();
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["source"] == "security" {
                self.complaints.push(message);
            }
        }
        panic!("chromium has ended");
    }

    pub fn visit(&mut self, url: &str) {
        self.ask("Page.navigate", json!({ "url": url }));
        let is_there = format!("location.href == '{url}' && document.readyState == 'complete'");
        eventually("the page loads", || (self.evaluate(&is_there) == true).then_some(()));
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let parameters = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.ask("Runtime.evaluate", parameters)["result"]["value"].clone()
    }

    /// Waits until an element shows these words, and gives all its text.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, words: &str) -> String {
        eventually(&format!("{selector} shows {words:?}"), || {
            let text = self.evaluate(&format!("document.querySelector('{selector}').innerText"));
            text.as_str().filter(|text| text.contains(words)).map(String::from)
        })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This closes the pipe first, at which it exits.
        self.child.wait().unwrap();
    }
}
