//! Kafka, against a real broker.

use crate::support::{kafka::TestTopic, *};
use batch::{__private::CrashInjector, SqlDatabase, store::MemoryRepository};
use std::{sync::Arc, time::Duration};

async fn with_items() -> Db {
    let db = Db::sqlite().await;
    db.create(&["items"]).await;
    db
}

fn numbers(ids: impl IntoIterator<Item = i64>) -> Vec<Option<String>> {
    ids.into_iter().map(|id| Some(id.to_string())).collect()
}

fn sorted(topic: &TestTopic) -> Vec<i64> {
    let mut ids: Vec<_> = topic.values().iter().map(|value| value.parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

fn load(reader: batch::kafka::Topic<i64>, script: &Script) -> impl Step + use<> {
    let values = read(reader).filter_map(|message: &Message<i64>| Ok::<_, Planted>(message.value));
    lenient(values.process(script.processor()).process(to_item).write(insert::<item::Entity>()))
}

/// Starts a new instance for each `day`, or resumes that day's.
async fn on_day(launcher: &Launcher, day: i64, step: impl Step) -> Ran {
    Ran(launcher
        .launch(instance(day), async |job| Ok(job.run(step).await.map(drop)?))
        .await
        .unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn each_instance_carries_on_from_the_last() {
    let db = &with_items().await;
    let (topic, launcher) = (TestTopic::new(3, &[]).await, db.launcher().await);
    for (day, ids, expected) in [(1, 1..11, 10), (2, 11..16, 5), (3, 16..16, 0)] {
        topic.produce(numbers(ids)).await;
        let ran = on_day(
            &launcher,
            day,
            load(Kafka::new(&topic.brokers).topic(&topic.name), &Script::default()),
        )
        .await;
        assert_eq!(ran.completed().counts().read, expected);
        let repository = SqlRepository::open(&db.url, "BATCH_").await.unwrap();
        repository.prune(Utc::now() + Duration::from_secs(9), None, &[]).await.unwrap();
    }
    assert_eq!(db.ids("items").await, Vec::from_iter(1..=15));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_restart_ends_where_its_first_start_would_have_and_no_instance_reads_twice() {
    let db = &with_items().await;
    let (topic, launcher) = (TestTopic::new(1, &[]).await, db.launcher().await);
    let step = |broken| {
        load(
            Kafka::new(&topic.brokers).topic(&topic.name),
            &Script::default().broken("process", broken),
        )
    };
    topic.produce(numbers(1..=8)).await;
    on_day(&launcher, 1, step(3)).await.failed(&["[0]:2, record 3"]);
    topic.produce(numbers(9..=12)).await;
    on_day(&launcher, 2, step(5)).await.failed(&["broken item 5"]);
    assert_eq!(on_day(&launcher, 1, step(0)).await.completed().counts().read, 6);
    on_day(&launcher, 2, step(0)).await.completed();
    assert_eq!(db.ids("items").await, Vec::from_iter(1..=12));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_renamed_step_carries_on_from_its_bookmark_once_the_rename_is_declared() {
    let db = &with_items().await;
    fn ids(topic: &TestTopic) -> impl Pipeline + use<> {
        let values = read(Kafka::new(&topic.brokers).topic(&topic.name))
            .filter_map(|message: &Message<i64>| Ok::<_, Planted>(message.value));
        values.process(to_item).write(insert::<item::Entity>())
    }
    #[step]
    fn undeclared(#[resource] topic: &Arc<TestTopic>) -> impl Pipeline {
        ids(topic)
    }
    #[step(renamed_from = "step")]
    fn declared(#[resource] topic: &Arc<TestTopic>) -> impl Pipeline {
        ids(topic)
    }
    let topic = Arc::new(TestTopic::new(1, &[]).await);
    let launcher = db.launcher().await.provide(topic.clone());
    topic.produce(numbers(1..=3)).await;
    on_day(&launcher, 1, lenient(ids(&topic))).await.completed();
    topic.produce(numbers(4..=5)).await;
    on_day(&launcher, 2, undeclared()).await.refused(&["from its start", "the former step step"]);
    on_day(&launcher, 3, declared()).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3, 4, 5]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_bookmark_that_version_1_has_stored_moves_on() {
    let db = &with_items().await;
    let (topic, launcher) = (TestTopic::new(1, &[]).await, db.launcher().await);
    for day in 1..=2 {
        topic.produce(numbers([day])).await;
        on_day(
            &launcher,
            day,
            load(Kafka::new(&topic.brokers).topic(&topic.name), &Script::default()),
        )
        .await
        .completed();
        db.execute(
            "UPDATE BATCH_CHECKPOINT SET STATE = json_set(json_remove(STATE, '$.files'), \
             '$.input', NULL)",
        )
        .await;
    }
    assert_eq!(db.ids("items").await, [1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn two_instances_at_once_do_not_both_commit_a_message() {
    let db = &with_items().await;
    let (topic, launcher) = (TestTopic::new(1, &[]).await, db.launcher().await);
    topic.produce(numbers(1..=200)).await;
    let step = || load(Kafka::new(&topic.brokers).topic(&topic.name), &Script::default());
    tokio::join!(on_day(&launcher, 1, step()), on_day(&launcher, 2, step()));
    assert_eq!(db.ids("items").await, Vec::from_iter(1..=200));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_tombstone_is_no_end_and_a_bad_value_is_a_reject() {
    let db = &with_items().await;
    let topic = TestTopic::new(1, &[]).await;
    topic
        .produce(numbers(0..1000).into_iter().chain([
            None,
            Some("x".to_owned()),
            Some("7".to_owned()),
        ]))
        .await;
    topic.expire(1000).await;
    let ran = db
        .run(
            &Script::default(),
            load(Kafka::new(&topic.brokers).topic(&topic.name), &Script::default()),
        )
        .await
        .completed();
    let reject = db.rejects(&ran).await.remove(0);
    assert_eq!(
        (reject.place(), &reject.record[..]),
        (format!("{}[0]:1001", topic.name), &b"x"[..])
    );
    assert_eq!((ran.counts().filtered, db.ids("items").await), (1, vec![7]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn messages_that_expired_unread_are_not_passed_over_in_silence() {
    let db = &with_items().await;
    let (topic, launcher, script) =
        (TestTopic::new(1, &[]).await, db.launcher().await, Script::default());
    let reader = || Kafka::new(&topic.brokers).topic(&topic.name);
    on_day(&launcher, 1, load(reader(), &script)).await.completed();
    topic.produce(numbers(0..5)).await;
    topic.expire(3).await;
    on_day(&launcher, 2, load(reader(), &script))
        .await
        .refused(&["has lost offsets 0 to 2", "allow_gaps"]);
    on_day(&launcher, 2, load(reader().allow_gaps(), &script)).await.completed();
    assert_eq!(db.ids("items").await, [3, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn messages_that_expire_during_a_run_are_refused_or_allowed_like_earlier_ones() {
    let db = &with_items().await;
    #[step(chunk = 1)]
    fn pinned(allows_gaps: bool, #[resource] topic: &Arc<TestTopic>) -> impl Pipeline {
        let (reader, expiring) =
            (Kafka::new(&topic.brokers).topic::<i64>(&topic.name), topic.clone());
        // It runs on the reader's thread, before the second partition is reached.
        let expire = move |_: &Message<i64>| {
            let expiring = expiring.clone();
            let wait =
                move || tokio::runtime::Runtime::new().unwrap().block_on(expiring.expire_in(1, 1));
            std::thread::spawn(wait).join().is_ok()
        };
        read(if allows_gaps { reader.allow_gaps() } else { reader })
            .filter(expire)
            .write(|_: &Message<i64>| Ok::<_, Planted>(()))
    }
    for allows_gaps in [false, true] {
        let (topic, db) = (Arc::new(TestTopic::new(2, &[]).await), db.another().await);
        topic.produce(numbers(1..=4)).await;
        let ran = run_with(db.launcher().await.provide(topic), pinned(allows_gaps)).await;
        match allows_gaps {
            true => assert_eq!(ran.completed().counts().written, 3),
            false => _ = ran.refused(&["[1] has lost offsets 0 to 0"]),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn the_last_message_of_a_key_stays_last_when_an_earlier_one_is_sent_again() {
    let db = &with_items().await;
    let topic = TestTopic::new(1, &[("max.message.bytes", "2000")]).await;
    let kafka = Kafka::new(&topic.brokers).set("batch.num.messages", "2").set("linger.ms", "100");
    let texts = ["old".to_owned(), "x".repeat(5000), "new".to_owned()];
    let step = lenient(
        read(iter(texts))
            .write(kafka.to_topic(&topic.name).key(|text: &String| text.len().to_string())),
    )
    .chunk(3);
    on_day(&db.launcher().await, 1, step).await.completed();
    assert_eq!(topic.values().last().unwrap(), "\"new\"");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn another_cluster_neither_gets_a_mistyped_topic_nor_goes_on_from_these_offsets() {
    let db = &with_items().await;
    let (topic, launcher, script) =
        (TestTopic::new(1, &[]).await, db.launcher().await, Script::default());
    topic.produce(numbers(1..=2)).await;
    on_day(&launcher, 1, load(Kafka::new(&topic.brokers).topic(&topic.name), &script))
        .await
        .completed();

    let server = OwnServer::start("kafka", &[]);
    let other = Kafka::new(&server.address).set("topic.metadata.propagation.max.ms", "100");
    let fill = |kafka: Kafka| lenient(read(iter(1..=5)).write(kafka.to_topic::<i64>(&topic.name)));
    on_day(&launcher, 2, fill(other.clone())).await.failed(&["there is no topic"]);
    on_day(
        &launcher,
        3,
        fill(
            other
                .clone()
                .set("allow.auto.create.topics", "true")
                .set("topic.metadata.propagation.max.ms", "30000"),
        ),
    )
    .await
    .completed();
    on_day(&launcher, 4, load(other.topic(&topic.name), &script))
        .await
        .refused(&["another cluster's"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn only_chosen_partitions_are_read_and_what_is_missing_is_named() {
    let db = &with_items().await;
    let (topic, script) = (TestTopic::new(3, &[]).await, Script::default());
    let kafka = Kafka::new(&topic.brokers);
    topic.produce(numbers(0..6)).await;
    db.run(&script, load(kafka.topic("absent"), &script))
        .await
        .failed(&["there is no topic absent"]);
    db.run(&script, load(kafka.topic(&topic.name).partitions([3]), &script))
        .await
        .failed(&["no partition 3"]);
    let mistyped = kafka.clone().set("sasl.pasword", "s3cret").topic(&topic.name);
    assert!(
        !format!(
            "{:?}",
            db.run(&script, load(mistyped, &script)).await.failed(&["`sasl.pasword`"])
        )
        .contains("s3cret")
    );
    db.run(&script, load(kafka.topic(&topic.name).partitions([1]), &script)).await.completed();
    assert_eq!(db.ids("items").await, [1, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn keys_headers_and_tombstones_arrive() {
    let db = &with_items().await;
    let (topic, seen) = (TestTopic::new(1, &[]).await, Arc::new(std::sync::Mutex::new(Vec::new())));
    let (kafka, kept) = (Kafka::new(&topic.brokers), seen.clone());
    let writer = kafka
        .to_topic(&topic.name)
        .key(i64::to_string)
        .header("from", |_| "test")
        .tombstone_if(|id| *id == 2);
    on_day(&db.launcher().await, 1, lenient(read(iter(1..=2)).write(writer))).await.completed();
    let keep =
        move |message: &Message<i64>| Ok::<_, Planted>(kept.lock().unwrap().push(message.clone()));
    on_day(&db.launcher().await, 2, lenient(read(kafka.topic(&topic.name)).write(keep)))
        .await
        .completed();
    let parts: Vec<_> = seen
        .lock()
        .unwrap()
        .iter()
        .map(|message| (message.key.clone().unwrap(), message.value))
        .collect();
    assert_eq!(parts, [(b"1".to_vec(), Some(1)), (b"2".to_vec(), None)]);
    assert_eq!(seen.lock().unwrap()[1].headers, [("from".to_owned(), Some(b"test".to_vec()))]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_message_that_the_broker_rejects_holds_the_checkpoint_back_or_is_skipped_alone() {
    let db = &with_items().await;
    #[step]
    fn strictly(brokers: &str, topic: &str, #[resource] second: usize) -> impl Pipeline {
        read(iter(["1".to_owned(), "2".repeat(second), "3".to_owned()]).replayable())
            .write(Kafka::new(brokers).to_topic(topic))
    }
    let topic = TestTopic::new(1, &[("max.message.bytes", "2000")]).await;
    let run = async |second: usize| {
        run_with(db.launcher().await.provide(second), strictly(&topic.brokers, &topic.name)).await
    };
    assert_eq!(run(5000).await.failed(&["too large"]).counts().records(), 0);
    run(1).await.completed();
    assert!(
        ["\"1\"", "\"2\"", "\"3\""].iter().all(|value| topic.values().contains(&value.to_string()))
    );

    let topic = TestTopic::new(1, &[("max.message.bytes", "2000")]).await;
    let texts = (1..=6).map(|id: usize| id.to_string().repeat(if id == 4 { 5000 } else { 1 }));
    let step =
        lenient(read(iter(texts)).write(Kafka::new(&topic.brokers).to_topic(&topic.name))).chunk(6);
    assert_eq!(on_day(&db.launcher().await, 2, step).await.completed().counts().write_skips, 1);
    assert_eq!(topic.values().len(), 5);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_transactional_topic_and_a_table_get_each_item_once_through_a_crash_at_any_commit() {
    let db = &with_items().await;
    let source = TestTopic::new(2, &[]).await;
    source.produce(numbers(1..=7)).await;
    for moment in 0.. {
        let (db, sink, injector) =
            (&db.another().await, TestTopic::new(2, &[]).await, CrashInjector::at(moment));
        db.execute("CREATE TABLE items (id bigint CHECK (id <> 5))").await;
        let launcher = Launcher::new(MemoryRepository::default())
            .database(SqlDatabase::new(&db.url, "BATCH_").unwrap());
        let step = |chunk| {
            let kafka = Kafka::new(&source.brokers);
            let ids = read(kafka.topic::<i64>(&source.name))
                .filter_map(|message: &Message<i64>| Ok::<_, Planted>(message.value));
            let both = ids
                .write(kafka.to_topic(&sink.name).transactional())
                .write(insert::<item::Entity>().map(|&id: &i64| item::Model { id }));
            lenient(both).chunk(chunk)
        };
        let body = async |job: &Job| Ok(job.run(step(3)).await.map(drop)?);
        launcher
            .clone()
            .crash_injector(injector.clone())
            .launch(Launch::new("test"), body)
            .await
            .ok();
        if injector.has_fired() {
            run_with(launcher, step(2 + moment as usize % 3)).await.completed();
        }
        let expected = vec![1, 2, 3, 4, 6, 7];
        assert_eq!(
            (sorted(&sink), db.ids("items").await),
            (expected.clone(), expected),
            "{moment}"
        );
        if !injector.has_fired() {
            return assert!(moment >= 8);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn no_instance_overtakes_one_that_may_have_sent_more_than_it_has_committed() {
    let db = &with_items().await;
    let (source, sink, launcher) =
        (TestTopic::new(1, &[]).await, TestTopic::new(1, &[]).await, db.launcher().await);
    source.produce(numbers(1..=4)).await;
    let step = |broken| {
        let (kafka, script) =
            (Kafka::new(&source.brokers), Script::default().broken("process", broken));
        let ids = read(kafka.topic::<i64>(&source.name))
            .filter_map(|message: &Message<i64>| Ok::<_, Planted>(message.value));
        lenient(ids.process(script.processor()).write(kafka.to_topic(&sink.name).transactional()))
    };
    on_day(&launcher, 1, step(3)).await.failed(&["broken"]);
    on_day(&launcher, 2, step(0)).await.refused(&["execution 1 has not finished"]);
    on_day(&launcher, 1, step(0)).await.completed();
    on_day(&launcher, 2, step(0)).await.completed();
    assert_eq!(sorted(&sink), [1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn a_broker_that_is_restarted_in_mid_run_loses_and_doubles_nothing() {
    let db = &with_items().await;
    #[step(chunk = 10, retry(Transient, limit = 20))]
    fn relay(brokers: &str, from: &str, to: &str, folder: PathBuf) -> impl Pipeline {
        let (kafka, folder) = (
            Kafka::new(brokers)
                .set("queued.min.messages", "1")
                .set("max.partition.fetch.bytes", "1"),
            std::sync::Mutex::new(Some(folder)),
        );
        let crash = async move |message: &Message<i64>| {
            if let Some(folder) = folder.lock().unwrap().take_if(|_| message.value == Some(15)) {
                OwnServer::control("kafka", "stop", &folder, &[]);
                std::thread::spawn(move || OwnServer::control("kafka", "start", &folder, &[]));
            }
            Ok::<_, Planted>(message.value)
        };
        read(kafka.topic::<i64>(from)).filter_map(crash).write(kafka.to_topic(to).transactional())
    }
    let server = OwnServer::start("kafka", &[]);
    let (source, sink) = (
        TestTopic::at(&server.address, &[], 2, &[]).await,
        TestTopic::at(&server.address, &[], 2, &[]).await,
    );
    source.produce(numbers(1..=100)).await;
    db.run(&Script::default(), relay(&server.address, &source.name, &sink.name, server.folder()))
        .await
        .completed();
    assert_eq!(sorted(&sink), Vec::from_iter(1..=100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs a server: see scripts/servers"]
async fn sasl_and_tls_pass_through_and_a_refused_login_is_not_retried() {
    let db = &with_items().await;
    let server = OwnServer::start("kafka", &["tls"]);
    let authority = server.folder().join("ca.pem").display().to_string();
    let properties = [
        ("security.protocol", "SASL_SSL"),
        ("ssl.ca.location", &authority),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "batch"),
        ("sasl.password", "batch-secret"),
    ];
    let (topic, script) =
        (TestTopic::at(&server.address, &properties, 1, &[]).await, Script::default());
    let kafka = properties
        .iter()
        .fold(Kafka::new(&server.address), |kafka, (name, value)| kafka.set(name, value));
    on_day(
        &db.launcher().await,
        1,
        lenient(read(iter(1..=3)).write(kafka.to_topic::<i64>(&topic.name))),
    )
    .await
    .completed();
    let wrong = kafka.clone().set("sasl.password", "guessed").timeout(Duration::from_secs(3));
    let refused = db
        .run(&script, load(wrong.topic(&topic.name), &script))
        .await
        .failed(&["Kafka refuses the connection"]);
    assert!(!format!("{refused:?} {wrong:?}").contains("guessed"));
    assert_eq!(refused.counts().retries, 0);
    db.run(&script, load(kafka.topic(&topic.name), &script)).await.completed();
    assert_eq!(db.ids("items").await, [1, 2, 3]);
}
