//! The REST API, the metrics and the settings, through `serve`.

use crate::{program::*, served::*, server::OwnServer};

const NONE: Value = Value::Null;

async fn a_job_is_launched_stopped_restarted_and_listed(db: &Db) {
    let served = Served::start(db, "").await;
    db.trades("in.csv", (1..=20_000).chain([7]));
    let launch = json!({"parameters": {"input": "in.csv"}, "set": ["load-trades.chunk=1"]});
    assert_eq!(
        served.api(202, "POST /jobs/import-trades/launch", launch.clone()).await["execution_id"],
        1
    );
    served.api(409, "POST /jobs/import-trades/launch", launch.clone()).await;
    served.api(404, "POST /jobs/export-trades/stop/1", NONE).await;
    db.until(3, "trades").await;
    served.api(202, "POST /jobs/import-trades/stop/1", NONE).await;
    assert_eq!(served.until(1, "STOPPED").await["exit_status"], "STOPPED");
    served.api(409, "POST /jobs/import-trades/stop/1", NONE).await;

    assert_eq!(
        served.api(202, "POST /jobs/import-trades/restart/1", NONE).await["execution_id"],
        2
    );
    let step = &served.until(2, "COMPLETED").await["steps"][0];
    assert_eq!(
        (&step["written"], &step["rejects"]),
        (&json!(20_000), &json!([{"phase": "write", "class": "UniqueViolation", "count": 1}]))
    );
    assert!(
        step["seconds"]["write"].as_f64() > Some(0.0)
            && step["started"].as_str() < step["ended"].as_str()
    );
    assert_eq!(served.get("/executions/1").await["resumed_by"], 2);
    served.api(409, "POST /jobs/import-trades/launch", launch).await;
    served.api(409, "POST /jobs/import-trades/abandon/2", NONE).await;

    served
        .api(202, "POST /jobs/import-trades/launch", json!({"parameters": {"input": "absent.csv"}}))
        .await;
    assert!(served.until(3, "FAILED").await["failure"].as_str().unwrap().contains("absent.csv"));
    let reason = json!({"reason": "a typo"});
    let abandoned = served.api(200, "POST /jobs/import-trades/abandon/3", reason).await;
    assert_eq!(abandoned["status"], "ABANDONED");
    for (query, ids) in
        [("size=2", vec![3, 2]), ("page=1&size=2", vec![1]), ("page=2&size=2", vec![])]
    {
        let page = served.get(&format!("/jobs/import-trades/executions?{query}")).await;
        let found: Vec<_> = page["content"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["execution_id"].as_i64().unwrap())
            .collect();
        assert_eq!((found, &page["total"]), (ids, &json!(3)));
    }
    let metrics =
        served.send(READ_TOKEN, "GET /metrics", String::new()).await.text().await.unwrap();
    for line in [
        r#"batch_jobs_started_total{job_name="import-trades"} 3"#,
        r#"batch_items_total{job_name="import-trades",step="load-trades",outcome="written"} 20000"#,
        r#"batch_skips_total{job_name="import-trades",step="load-trades",phase="write"} 1"#,
        r#"batch_step_duration_seconds_count{job_name="import-trades",step="load-trades",status="STOPPED"} 1"#,
        r#"batch_job_last_success_timestamp_seconds{job_name="import-trades"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
}

on_every_database!(a_job_is_launched_stopped_restarted_and_listed);

async fn nothing_but_health_answers_without_a_token_and_a_reader_changes_nothing(db: &Db) {
    let served = Served::start(db, "").await;
    let described = served.get("/openapi.json").await;
    let lines = described["paths"].as_object().unwrap().iter().map(|(path, methods)| {
        format!(
            "{} /api/batch{}",
            methods.as_object().unwrap().keys().next().unwrap().to_uppercase(),
            path.replace("{name}", "import-trades").replace("{id}", "1")
        )
    });
    for line in lines.chain(
        ["GET /", "GET /metrics", "GET /api/batch/openapi.json", "GET /api/batch/other"]
            .map(str::to_owned),
    ) {
        for token in ["", "wrong", &TOKEN[1..]] {
            assert_eq!(
                served.send(token, &line, String::new()).await.status(),
                if line.ends_with("health") { 200 } else { 401 },
                "{line}"
            );
        }
        assert_eq!(
            served.send(READ_TOKEN, &line, String::new()).await.status() == 403,
            line.starts_with("POST"),
            "{line}"
        );
    }
    let preflight = served
        .client
        .request("OPTIONS".parse().unwrap(), format!("{}/api/batch/jobs", served.url))
        .header("Origin", "https://other.example");
    assert!(!preflight.send().await.unwrap().headers().contains_key("access-control-allow-origin"));
    assert_eq!(db.count("BATCH_JOB_EXECUTION").await, 0);
}

async fn a_token_is_made_if_none_is_given_and_an_empty_one_is_refused(db: &Db) {
    start(db.command("serve").env("BATCH_TOKEN", "").env("BATCH_LISTEN", "127.0.0.1:0"))
        .wait()
        .exits(2, &["a token is empty"]);
    let mut served = Served::with(db, &mut db.command("serve")).await;
    let token = served.process.first_line().split(' ').nth(1).unwrap().to_owned();
    for (token, status) in [(&*token, 200), ("", 401)] {
        assert_eq!(served.send(token, "GET /api/batch/jobs", String::new()).await.status(), status);
    }
    served.process.signal("TERM");
    served.process.wait().exits(0, &[]);
}

async fn each_refusal_is_json_with_its_status_and_cause(db: &Db) {
    let served = Served::start(db, "--parallel 1").await;
    let launch = "POST /jobs/record-tick/launch";
    let tick = |parts: Value| json!({"scheduled-time": "2026-03-02T02:00:00Z", "parts": parts});
    for (status, line, body, words) in [
        (404, "GET /jobs/import-trade/executions", NONE, "did you mean `import-trades`"),
        (400, "GET /jobs/import-trades/executions?size=501", NONE, "1 to 500"),
        (400, "GET /jobs/import-trades/executions?page=-1", NONE, "page"),
        (400, "GET /executions/x", NONE, "`x`"),
        (404, "GET /executions/9/rejects", NONE, "no execution 9"),
        (405, "DELETE /jobs", NONE, "Method Not Allowed"),
        (400, "POST /jobs/import-trades/launch", NONE, "input"),
        (400, launch, json!({"parts": 1}), "unknown field `parts`"),
        (400, launch, json!({"parameters": tick(json!(1.5))}), "parts"),
        (
            400,
            launch,
            json!({"parameters": tick(json!(1)), "set": ["store-tick.chnuk=1"]}),
            "did you mean `chunk`",
        ),
        (413, launch, json!("x".repeat(70_000)), "limit"),
    ] {
        let error = served.api(status, line, body).await;
        assert!(error["error"].as_str().unwrap().contains(words), "{line}: {error}");
    }
    served.api(202, launch, json!({"parameters": tick(json!(1200))})).await;
    served.api(429, launch, json!({"parameters": tick(json!(2))})).await;
}

async fn rejects_are_paged_searched_and_downloaded_as_text(db: &Db) {
    let rows: String = (1..=2500)
        .map(|id| {
            format!("{id},A,B,{},1,2026-03-02,note {id}\n", if id % 2 == 0 { "x" } else { "-1" })
        })
        .collect();
    db.file("in.csv", format!("{HEADER}{rows}=cmd|' /C calc'!A0,A,B,1,1,2026-03-02,\n"));
    db.batch("run split-trades --input in.csv --slices 2 --set load-slice.skip-limit=unlimited")
        .exits(0, &[]);
    let served = Served::start(db, "").await;
    let lines = async |query: &str| {
        let (mut lines, mut after) = (Vec::new(), json!("0-0"));
        while let Some(cursor) = after.as_str() {
            let page =
                served.get(&format!("/executions/1/rejects?size=400&after={cursor}&{query}")).await;
            lines.extend(
                page["content"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|reject| reject["line"].as_i64().unwrap()),
            );
            after = page["next"].clone();
        }
        lines
    };
    assert_eq!(lines("").await, Vec::from_iter(2..=2502));
    assert_eq!(
        (lines("class=BadQuantity").await.len(), lines("phase=read&search=NOTE+249").await),
        (1250, vec![2491, 2493, 2495, 2497, 2499])
    );
    let file = served
        .send(READ_TOKEN, "GET /api/batch/executions/1/rejects.csv", String::new())
        .await
        .text()
        .await
        .unwrap();
    assert!(
        file.lines().count() == 2502 && file.contains("\"'=cmd|") && !file.contains(",\"=cmd"),
        "{}",
        file.lines().last().unwrap()
    );
}

async fn a_flag_beats_the_environment_which_beats_the_file_and_unknown_keys_are_named(db: &Db) {
    db.trades("in.csv", 1..=12);
    let commits = |flags: &str, variables: &[(&str, &str)]| {
        let line = format!("run upsert-trades --input in.csv --again --json {flags}");
        start(db.command(line.trim_end()).envs(variables.iter().copied())).wait()
    };
    db.file("batch.toml", "pool-size = 2\n[steps.merge-trades]\nchunk = 6");
    let variable = [("BATCH_SET_MERGE_TRADES_CHUNK", "4")];
    for (flags, variables, expected) in
        [("", &[][..], 2), ("", &variable, 3), ("--set merge-trades.chunk=3", &variable, 4)]
    {
        assert_eq!(commits(flags, variables).exits(0, &[]).json()["steps"][0]["commits"], expected);
    }
    commits("", &[("BATCH_SET_MERGE_TRADE_CHUNK", "4")])
        .exits(2, &["did you mean `BATCH_SET_MERGE_TRADES_CHUNK`"]);
    for (file, words) in [
        ("[steps.merge-trade]\nchunk = 6", "did you mean `merge-trades`"),
        ("[steps.merge-trades]\nchunks = 6", "did you mean `chunk`"),
        ("[step.merge-trades]", "did you mean `steps`"),
        ("[schedules.x]\ncorn = \"\"", "did you mean `cron`"),
        ("pool-timeout = \"soon\"", "a time such as 30s"),
    ] {
        db.file("batch.toml", file);
        commits("", &[]).exits(2, &[words]);
    }
}

async fn the_log_can_be_json_with_spans_and_the_summary_has_the_times(db: &Db) {
    db.trades("in.csv", 1..=20_000);
    let ended = db
        .batch("run import-trades --input in.csv --log-format json")
        .exits(0, &["seconds in", "commit"]);
    let lines: Vec<Value> =
        ended.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of_step = lines.iter().find(|line| line["written"] == 20_000).unwrap();
    assert_eq!(
        of_step["spans"],
        json!([
            {"name": "job", "job": "import-trades", "execution": 1},
            {"name": "step", "step": "load-trades"},
        ])
    );
}

on!(
    [sqlite],
    nothing_but_health_answers_without_a_token_and_a_reader_changes_nothing,
    a_token_is_made_if_none_is_given_and_an_empty_one_is_refused,
    each_refusal_is_json_with_its_status_and_cause,
    rejects_are_paged_searched_and_downloaded_as_text,
    a_flag_beats_the_environment_which_beats_the_file_and_unknown_keys_are_named,
    the_log_can_be_json_with_spans_and_the_summary_has_the_times
);

#[tokio::test]
#[ignore = "needs a server: see scripts/servers"]
async fn a_gateway_keeps_the_last_success_through_a_failure() {
    let (db, gateway) = (Db::sqlite().await, OwnServer::start("pushgateway", &[]));
    db.trades("in.csv", 1..=3);
    for (input, code, end) in [("in.csv", 0, "COMPLETED"), ("absent.csv", 1, "No such file")] {
        let ended = db
            .batch(&format!("run import-trades --input {input} --push-gateway {}", gateway.address))
            .exits(code, &[end]);
        assert!(!ended.stderr.contains("cannot push"), "{ended:?}");
    }
    let metrics = batch::http::client()
        .build()
        .unwrap()
        .get(format!("{}/metrics", gateway.address))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(
        metrics.contains("batch_job_last_success_timestamp_seconds{")
            && metrics.contains(r#"status="FAILED""#),
        "{metrics}"
    );
}
