//! The settlement's two tables, and sample rows for any date.

use batch::{chrono::Datelike, prelude::*};

pub mod transaction {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize, serde::Deserialize)]
    #[sea_orm(table_name = "transactions")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        pub merchant: String,
        #[sea_orm(column_type = "Decimal(Some((14, 2)))")]
        pub amount: Decimal,
        pub made_on: NaiveDate,
        pub status: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

pub mod settlement {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize, serde::Deserialize)]
    #[sea_orm(table_name = "settlements")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub transaction: i64,
        pub merchant: String,
        #[sea_orm(column_type = "Decimal(Some((14, 2)))")]
        pub gross: Decimal,
        #[sea_orm(column_type = "Decimal(Some((14, 2)))")]
        pub fee: Decimal,
        #[sea_orm(column_type = "Decimal(Some((14, 2)))")]
        pub net: Decimal,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

async fn if_new(sample: &transaction::Model, tx: &Tx) -> Result<Option<transaction::Model>, DbErr> {
    let stored = transaction::Entity::find_by_id(sample.id).count(tx).await?;
    Ok((stored == 0).then(|| sample.clone()))
}

/// The same date always gets the same rows. Those that a dry run has made are left as they are.
#[step]
pub fn make_sample_data(date: NaiveDate) -> impl Pipeline {
    let day = i64::from(date.num_days_from_ce());
    let mut random = fastrand::Rng::with_seed(day.unsigned_abs());
    let transactions = (0..250).map(move |number| transaction::Model {
        id: day * 1000 + number,
        merchant: ["Bakery", "Books", "Cycles", "Florist"][random.usize(..4)].to_owned(),
        amount: Decimal::new(random.i64(100..50_000), 2),
        made_on: date,
        status: if number % 10 == 9 { "DECLINED" } else { "CAPTURED" }.to_owned(),
    });
    read(iter(transactions))
        .filter_map(if_new)
        .write(insert::<transaction::Entity>().create_table())
}
