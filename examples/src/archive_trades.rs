//! One table into another, a page at a time.

use crate::trade;
use batch::prelude::*;

mod archived {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
    #[sea_orm(table_name = "archived_trades")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub account: String,
        pub symbol: String,
        pub quantity: i32,
        pub price: Decimal,
        pub traded_on: NaiveDate,
        pub note: Option<String>,
        pub value: Decimal,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

fn to_archive(row: &trade::Model) -> archived::Model {
    let trade::Model { id, account, symbol, quantity, price, traded_on, note, value } = row.clone();
    archived::Model { id, account, symbol, quantity, price, traded_on, note, value }
}

#[step(retry(Transient))]
fn copy_trades() -> impl Pipeline {
    read(table::<trade::Entity>())
        .write(insert::<archived::Entity>().create_table().map(to_archive))
}

/// Copy the table `trades` into `archived_trades`.
#[job]
async fn archive_trades(job: &Job) -> JobResult {
    job.run(copy_trades()).await?;
    Ok(())
}
