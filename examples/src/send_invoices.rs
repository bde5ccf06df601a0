//! A status flag: select what is not sent, call an API, set the flag.

use batch::prelude::*;

mod invoice {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Serialize)]
    #[sea_orm(table_name = "invoices")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub id: i64,
        #[sea_orm(column_type = "Decimal(Some((12, 2)))")]
        pub amount: Decimal,
        #[serde(skip)]
        pub is_sent: bool,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

/// Those that are there already stay as they are.
#[step]
fn make_sample_invoices(count: i64) -> impl Pipeline {
    let sample = |id| invoice::Model { id, amount: Decimal::new(id * 125, 2), is_sent: false };
    read(iter((1..=count).map(sample)).replayable())
        .write(upsert::<invoice::Entity>().changing([]).create_table())
}

/// The flag commits only once the API has taken the chunk. After a kill, the key tells it what it has seen.
#[step(chunk = 20, skip(Rejected, limit = 100), retry(Transient, limit = 5))]
fn post_invoices(api: &str) -> Result<impl Pipeline, BoxError> {
    let api = Api::new(api)?.bearer(&std::env::var("API_TOKEN").unwrap_or_default())?;
    let sent = |invoice: &invoice::Model| invoice::ActiveModel {
        id: Set(invoice.id),
        is_sent: Set(true),
        amount: NotSet,
    };
    Ok(read(table::<invoice::Entity>().filter(invoice::Column::IsSent.eq(false)))
        .write(
            api.post("invoices")
                .idempotency_key(|invoice: &invoice::Model| format!("invoice-{}", invoice.id)),
        )
        .write(update::<invoice::Entity>().map(sent)))
}

/// Post each invoice that is not yet sent to an API, with the token in $API_TOKEN.
#[job(repeatable)]
async fn send_invoices(
    job: &Job,
    /// The API's address. Invoices go to its path `invoices`.
    api: String,
    /// How many sample invoices to make first.
    #[param(default = 100, identity = false)]
    samples: i64,
) -> JobResult {
    job.run(make_sample_invoices(samples)).await?;
    job.run(post_invoices(&api)).await?;
    Ok(())
}
