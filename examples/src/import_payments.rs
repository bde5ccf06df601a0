//! Fault handling at work: a limit for each type of error, a dead-letter table, a retry listener.

use batch::{prelude::*, sea_orm::sea_query::Query};
use std::{cell::RefCell, collections::HashSet};

mod payment {
    use batch::entity::prelude::*;

    #[derive(Clone, Debug, PartialEq, DeriveEntityModel, serde::Deserialize)]
    #[sea_orm(table_name = "payments")]
    pub struct Model {
        #[sea_orm(primary_key, auto_increment = false)]
        pub reference: String,
        pub payee: String,
        pub amount: Decimal,
        pub currency: String,
    }

    #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
    pub enum Relation {}

    impl ActiveModelBehavior for ActiveModel {}
}

#[derive(Debug, thiserror::Error, Fault)]
enum ScreeningError {
    #[error("{0} is not a currency that we pay in")]
    Currency(String),
    #[error("the payee is blocked")]
    Blocked,
    #[error("the screening service did not answer")]
    #[fault(Timeout)]
    NoAnswer,
}

/// Stands for a remote service. It times out the first time that it sees each large payment.
#[derive(Default)]
struct Screening {
    seen: RefCell<HashSet<String>>,
}

impl Screening {
    fn check(&self, payment: &payment::Model) -> Result<(), ScreeningError> {
        if payment.amount > Decimal::from(10_000)
            && self.seen.borrow_mut().insert(payment.reference.clone())
        {
            return Err(ScreeningError::NoAnswer);
        }
        match (&*payment.currency, &*payment.payee) {
            (_, "Shell Games Ltd") => Err(ScreeningError::Blocked),
            ("EUR" | "USD" | "GBP", _) => Ok(()),
            (other, _) => Err(ScreeningError::Currency(other.to_owned())),
        }
    }
}

/// Its rows commit with the chunk, so each is stored once, whatever crashes.
struct DeadLetters;

#[skip_listener]
impl DeadLetters {
    #[skip_listener(read)]
    async fn unreadable(_: &ParseError, reject: &Reject, tx: &Tx) -> Result<(), DbErr> {
        Self::store(None, reject, tx).await
    }

    #[skip_listener(process)]
    #[skip_listener(write)]
    async fn refused(
        payment: &payment::Model,
        _: &DynError,
        reject: &Reject,
        tx: &Tx,
    ) -> Result<(), DbErr> {
        Self::store(Some(&payment.reference), reject, tx).await
    }

    async fn store(reference: Option<&str>, reject: &Reject, tx: &Tx) -> Result<(), DbErr> {
        let mut row = Query::insert();
        row.into_table("dead_payments").columns(["line", "reference", "reason"]);
        row.values_panic([reject.line.into(), reference.into(), reject.class.as_str().into()]);
        tx.execute(&row).await.map(drop)
    }
}

#[retry_listener]
fn report_attempt(error: &DynError, attempt: &Attempt) {
    eprintln!("attempt {} failed: {error}", attempt.number);
}

#[tasklet]
async fn create_dead_letters(tx: &Tx) -> Result<(), DbErr> {
    let sql = "CREATE TABLE IF NOT EXISTS dead_payments (line bigint, reference text, reason text NOT NULL)";
    tx.execute_unprepared(sql).await.map(drop)
}

#[step(
    chunk = 100,
    skip(ParseError, limit = "10%"),
    skip(ScreeningError::Currency(..), limit = 5),
    skip(ScreeningError::Blocked { .. }, UniqueViolation, limit = unlimited),
    retry(Transient, limit = 4, backoff(initial = "50ms", max = "2s")),
    listener(DeadLetters, report_attempt)
)]
fn load_payments(input: &Path) -> impl Pipeline {
    let screening = Screening::default();
    read(csv::<payment::Model>(input))
        .check(move |payment: &payment::Model| screening.check(payment))
        .write(insert::<payment::Entity>().create_table())
}

/// Screen and load payments. Those that fail go to the table `dead_payments`.
#[job]
async fn import_payments(
    job: &Job,
    /// The CSV file to load.
    input: PathBuf,
) -> JobResult {
    job.run(create_dead_letters()).await?;
    job.run(load_payments(&input)).await?;
    Ok(())
}
