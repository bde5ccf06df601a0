//! The step that a case describes.

use super::{
    case::{Case, Failing, Stage},
    sequential::add,
    world::{Tx, World},
};
use batch::*;

#[derive(Debug)]
pub struct Item {
    number: u64,
    part: u32,
    id: u32,
    scanned: Option<u32>,
}

impl Item {
    fn pass(&self, world: &World, stage: Stage) -> Result<Self, Failing> {
        world.pass(stage, self.number, self.part).map(|()| Self { ..*self })
    }
}

/// Lets calls that start later end sooner.
async fn dawdle(item: &Item) {
    for _ in 0..item.id % 7 % 3 {
        tokio::task::yield_now().await;
    }
}

pub fn step(world: &World) -> ChunkStep<impl FnOnce(&Resources) -> Result<Plan, BoxError> + use<>> {
    let (case, world) = (&world.case, world.clone());
    let step = ChunkStep::new("step", move |_: &_| Ok(with_rules(pipeline(&world), &world.case)))
        .chunk(case.chunk)
        .workers(case.workers)
        .concurrency(case.concurrency);
    if case.is_one_transaction { step.chunk_all() } else { step }
}

/// Applies `$add` to the pipeline if the case has the stage. Each branch has its own type.
macro_rules! optionally {
    ($pipeline:ident, $has:expr, $add:expr => $rest:expr) => {
        if $has {
            let $pipeline = $add;
            $rest
        } else {
            $rest
        }
    };
}

fn pipeline(world: &World) -> Plan {
    let (splitting, grouping) = (world.clone(), world.clone());
    let split = move |numbers: &[u64]| {
        let mut items = Vec::new();
        // One call serves a group, and only its member with a failure can fail it.
        let has_failure =
            |number: &&u64| splitting.case.records[**number as usize - 1].failing.is_some();
        splitting.pass(
            Stage::Split,
            *numbers.iter().find(has_failure).unwrap_or(&numbers[0]),
            0,
        )?;
        for &number in numbers {
            let ids = splitting.case.records[number as usize - 1].items();
            items.extend((0..).zip(ids).map(|(part, id)| Item { number, part, id, scanned: None }));
        }
        Ok::<_, Failing>(items)
    };
    let source = read(Numbers(world.clone(), 0, None));
    match world.case.is_grouped {
        true => {
            let groups = source
                .group_from(move |number| grouping.case.records[*number as usize - 1].starts_group);
            with_processors(groups.flat_map(move |numbers: &Vec<u64>| split(numbers)), world)
        }
        false => with_processors(source.flat_map(move |number: &u64| split(&[*number])), world),
    }
}

fn with_processors<S: batch::__private::check::Shares>(
    mut source: Source<Item, S>,
    world: &World,
) -> Plan {
    let [asking, scanning, booking] = [(); 3].map(|()| world.clone());
    let scan = move |state: &mut u32, item: &Item| {
        add(state, item.id);
        Ok::<_, Failing>(Item { scanned: Some(*state), ..item.pass(&scanning, Stage::Scan)? })
    };
    let ask = async move |item: &Item| {
        dawdle(item).await;
        item.pass(&asking, Stage::Ask)
    };
    let book = async move |item: &Item, tx: &Tx| {
        tx.change(|tables| tables.rows.side.push(item.id));
        item.pass(&booking, Stage::Book)
    };
    if world.case.tallies {
        source = source.tally(0, |total, item| add(total, item.id));
    }
    optionally!(source, world.case.has(Stage::Ask), source.process(ask) =>
        optionally!(source, world.case.has(Stage::Scan), source.scan(0, scan) =>
            optionally!(source, world.case.has(Stage::Book), source.process(book) => with_writers(source, world))))
}

