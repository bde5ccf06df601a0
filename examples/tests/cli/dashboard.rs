//! The dashboard in a real Chromium. With BATCH_SCREENSHOTS set to a folder, it leaves pictures
//! there.

use crate::{program::*, served::*, server::OwnServer};
use base64::prelude::*;
use batch::http::reqwest::Client;

/// The few calls of WebDriver that are needed.
struct Browser {
    client: Client,
    session: String,
    _driver: OwnServer,
}

impl Browser {
    async fn open(db: &Db, client: Client) -> Self {
        let driver = OwnServer::start("chromedriver", &[]);
        let mut browser =
            Self { client, session: format!("{}/session", driver.address), _driver: driver };
        let flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run \
             --disable-background-networking --disable-component-update --disable-sync \
             --window-size=1280,1080 --hide-scrollbars";
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {
                "args": flags.split_whitespace().collect::<Vec<_>>(),
                "prefs": {"download.default_directory": db.path("")},
            },
            "goog:loggingPrefs": {"browser": "WARNING"},
        }}});
        browser.session +=
            &format!("/{}", browser.call("", wanted).await["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Value {
        let response =
            self.client.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        response.json::<Value>().await.unwrap()["value"].take()
    }

    /// Finds the element anew until the action succeeds, since the page redraws itself.
    async fn act(&self, xpath: &str, action: &str, body: Value) {
        eventually(xpath, async || {
            let found = self.call("/element", json!({"using": "xpath", "value": xpath})).await;
            let id = found["element-6066-11e4-a52e-4f735466cecf"].as_str()?;
            self.call(&format!("/element/{id}/{action}"), body.clone())
                .await
                .is_null()
                .then_some(())
        })
        .await;
    }

    async fn click(&self, text: &str) {
        self.act(&format!("(//a | //button)[contains(., '{text}')]"), "click", json!({})).await;
    }

    async fn fill(&self, input: &str, text: &str) {
        self.act(&format!("//input[{input}]"), "value", json!({"text": text})).await;
    }

    async fn text(&self) -> String {
        self.call("/execute/sync", json!({"script": "return document.body.innerText", "args": []}))
            .await
            .as_str()
            .unwrap()
            .to_owned()
    }

    async fn shows(&self, words: &[&str]) {
        let has_all = |text: String| words.iter().all(|word| text.contains(word)).then_some(());
        eventually(&words.join(", "), async || has_all(self.text().await)).await;
    }

    async fn picture(&self, name: &str) {
        let Some(folder) = std::env::var_os("BATCH_SCREENSHOTS") else { return };
        for scheme in ["dark", "light"] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.call(
                "/goog/cdp/execute",
                json!({"cmd": "Emulation.setEmulatedMedia", "params": features}),
            )
            .await;
            let shot = self
                .call("/goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": {}}))
                .await;
            let path = std::path::Path::new(&folder).join(format!("{name}-{scheme}.png"));
            std::fs::write(path, BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap())
                .unwrap();
        }
    }
}

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[tokio::test]
#[ignore = "needs a server: see scripts/servers"]
async fn an_operator_signs_in_launches_stops_restarts_and_looks_into_rejects() {
    let db = &Db::sqlite().await;
    let row = |id| match id % 4001 {
        7 => format!("{id},ACC1,AAPL,2,n/a,2026-03-02,\n"),
        900 if id < 10_000 => format!("{id},ACC1,AAPL,-5,1.25,2026-03-02,{MARKUP}\n"),
        _ => format!("{id},ACC1,AAPL,2,1.25,2026-03-02,\n"),
    };
    db.file("trades.csv", HEADER.to_owned() + &(1..=40_000).map(row).collect::<String>());
    db.batch("run split-trades --input absent.csv").exits(1, &["absent.csv"]);
    let served = Served::start(db, "--set load-slice.chunk=5").await;
    let browser = Browser::open(db, served.client.clone()).await;
    browser.call("/url", json!({"url": served.url})).await;
    browser.fill("@type='password'", "wrong\n").await;
    browser.shows(&["does not take this token"]).await;
    browser.fill("@type='password'", &format!("{TOKEN}\n")).await;
    browser.shows(&["import-trades", "Next run"]).await;
    browser.picture("jobs").await;

    browser.click("FAILED").await;
    browser.shows(&["absent.csv", "No such file", "Restart"]).await;
    browser.picture("failure").await;
    browser.click("split-trades").await;
    browser.fill("@name='input'", "trades.csv").await;
    browser.fill("@name='slices'", "4\n").await;
    browser.shows(&["load-slice:2", "/s, ", " left"]).await;
    browser.picture("running").await;
    browser.click("Stop").await;
    browser.click("Restart").await;
    browser.shows(&["#3", "COMPLETED WITH SKIPS", "39,987", "10 ParseError", MARKUP]).await;
    browser.picture("execution").await;

    browser.click("BadQuantity").await;
    browser.fill("@type='search'", "4901").await;
    eventually("one reject", async || {
        (browser.text().await.matches("trades.csv:").count() == 1).then_some(())
    })
    .await;
    browser.click("Download CSV").await;
    eventually("the download", async || db.path("rejects-3.csv").exists().then_some(())).await;
    assert_eq!(db.read("rejects-3.csv").lines().count(), 2);
    browser.click("split-trades").await;
    browser.shows(&["3 execution(s)", "Launch"]).await;
    browser.picture("job").await;

    browser.click("Sign out").await;
    browser.fill("@type='password'", &format!("{READ_TOKEN}\n")).await;
    browser.shows(&["read only", "3 execution(s)"]).await;
    assert!(!browser.text().await.contains("Launch"));
    let log = browser.call("/se/log", json!({"type": "browser"})).await;
    assert!(
        log.as_array()
            .unwrap()
            .iter()
            .all(|entry| entry["message"].as_str().unwrap().contains("401")),
        "{log}"
    );
    browser.client.delete(&browser.session).send().await.unwrap();
}
