//! A `serve` process, and a client for it.

use crate::program::*;
use batch::http::reqwest::{Client, Method, Response};
use std::{
    fs::File,
    time::{Duration, Instant},
};

pub const TOKEN: &str = "the-operators-token";
pub const READ_TOKEN: &str = "the-readers-token";

pub struct Served {
    pub process: Running,
    pub url: String,
    pub client: Client,
}

/// Asks until the answer is there.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < deadline, "in vain: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

impl Served {
    pub async fn start(db: &Db, flags: &str) -> Self {
        Self::with(
            db,
            db.command(format!("serve {flags}").trim_end())
                .env("BATCH_TOKEN", TOKEN)
                .env("BATCH_READ_TOKEN", READ_TOKEN),
        )
        .await
    }

    pub async fn with(db: &Db, command: &mut std::process::Command) -> Self {
        let log = format!("serve-{}.log", fastrand::u64(..));
        let command =
            command.env("BATCH_LISTEN", "127.0.0.1:0").stdout(std::process::Stdio::piped());
        let process = Running::of(command.stderr(File::create(db.path(&log)).unwrap()));
        let address = async || {
            Some(db.read(&log).split_once("dashboard: ")?.1.split_once("/\n")?.0.to_owned())
        };
        Self {
            process,
            url: eventually("its address", address).await,
            client: batch::http::client().build().unwrap(),
        }
    }

    /// `line` is such as `GET /metrics`.
    pub async fn send(&self, token: &str, line: &str, body: String) -> Response {
        let (method, path) = line.split_once(' ').unwrap();
        let request = self
            .client
            .request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url));
        request.bearer_auth(token).body(body).send().await.unwrap()
    }

    /// Checks the status, and returns the JSON.
    pub async fn api(&self, status: u16, line: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let response = self.send(TOKEN, &line.replacen(' ', " /api/batch", 1), body).await;
        let (got, json): (_, Value) = (response.status(), response.json().await.unwrap());
        assert_eq!(got, status, "{line}: {json}");
        json
    }

    pub async fn get(&self, path: &str) -> Value {
        self.api(200, &format!("GET {path}"), Value::Null).await
    }

    /// Waits until the execution has this status.
    pub async fn until(&self, id: i64, status: &str) -> Value {
        eventually(status, async || {
            Some(self.get(&format!("/executions/{id}")).await).filter(|run| run["status"] == status)
        })
        .await
    }
}