fn with_writers<S: batch::__private::check::Shares>(
    source: Source<Item, S>,
    world: &World,
) -> Plan {
    let (case, sending) = (&world.case, world.clone());
    let send = move |item: &Item| -> Result<(), BoxError> {
        sending.lock().alive()?;
        item.pass(&sending, Stage::Service)?;
        sending.lock().sent.insert(item.id);
        Ok(())
    };
    let (table, file) = (Table(world.clone(), 0), File(world.clone(), Vec::new()));
    macro_rules! sending {
        ($pipeline:expr) => {
            match case.service_takes_slices {
                true => $pipeline
                    .write(move |items: &[Item]| items.iter().try_for_each(&send))
                    .shared_plan(),
                false => $pipeline
                    .write(async move |item: &Item| {
                        dawdle(item).await;
                        send(item)
                    })
                    .shared_plan(),
            }
        };
    }
    macro_rules! finish {
        ($sink:expr) => {
            if case.has(Stage::Service) { sending!($sink) } else { $sink.shared_plan() }
        };
    }
    let topic = Topic(world.clone(), Vec::new());
    match (case.has(Stage::Table), case.has(Stage::File), case.has(Stage::Topic)) {
        (true, true, true) => finish!(source.write(table).write(file).write(topic)),
        (true, true, false) => finish!(source.write(table).write(file)),
        (true, false, true) => finish!(source.write(table).write(topic)),
        (true, false, false) => finish!(source.write(table)),
        (false, true, true) => finish!(source.write(file).write(topic)),
        (false, true, false) => finish!(source.write(file)),
        (false, false, true) => finish!(source.write(topic)),
        (false, false, false) => sending!(source),
    }
}

fn with_rules(mut plan: Plan, case: &Case) -> Plan {
    macro_rules! class {
        ($failing:ident) => {
            (
                Failing::$failing,
                Class::pattern(stringify!($failing), |link| {
                    link.downcast_ref() == Some(&Failing::$failing)
                }),
            )
        };
    }
    for (failing, class) in [class!(Minor), class!(Major), class!(Stubborn), class!(Duplicate)] {
        if let Some(limit) = case.limit(failing) {
            plan = plan.skip(SkipRule::new([class]).limit(Limit::Count(limit)));
        }
    }
    let stubborn = RetryRule::new([class!(Stubborn).1]).limit(1);
    plan = plan.retry(RetryRule::new([class!(Hiccup).1]).limit(2)).retry(match case.recovers {
        Some(Phase::Process) => {
            stubborn.recover(|item: &Item, _: &Failing| Ok::<_, Failing>(Item { ..*item }))
        }
        Some(_) => stubborn.recover(|_: &Item, _: &Failing| Ok::<_, Failing>(())),
        None => stubborn,
    });
    if case.listens { plan.listener(Audit) } else { plan }
}

struct Audit;

#[skip_listener]
impl Audit {
    #[skip_listener(read)]
    fn unread(_: &Failing, reject: &Reject, tx: &Tx) {
        tx.change(|tables| tables.rows.audit.push(reject.number));
    }

    #[skip_listener(process)]
    fn unsplit(number: &u64, _: &Failing, tx: &Tx) {
        tx.change(|tables| tables.rows.audit.push(*number));
    }

    /// A writer of slices fails for all of a record's items, and each is reported.
    #[skip_listener(process)]
    #[skip_listener(write)]
    fn failed(item: &Item, _: &Failing, reject: &Reject, tx: &Tx) {
        assert_eq!(item.number, reject.number, "the listener was shown another record's item");
        if item.part == 0 || tx.change(|tables| tables.rows.audit.last() != Some(&item.number)) {
            tx.change(|tables| tables.rows.audit.push(item.number));
        }
    }
}

struct Numbers(World, u64, Option<store::Replay>);

impl Reader for Numbers {
    type Item = u64;
    type Error = Failing;

    fn name(&self) -> String {
        "records".to_owned()
    }

    async fn open(
        &mut self,
        from: Option<&Position>,
        context: &Context<'_>,
    ) -> Result<(), BoxError> {
        self.2 = context.replay().map(|replaying| replaying.replay.clone());
        self.1 = from.map_or(Ok(0), Position::parse)?;
        Ok(())
    }

    async fn read(&mut self, record: &mut Record<'_>) -> Option<Result<u64, Failing>> {
        let next = self.0.case.records.get(self.1 as usize)?;
        if let Some((replay, (reject, _))) = self.2.as_ref().zip(next.replays) {
            record.reject_id(store::Replay::reject_id(&replay.instance, &replay.stored_as, reject));
        }
        self.1 = next.number;
        record.keep(self.1.to_string().as_bytes(), None);
        Some(self.0.pass(Stage::Read, self.1, 0).map(|()| self.1))
    }

