//! An operator who acts at random, but undoes what an override says to undo, and tells no lie.

use super::oracle::{Content, Observed, Oracle, Rows, parse, text_of};
use crate::operator::*;
use fastrand::Rng;
use std::collections::BTreeMap;

const INPUTS: [&str; 2] = ["a.csv", "b.csv"];
const LOADS: [&str; 3] = ["load", "load-renamed", "load-declared"];

pub struct Session {
    seed: u64,
    random: Rng,
    db: Db,
    oracle: Oracle,
    job: &'static str,
    deployed: Vec<&'static str>,
    deliveries: i64,
    /// What the last command has printed to type next.
    advised: Vec<String>,
    /// For the message of a failure.
    log: Vec<String>,
}

impl Session {
    pub async fn new(seed: u64) -> Self {
        let db = Db::sqlite().await;
        db.with_tables().await.enter("migrate").exits(0, &[]);
        let (oracle, deployed, deliveries, advised, log) = Default::default();
        let mut session = Self {
            seed,
            random: Rng::with_seed(seed),
            db,
            oracle,
            job: "relay",
            deployed,
            deliveries,
            advised,
            log,
        };
        INPUTS.into_iter().for_each(|name| session.deliver(name));
        session
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())].clone()
    }

    fn content(&self, name: &str) -> Option<Content> {
        std::fs::read_to_string(self.db.path(name)).ok().map(|text| parse(&text))
    }

    fn write(&mut self, name: &str, content: &Content) {
        self.log.push(format!("{name} is now {content:?}"));
        self.db.file(name, text_of(content));
    }

    fn deliver(&mut self, name: &str) {
        self.deliveries += 1;
        let first = self.deliveries * 100;
        let ids = first..first + self.random.i64(1..=7);
        let amount = |id: i64| match self.random.u8(..16) {
            0 => (id, None),
            1..=3 => (id, Some(-id)),
            _ => (id, Some(id)),
        };
        let content = ids.map(amount).collect();
        self.write(name, &content);
    }

    /// Makes the records readable, and with `refunds` those positive too.
    fn repair(&mut self, from: &str, to: &str, refunds: bool) {
        let Some(content) = self.content(from) else { return };
        let mend =
            |&(id, amount): &(i64, Option<i64>)| (id, amount.filter(|_| !refunds).or(Some(id)));
        self.write(to, &content.iter().map(mend).collect());
    }

    async fn deploy(&mut self) {
        let choices: [&[&'static str]; 3] = [
            &LOADS,
            &["notify", "notify", "notify-renamed", "no-notify"],
            &["notify-first", "notify-last"],
        ];
        self.deployed = choices.iter().map(|among| self.pick(among)).collect();
        if self.random.u8(..3) == 0 {
            self.db.upgrade(self.job, "relay-in-currency").await;
            self.job = "relay-in-currency";
        }
        self.advised.clear();
    }

    pub async fn make_a_move(&mut self) {
        let (name, other) = self.pick(&[(INPUTS[0], INPUTS[1]), (INPUTS[1], INPUTS[0])]);
        let refunds = self.random.bool();
        match self.random.u8(..24) {
            0..=1 => self.deliver(name),
            2..=3 => self.repair(name, name, refunds),
            4 => self.repair(name, other, false),
            5 => {
                _ = std::fs::remove_file(
                    self.db.path(self.random.choice([name, "work.csv"]).unwrap()),
                )
            }
            6..=7 => self.deploy().await,
            8..=12 => self.with_accidents(&format!("run {} --input {name}", self.job)).await,
            13 => self.with_accidents(&format!("run {} --input {name} --again", self.job)).await,
            14..=18 if !self.advised.is_empty() => {
                let command = self.pick(&self.truthful_advice());
                self.with_accidents(&command).await;
            }
            19 => self.replay().await,
            _ => self.intervene(name).await,
        }
    }

    /// Never empty: `history` stands in where there is nothing to do.
    fn truthful_advice(&self) -> Vec<String> {
        let family = |step: &str| step.split('-').next().map(str::to_owned);
        let value = |command: &str, flag: &str| {
            Some(command.split_once(flag)?.1.split(' ').next()?.to_owned())
        };
        let is_rename = |command: &String| {
            value(command, "--rename ").is_some_and(|pair| {
                pair.split_once('=').is_some_and(|(old, new)| family(old) == family(new))
            })
        };
        // A step may be renamed and moved at once, so the refusal may name another step than its
        // former self.
        let former_self = self.advised.iter().find_map(|command| {
            let new = value(command, "--new-step ")?;
            let id = command.split(' ').nth(1)?;
            let report = self.db.enter(&format!("show {id} --json")).json();
            let mut names =
                report["steps"].as_array()?.iter().filter_map(|step| step["name"].as_str());
            let old = names.find(|old| family(old) == family(&new))?;
            Some(format!("restart {id} --rename {old}={new} --reason renamed"))
        });
        if let Some(rename) =
            self.advised.iter().find(|command| is_rename(command)).cloned().or(former_self)
        {
            return vec![rename];
        }
        let is_true = |command: &&String| {
            !command.contains("--rename")
                && value(command, "--pass ").is_none_or(|step| {
                    step.starts_with("notify") && self.deployed.contains(&"no-notify")
                })
        };
        let advice: Vec<_> = self.advised.iter().filter(is_true).cloned().collect();
        if advice.is_empty() { vec!["history".to_owned()] } else { advice }
    }

    fn unfinished(&self) -> Vec<i64> {
        let unfinished =
            self.oracle.instances.values().filter(|own| !own.is_completed && !own.is_abandoned);
        unfinished.map(|own| own.last_execution).collect()
    }

    async fn intervene(&mut self, name: &str) {
        let Some(execution) = self.random.choice(self.unfinished()) else { return };
        let load = self.deployed.first().copied().unwrap_or("load");
        let (line, later) =
            (self.random.usize(2..6), self.pick(&["", "--later redo", "--later keep"]));
        let overrides = [
            String::new(),
            format!("--set {load}.skip-limit=unlimited"),
            format!("--param input={name}"),
            format!("--skip-record {load}={line}"),
            format!("--pass {load}"),
            "--pass notify".to_owned(),
            format!("--redo stage {later}"),
            format!("--redo {load} {later}"),
            format!("--leave-file {name}"),
        ];
        match self.random.u8(..10) {
            0 => self.command("", &format!("abandon {execution}")).await,
            _ => {
                let chosen = self.pick(&overrides);
                self.with_accidents(&format!("restart {execution} {chosen} --reason because"))
                    .await;
            }
        }
    }

    async fn with_accidents(&mut self, command: &str) {
        let accident = match self.random.u8(..10) {
            0..=3 => format!("DIE=moment-{}", self.random.u8(..16)),
            4..=5 => "FAIL=notify".to_owned(),
            6 => "FAIL=finish".to_owned(),
            _ => String::new(),
        };
        self.command(&accident, command).await;
    }

    async fn rows(&self) -> BTreeMap<i64, Rows> {
        let column = async |name: &str| {
            self.db
                .column::<i64>(&format!(
                    "SELECT {name} FROM payments ORDER BY instance, id, amount"
                ))
                .await
        };
        let (ids, amounts, mut rows) =
            (column("id").await, column("amount").await, BTreeMap::<_, Rows>::new());
        for (instance, row) in
            column("instance").await.into_iter().zip(ids.into_iter().zip(amounts))
        {
            rows.entry(instance).or_default().push(row);
        }
        rows
    }

    async fn instance_of(&self, execution: &str) -> Option<i64> {
        self.db.column(&format!("SELECT JOB_INSTANCE_ID FROM BATCH_JOB_EXECUTION WHERE JOB_EXECUTION_ID = {execution}")).await.pop()
    }

    /// With another chunk size for each step each time.
    fn enter(&mut self, variables: &str, command: &str) -> Ended {
        let chunks = ["stage"].iter().chain(&LOADS).map(|step| {
            format!(
                "BATCH_SET_{}_CHUNK={}",
                step.to_uppercase().replace('-', "_"),
                self.random.usize(1..=5)
            )
        });
        let chunks = chunks.collect::<Vec<_>>().join(" ");
        let line = format!("DEPLOYED={} {variables} {command} --json", self.deployed.join(","));
        let ended = self.db.enter(&format!("{chunks} {line}"));
        self.log.push(format!(
            "$ {line}\n{} exits {:?}",
            ended.stderr.lines().skip(1).collect::<Vec<_>>().join("\n"),
            ended.code
        ));
        assert!(
            ended.code.is_some_and(|code| code <= 6 || code == 137),
            "{}",
            self.story("the process has crashed")
        );
        ended
    }

    fn story(&self, problem: &str) -> String {
        format!("seed {}: {problem}\n{}", self.seed, self.log.join("\n"))
    }

    async fn command(&mut self, accident: &str, command: &str) {
        let words = shlex::split(command).unwrap();
        let value = |flag: &str| {
            words
                .iter()
                .position(|word| word == flag)
                .map(|at| words[at + 1].rsplit(['/', '=']).next().unwrap().to_owned())
        };
        let named = if words[0] == "run" {
            None
        } else {
            self.instance_of(words.get(1).map_or("0", String::as_str)).await
        };
        let path = value("--input")
            .or(value("--param"))
            .or(named.map(|id| self.oracle.instances[&id].path.clone()))
            .unwrap_or_default();
        let (input, before, executions) =
            (self.content(&path), self.rows().await, self.db.count("BATCH_JOB_EXECUTION").await);

        // What a redo repeats is undone once batch has taken the override, before any step runs.
        let starts_over = value("--redo").is_some();
        let mut ended = self.enter(if starts_over { "DIE=start" } else { accident }, command);
        self.advised = ended.commands();
        if words[0] == "abandon"
            && let Some(id) = named.filter(|_| ended.code == Some(0))
        {
            self.db.execute(&format!("DELETE FROM payments WHERE instance = {id}")).await;
            self.oracle.instances.entry(id).or_default().is_abandoned = true;
            return;
        }
        let has_run = self.db.count("BATCH_JOB_EXECUTION").await > executions;
        let id = match (has_run, ended.code) {
            (true, _) => self.instance_of(&(executions + 1).to_string()).await.unwrap(),
            (false, Some(4)) => ended.json()["instance_id"].as_i64().unwrap(),
            _ => return,
        };
        if has_run {
            self.note_abandoned().await;
            self.refuse_second_instance(id, &path, command);
            self.learn(id, (&path, &input), &value, before.get(&id).cloned().unwrap_or_default())
                .await;
            if starts_over {
                ended = self.enter(accident, &format!("restart {}", executions + 1));
                self.advised = ended.commands();
            }
            self.oracle.instances.entry(id).or_default().last_execution =
                self.db.count("BATCH_JOB_EXECUTION").await;
        }
        if matches!(ended.code, Some(0 | 4)) {
            self.judge(id, input.as_ref(), has_run && !self.deployed.contains(&"no-notify")).await;
        }
    }

    /// `restart --param` gives up an instance that has the new path and has loaded nothing.
    async fn note_abandoned(&mut self) {
        let (abandoned, rows) = (
            self.db
                .column::<i64>(
                    "SELECT JOB_INSTANCE_ID FROM BATCH_JOB_INSTANCE WHERE ENDING = 'ABANDONED'",
                )
                .await,
            self.rows().await,
        );
        for id in abandoned {
            assert!(
                !rows.contains_key(&id),
                "{}",
                self.story("an instance with rows was given up")
            );
            self.oracle.instances.entry(id).or_default().is_abandoned = true;
        }
    }

    /// Without `--again`, a file that has completed an instance starts no other.
    fn refuse_second_instance(&self, id: i64, path: &str, command: &str) {
        let is_new = !self.oracle.instances.contains_key(&id) && !command.contains("--again");
        let was_loaded =
            self.oracle.instances.values().any(|own| own.path == path && own.is_completed);
        assert!(
            !(is_new && was_loaded),
            "{}",
            self.story("a loaded file has started another instance")
        );
    }

    /// Tells the oracle what the overrides mean, and undoes what they say to undo.
    async fn learn(
        &mut self,
        id: i64,
        (path, input): (&str, &Option<Content>),
        value: &impl Fn(&str) -> Option<String>,
        loaded: Rows,
    ) {
        let work = self.content("work.csv");
        let last = self.db.count("BATCH_JOB_EXECUTION").await;
        let report = self.db.enter(&format!("show {last} --json")).json();
        let is_redone = |step: &str| {
            report["overrides"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|own| own.as_str().unwrap().starts_with(&format!("--redo {step}")))
        };
        let own = self.oracle.instances.entry(id).or_default();
        own.path = path.to_owned();
        own.seen.extend(input.clone());
        own.left.extend(value("--leave-file"));
        own.may_overlap |= value("--accept-overlap").is_some();
        own.skipped_lines.extend(value("--skip-record").map(|line| line.parse::<usize>().unwrap()));
        own.has_passed_notify |= value("--pass").is_some_and(|step| step.starts_with("notify"));
        match value("--accept-file").as_deref() {
            Some("work.csv") => own.accepted.extend(work),
            Some(_) => own.has_repaired_input = true,
            None => {}
        }
        let keeps_load = value("--later").is_some_and(|later| later == "keep")
            && value("--redo").is_some_and(|step| step == "stage");
        if keeps_load || value("--pass").is_some_and(|step| step.starts_with("load")) {
            own.kept = Some(loaded);
        }
        // What is kept may stem from the content before the redo, and so may the file that was
        // archived.
        own.has_repaired_input |= keeps_load;
        if value("--redo").is_some() {
            if is_redone("load") {
                own.kept = None;
                self.db.execute(&format!("DELETE FROM payments WHERE instance = {id}")).await;
            }
            if is_redone("notify") {
                self.db.execute(&format!("DELETE FROM notes WHERE instance = {id}")).await;
            }
            if is_redone("move-file") {
                std::fs::remove_file(self.db.path(&format!("archive/{id}.csv"))).ok();
            }
        }
    }

    async fn judge(&mut self, instance: i64, input: Option<&Content>, must_have_notified: bool) {
        let (rows, notes) = (
            &self.rows().await,
            self.db.count(&format!("notes WHERE instance = {instance}")).await,
        );
        let archived = self.content(&format!("archive/{instance}.csv"));
        if let Err(problem) = self.oracle.judge(&Observed {
            instance,
            input,
            rows,
            notes,
            must_have_notified,
            archived,
        }) {
            panic!("{}", self.story(&problem));
        }
        self.oracle.instances.entry(instance).or_default().is_completed = true;
    }

    /// Lets the refunds of a completed instance through, at times twice or with a kill on the way.
    async fn replay(&mut self) {
        let completed =
            self.oracle.instances.iter().filter(|(_, own)| own.is_completed && own.kept.is_none());
        let Some((id, execution)) = self
            .random
            .choice(completed.map(|(id, own)| (*id, own.last_execution)).collect::<Vec<_>>())
        else {
            return;
        };
        let (variables, command) =
            (format!("ALLOW=refunds REPLAY_OF={id}"), format!("rejects {execution} --replay"));
        let killed = format!("{variables} DIE=moment-{}", self.random.u8(..4));
        let ends = [killed, variables].map(|variables| self.enter(&variables, &command).code);
        self.advised.clear();
        if ends.contains(&Some(0)) {
            self.oracle.instances.entry(id).or_default().has_replayed = true;
            self.judge(id, None, false).await;
        }
    }

    /// With its causes removed, following the advice must bring each instance to an end.
    pub async fn finish_everything(&mut self) {
        let load = self.deployed.first().copied().unwrap_or("load");
        for _ in 0..60 {
            let Some(execution) = self.unfinished().pop() else { return };
            let id = self.instance_of(&execution.to_string()).await.unwrap();
            self.command("", &format!("restart {execution} --set {load}.skip-limit=unlimited"))
                .await;
            while self.log.last().is_some_and(|last| last.ends_with("exits Some(6)"))
                && self.log.len() < 400
            {
                assert!(
                    !self.advised.is_empty(),
                    "{}",
                    self.story("a refusal has printed no command")
                );
                let command = self.pick(&self.truthful_advice());
                self.command("", &command).await;
                assert!(
                    !self.log.last().unwrap().ends_with("exits Some(2)"),
                    "{}",
                    self.story("a printed command is not valid")
                );
            }
            // A failure that is no refusal has a cause outside batch, such as a file that is gone
            // or unreadable.
            if self
                .log
                .last()
                .is_some_and(|last| last.ends_with("exits Some(1)") && !last.contains("skipped"))
            {
                self.command("", &format!("abandon {}", self.oracle.instances[&id].last_execution))
                    .await;
            }
        }
        panic!("{}", self.story("following the advice has led nowhere"));
    }
}
