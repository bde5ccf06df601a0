//! A job with a schedule, which takes the time that it was scheduled for.

use batch::prelude::*;
use std::time::Duration;

mod tick {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "ticks")]
    pub struct Model {
        #[sea_orm(primary_key)]
        pub id: i64,
        pub second: i64,
        pub part: i32,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[step(chunk = 1, retry(Transient))]
fn store_tick(second: i64, parts: i32) -> impl Pipeline {
    let work = async move |&part: &i32| {
        tokio::time::sleep(Duration::from_millis(50)).await;
        Ok::<_, BoxError>(tick::ActiveModel { id: NotSet, second: Set(second), part: Set(part) })
    };
    read(iter(0..parts).replayable()).process(work).write(insert::<tick::Entity>().create_table())
}

/// Write the scheduled time into the table `ticks`, every night.
#[job(schedule = "0 0 2 * * ?", zone = "Europe/Oslo")]
async fn record_tick(
    job: &Job,
    /// The time that the run is for. The scheduler gives it.
    scheduled_time: DateTime<Utc>,
    /// How many rows to write, 50 ms apart.
    #[param(default = 1)]
    parts: i32,
) -> JobResult {
    job.run(store_tick(scheduled_time.timestamp(), parts)).await?;
    Ok(())
}