    fn position(&mut self) -> Result<Position, BoxError> {
        Position::of(&self.1)
    }

    fn export_format(&self) -> Option<store::ExportFormat> {
        Some(store::ExportFormat::Marked)
    }
}

/// The number is the index of the item that it is at.
struct Table(World, usize);

impl Writer<Item> for Table {
    type Error = Failing;
    const DESTINATION: Destination = Destination::Database;

    async fn write(&mut self, items: &[Item], context: &Context<'_>) -> Result<(), Failing> {
        let (Self(world, at), tx) = (self, context.get::<Tx>().unwrap());
        let written = items.iter().enumerate().try_for_each(|(index, item)| {
            *at = index;
            if tx.change(|tables| tables.rows.items.contains(&item.id)) {
                return Err(Failing::Duplicate);
            }
            let deferred = item.pass(world, Stage::Deferred).err();
            tx.change(|tables| {
                tables.rows.items.push(item.id);
                tables.rows.scanned.extend(item.scanned);
                tables.deferred = tables.deferred.or(deferred);
            });
            item.pass(world, Stage::Table).map(drop)
        });
        written.inspect_err(|_| {
            if world.case.errors_roll_back {
                tx.end_on_its_own();
            }
        })
    }

    fn suspect(&self, _: &Failing) -> Option<usize> {
        [None, Some(self.1), Some((self.1 * 7 + 3) % 5)][usize::from(self.0.case.hints)]
    }
}

/// The numbers are the lines that it has not flushed.
struct File(World, Vec<u32>);

impl Writer<Item> for File {
    type Error = Failing;
    const DESTINATION: Destination = Destination::File;

    async fn open(&mut self, from: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        let length: u64 = from.map_or(Ok(0), Position::parse)?;
        assert!(
            length <= self.0.lock().synced as u64,
            "a checkpoint covers lines that were never synced"
        );
        self.rewind(length)
    }

    async fn write(&mut self, items: &[Item], _: &Context<'_>) -> Result<(), Failing> {
        items.iter().try_for_each(|item| {
            self.1.push(item.id);
            item.pass(&self.0, Stage::File).map(drop)
        })
    }

    fn mark(&self) -> u64 {
        (self.0.lock().part.len() + self.1.len()) as u64
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        let mut state = self.0.lock();
        state.alive()?;
        state.part.truncate(mark as usize);
        state.synced = state.synced.min(state.part.len());
        self.1.truncate(mark as usize - state.part.len());
        Ok(())
    }

    fn flush(&mut self) -> Result<Position, BoxError> {
        self.0.lock().durably(false, |state| state.part.append(&mut self.1))?;
        Position::of(&self.mark())
    }

    fn sync(&mut self) -> Result<(), BoxError> {
        self.0.lock().durably(false, |state| state.synced = state.part.len())
    }

    fn publish(&mut self) -> Result<(), BoxError> {
        self.0.lock().durably(false, |state| state.published = Some(state.part.clone()))
    }
}

/// It holds the record's number and the id of each item that it has not committed.
struct Topic(World, Vec<(u64, u32)>);

impl Writer<Item> for Topic {
    type Error = Failing;
    const DESTINATION: Destination = Destination::Broker;

    async fn open(&mut self, _: Option<&Position>, _: &Context<'_>) -> Result<(), BoxError> {
        self.rewind(0)
    }

    async fn write(&mut self, items: &[Item], _: &Context<'_>) -> Result<(), Failing> {
        items.iter().try_for_each(|item| {
            self.1.push((item.number, item.id));
            item.pass(&self.0, Stage::Topic).map(drop)
        })
    }

    fn mark(&self) -> u64 {
        self.1.len() as u64
    }

    fn rewind(&mut self, mark: u64) -> Result<(), BoxError> {
        Ok(self.1.truncate(mark as usize))
    }

    async fn commit(&mut self, records: u64, _: Option<&Position>) -> Result<(), BoxError> {
        self.0.lock().durably(false, |state| {
            let new = self.1.drain(..).filter(|(number, _)| *number > state.in_topic);
            state.topic.extend(new.map(|(_, id)| id).collect::<Vec<_>>());
            state.in_topic = state.in_topic.max(records);
        })
    }
}
