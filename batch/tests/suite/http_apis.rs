//! HTTP writers and readers, against a server of the test's own.

use crate::support::{
    http::{Request, Server, status},
    *,
};
use batch::http::{self, Requests, reqwest};
use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

const TOKEN: &str = "s3cret-t0ken";

fn api(server: &Server) -> Api {
    Api::new(&server.url).unwrap().bearer(TOKEN).unwrap()
}

#[step(chunk = 4, skip(Rejected), retry(Transient, limit = 2))]
fn post_ids(last: i64, #[resource] api: &Api) -> impl Pipeline {
    read(iter(1..=last).replayable()).write(api.post("ids"))
}

async fn run(db: &Db, api: Api, step: impl Step) -> Ran {
    run_with(db.launcher().await.provide(api), step).await
}

fn sent(server: &Server, part: fn(&Request) -> &str) -> Vec<String> {
    server.requests().iter().map(|request| part(request).to_owned()).collect()
}

async fn load_pages(db: &Db, pages: http::Pages<i64>, broken: i64) -> Ran {
    #[step(chunk = 2, skip(ParseError), retry(Unavailable))]
    fn load(
        #[resource] pages: &Mutex<Option<http::Pages<i64>>>,
        #[resource] script: &Script,
    ) -> impl Pipeline {
        read(pages.lock().unwrap().take().unwrap())
            .process(script.processor())
            .process(to_item)
            .write(insert::<item::Entity>().create_table())
    }
    run_with(
        db.launcher()
            .await
            .provide(Mutex::new(Some(pages)))
            .provide(Script::default().broken("process", broken)),
        load(),
    )
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_status_has_its_class() {
    let db = &Db::sqlite().await;
    for (code, ending) in [
        (400, "skip"),
        (409, "skip"),
        (422, "skip"),
        (429, "retry"),
        (500, "retry"),
        (503, "retry"),
        (0, "retry"),
        (401, "fail"),
        (403, "fail"),
        (404, "fail"),
        (307, "fail"),
        (207, "fail"),
    ] {
        let server = Server::start(move |_, earlier| {
            if earlier == 1 {
                (code, "Location: /other\r\n".to_owned(), String::new())
            } else {
                status(201)
            }
        });
        let ran = run(&db.another().await, api(&server), post_ids(3)).await;
        let (counts, bodies) = (ran.counts(), sent(&server, |request| &request.body).concat());
        let expected = match ending {
            "skip" => (Status::Completed, 1, 0, "123"),
            "retry" => (Status::Completed, 0, 1, "1223"),
            _ => (Status::Failed, 0, 0, "12"),
        };
        assert_eq!(
            (ran.0.execution.status, counts.write_skips, counts.retries, &*bodies),
            expected,
            "{code}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_items_key_is_the_same_in_a_retry_and_a_restart_and_no_others() {
    let db = &Db::sqlite().await;
    let server = Server::start(|_, earlier| {
        status([200, 503, 200, 404].get(earlier).copied().unwrap_or(200))
    });
    run(db, api(&server), post_ids(5)).await.failed(&["/ids answered 404"]);
    run(db, api(&server), post_ids(5).chunk(2)).await.completed();
    run(&db.another().await, api(&server), post_ids(1)).await.completed();
    let (bodies, keys) = (
        sent(&server, |request| &request.body),
        sent(&server, |request| &request.headers["idempotency-key"]),
    );
    assert_eq!(bodies.concat(), "1223123451");
    assert_eq!(
        (
            bodies.iter().zip(&keys).collect::<HashSet<_>>().len(),
            keys.iter().collect::<HashSet<_>>().len()
        ),
        (6, 6)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_users_own_writer_has_a_key_for_each_item_of_a_record() {
    let db = &Db::sqlite().await;
    let keys = Arc::new(Mutex::new(Vec::new()));
    for (chunk, broken) in [(3, 4), (1, 0)] {
        let (kept, script) = (keys.clone(), Script::default().broken("send", broken));
        let send = async move |id: &i64, key: &IdempotencyKey| {
            kept.lock().unwrap().push((*id, key.to_string()));
            script.call("send", *id)
        };
        let twice =
            read(iter([1, 3, 5]).replayable()).flat_map(|id: &i64| Ok::<_, Planted>([*id, id + 1]));
        db.run(&Script::default(), lenient(twice.write(send)).chunk(chunk)).await;
    }
    let keys = keys.lock().unwrap();
    assert_eq!(
        (&keys[..4], keys.iter().map(|(_, key)| key).collect::<HashSet<_>>().len()),
        (&keys[4..8], 6)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_conflict_after_a_lost_answer_is_waited_out_and_not_skipped() {
    let db = &Db::sqlite().await;
    let server = Server::start(|_, earlier| status([0, 409].get(earlier).copied().unwrap_or(201)));
    let counts = run(db, api(&server), post_ids(1)).await.completed().counts();
    assert_eq!((counts.written, counts.write_skips, counts.retries), (1, 0, 2));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_login_and_own_types_reach_each_page_up_to_an_empty_one_that_names_itself() {
    let db = &Db::sqlite().await;
    let server = Server::start(|request, earlier| {
        let next = format!("Link: <http://{}/?page=2>; rel=next\r\n", request.headers["host"]);
        (200, next, if earlier == 0 { "[1]" } else { "[]" }.to_owned())
    });
    let api = Api::new(&server.url.replace("//", "//ann:pass%40word@"))
        .unwrap()
        .header("Accept", "application/hal+json")
        .unwrap();
    load_pages(db, api.pages(""), 0).await.completed();
    assert_eq!(
        sent(&server, |request| &request.headers["authorization"]),
        ["Basic YW5uOnBhc3NAd29yZA=="; 2]
    );
    assert_eq!(sent(&server, |request| &request.headers["accept"]), ["application/hal+json"; 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn retry_after_is_honoured() {
    let db = &Db::sqlite().await;
    #[retry_listener(attempt)]
    fn waits_long_enough(_: &DynError, attempt: &Attempt) {
        assert_eq!(attempt.retry_in, Some(Duration::from_secs(120)));
    }

    #[step(retry(RateLimited), listener(waits_long_enough))]
    fn own_call(url: String) -> Result<impl Pipeline, BoxError> {
        let client = http::client().build()?;
        Ok(read(iter([url])).write(async move |url: &String| {
            http::check(client.get(url).send().await?).await.map(drop)
        }))
    }
    let server = Server::start(|_, earlier| {
        if earlier == 0 {
            (429, "Retry-After: 120\r\n".to_owned(), String::new())
        } else {
            status(200)
        }
    });
    assert_eq!(
        db.run(&Script::default(), own_call(server.url.clone())).await.completed().counts().retries,
        1
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_users_own_calls_have_the_same_classes_and_show_no_query() {
    let db = &Db::sqlite().await;
    #[step(skip(Rejected), retry(Timeout, limit = 1))]
    fn own_calls(#[resource] url: String) -> Result<impl Pipeline, BoxError> {
        let client = http::client().timeout(Duration::from_millis(300)).build()?;
        let call = async move |id: &i32| -> Result<(), reqwest::Error> {
            client.get(format!("{url}/{id}?key={TOKEN}")).send().await?.error_for_status().map(drop)
        };
        Ok(read(iter([1, 2])).write(call))
    }
    let server = Server::start(|_, earlier| {
        std::thread::sleep(Duration::from_secs(if earlier == 1 { 2 } else { 0 }));
        status(if earlier == 0 { 422 } else { 200 })
    });
    let ran =
        run_with(db.launcher().await.provide(server.url.clone()), own_calls()).await.completed();
    let message = db.rejects(&ran).await.remove(0).message;
    assert!(
        ran.counts().retries == 1 && message.contains("422") && !message.contains(TOKEN),
        "{message}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_token_that_a_reply_repeats_reaches_no_table() {
    let db = &Db::sqlite().await;
    let server = Server::start(|request, _| {
        (400, String::new(), format!("bad: {}", request.headers["authorization"]))
    });
    let ran = run(db, api(&server), post_ids(1)).await.completed();
    assert!(
        db.rejects(&ran).await[0]
            .message
            .ends_with("answered 400 Bad Request: bad: Bearer <secret 0>")
    );
    assert!(!format!("{:?}", api(&server)).contains(TOKEN));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_items_text_stays_one_segment_of_the_path() {
    let db = &Db::sqlite().await;
    let server = Server::start(|_, _| status(204));
    let writer: Requests<&str> = api(&server)
        .send(reqwest::Method::PUT, "/v1/names/?a=1")
        .segment(|name: &&str| *name)
        .idempotency_key(|name| name.len());
    let ran = db
        .run(&Script::default(), lenient(read(iter(["a/b?c#é", ".."])).write(writer)))
        .await
        .completed();
    assert_eq!(
        (sent(&server, |request| &request.line), ran.counts().write_skips),
        (vec!["PUT /v1/names/a%2Fb%3Fc%23%C3%A9?a=1".to_owned()], 1)
    );
    assert_eq!(sent(&server, |request| &request.headers["idempotency-key"]), ["8"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_chunk_that_is_rejected_is_narrowed_down_to_its_item() {
    let db = &Db::sqlite().await;
    let server =
        Server::start(|request, _| status(if request.body.contains('3') { 422 } else { 200 }));
    let step = lenient(read(iter(1..=6)).write(api(&server).post::<i32>("").per_chunk())).chunk(6);
    let ran = db.run(&Script::default(), step).await.completed();
    let accepted: String = sent(&server, |request| &request.body)
        .into_iter()
        .filter(|body| !body.contains('3'))
        .collect();
    assert_eq!(
        (accepted.replace(['[', ']', ','], ""), db.skipped(&ran).await),
        ("12456".to_owned(), vec![(3, Phase::Write)])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn pages_are_followed_in_each_style_and_a_restart_goes_on_in_its_page() {
    let db = &Db::sqlite().await;
    type Style = fn(http::Pages<i64>) -> http::Pages<i64>;
    let styles: [Style; 4] = [
        |pages| pages,
        |pages| pages.cursor("/more/cursor", "page"),
        |pages| pages.next_link("/more/link"),
        |pages| pages.numbered("page", 0),
    ];
    for style in styles {
        let server = Server::start(|request, earlier| {
            let page: usize =
                request.line.split_once("page=").map_or(0, |(_, rest)| rest[..1].parse().unwrap());
            let items = ["[1,2,3]", r#"[4,"x",5]"#, "[6]", "[]"][page];
            let link = format!("/ids?page={}&token={TOKEN}", page + 1);
            let more = if page < 2 {
                format!(r#"{{"cursor":{},"link":"{link}"}}"#, page + 1)
            } else {
                "null".to_owned()
            };
            let header = if page < 2 {
                format!("Link: </ids>; rel=\"first\", <{link}>; rel=\"next\"\r\n")
            } else {
                String::new()
            };
            (
                if earlier == 1 { 503 } else { 200 },
                header,
                format!(r#"{{"data":{items},"more":{more}}}"#),
            )
        });
        let (db, pages) = (&db.another().await, || style(api(&server).pages("ids").items("/data")));
        let failed = load_pages(db, pages(), 5).await.failed(&["record 6"]);
        assert!(!format!("{failed:?}").contains(TOKEN));
        let before = server.requests().len();
        assert_eq!(load_pages(db, pages(), 0).await.completed().counts().read_skips, 1);
        assert!(
            server.requests()[before].line.contains("page=1")
                && !server.requests()[before].line.contains("secret%20")
        );
        assert_eq!(db.ids("items").await, [1, 2, 3, 4, 5, 6]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_mistyped_pointer_fails_and_names_the_member_that_leads_on() {
    let db = &Db::sqlite().await;
    let server = Server::start(|request, _| match request.line.contains("page=") {
        true => (200, String::new(), r#"{"data":[2],"meta":{"next_cursor":null}}"#.to_owned()),
        false => (200, String::new(), r#"{"data":[1],"meta":{"next_cursor":"c2"}}"#.to_owned()),
    });
    let pages = |pointer| api(&server).pages("ids").items("/data").cursor(pointer, "page");
    load_pages(db, pages("/meta/nextCursor"), 0)
        .await
        .failed(&["no `/meta/nextCursor`", "has `/meta/next_cursor`"]);
    load_pages(db, pages("/meta/next_cursor"), 0).await.completed();
    assert_eq!(db.ids("items").await, [1, 2]);
    let single = Launcher::new(batch::store::MemoryRepository::default())
        .settings(settings(&["step.single-page=yes"]));
    let step = lenient(read(pages("/meta/nextCursor")).write(|_: &i64| Ok::<_, Planted>(())));
    assert_eq!(run_with(single, step).await.completed().counts().written, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_link_with_any_letters_is_followed_and_its_encoded_key_is_not_stored() {
    let db = &Db::sqlite().await;
    let server = Server::start(|request, _| match request.line.contains("page=2") {
        true => (200, String::new(), "[3]".to_owned()),
        false => (
            200,
            "Link: <?key=ab%2Bcd%2Fef&city=München&page=2>; rel=next\r\n".to_owned(),
            "[1,2]".to_owned(),
        ),
    });
    load_pages(db, api(&server).pages("?key=ab%2Bcd%2Fef"), 3).await.failed(&["broken item 3"]);
    assert_eq!(
        (
            db.count("BATCH_CHECKPOINT WHERE STATE LIKE '%page=2%'").await,
            db.count("BATCH_CHECKPOINT WHERE STATE LIKE '%Bcd%'").await
        ),
        (1, 0)
    );
    load_pages(db, api(&server).pages("?key=ab%2Bcd%2Fef"), 0).await.completed();
    assert!(server.requests().iter().all(|request| request.line.contains("key=ab%2Bcd%2Fef")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_page_that_has_changed_repeats_or_leads_elsewhere_is_not_read_on() {
    let db = &Db::sqlite().await;
    let shifting = Server::start(|_, earlier| (200, String::new(), format!("[{earlier},7,8]")));
    load_pages(db, api(&shifting).pages(""), 8).await.failed(&["broken item 8"]);
    load_pages(db, api(&shifting).pages(""), 0)
        .await
        .refused(&["no longer starts with the 2 items"]);

    let stuck = Server::start(|_, _| (200, String::new(), "[1,2]".to_owned()));
    let other = db.another().await;
    for _ in 0..2 {
        load_pages(&other, api(&stuck).pages("").numbered("p", 1), 0)
            .await
            .failed(&["the same page again"]);
    }
    assert_eq!(other.ids("items").await, [1, 2]);

    let (before, link) = (stuck.requests().len(), format!("Link: <{}>; rel=next\r\n", stuck.url));
    let luring = Server::start(move |_, _| (200, link.clone(), "[1]".to_owned()));
    load_pages(&db.another().await, api(&luring).pages(""), 0)
        .await
        .failed(&["sent to no other host"]);
    assert_eq!(stuck.requests().len(), before);
}
