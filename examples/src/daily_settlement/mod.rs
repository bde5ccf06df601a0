//! Four steps that run once for a date, with totals that survive a restart, and a dry run.

mod tables;

use batch::{prelude::*, rust_decimal::RoundingStrategy, sea_orm::sea_query::Expr};
use std::convert::Infallible;
use tables::{make_sample_data, settlement, transaction};

const COLUMNS: [&str; 5] = ["transaction", "merchant", "gross", "fee", "net"];

#[step(chunk = 100)]
fn fetch_captured(date: NaiveDate, captured: &Path) -> impl Pipeline {
    let of_the_day = table::<transaction::Entity>().filter(transaction::Column::MadeOn.eq(date));
    read(of_the_day.filter(transaction::Column::Status.eq("CAPTURED")))
        .write(to_csv(captured).header(["id", "merchant", "amount", "made_on", "status"]))
}

/// 2.9% and 30 cents, rounded half up.
fn fee_on(amount: Decimal) -> Decimal {
    (amount * Decimal::new(29, 3) + Decimal::new(30, 2))
        .round_dp_with_strategy(2, RoundingStrategy::MidpointAwayFromZero)
}

fn settle(captured: &transaction::Model) -> Result<settlement::Model, Infallible> {
    let (gross, fee, merchant) =
        (captured.amount, fee_on(captured.amount), captured.merchant.clone());
    Ok(settlement::Model { transaction: captured.id, merchant, gross, fee, net: gross - fee })
}

async fn mark_settled(settlements: &[settlement::Model], tx: &Tx) -> Result<(), DbErr> {
    let ids = settlements.iter().map(|settlement| settlement.transaction);
    let update = transaction::Entity::update_many()
        .col_expr(transaction::Column::Status, Expr::value("SETTLED"))
        .filter(transaction::Column::Id.is_in(ids));
    update.exec(tx).await.map(drop)
}

#[step(chunk = 100, retry(Deadlock, limit = 3))]
fn compute_fees(captured: &Path, fees: &Path, dry_run: bool) -> impl Pipeline {
    read(csv::<transaction::Model>(captured))
        .process(settle)
        .write(insert::<settlement::Entity>().create_table().when(!dry_run))
        .write(mark_settled.when(!dry_run))
        .write(to_csv(fees).header(COLUMNS))
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Totals {
    gross: Decimal,
    fees: Decimal,
}

fn totals_line(outcome: &StepOutcome) -> Result<String, BoxError> {
    let Totals { gross, fees } = outcome.tally()?;
    Ok(format!("TOTAL,{},{gross},{fees},{}", outcome.written, gross - fees))
}

#[step(chunk = 100)]
fn write_report(date: NaiveDate, fees: &Path, report: &Path) -> impl Pipeline {
    let add = |totals: &mut Totals, settlement: &settlement::Model| {
        totals.gross += settlement.gross;
        totals.fees += settlement.fee;
    };
    let file = to_csv(report).title(format!("Settlement of {date}")).header(COLUMNS);
    read(csv::<settlement::Model>(fees))
        .tally(Totals::default(), add)
        .write(file.footer(totals_line))
}

/// Settle a day's captured transactions. It makes its own sample data first.
#[job(exclusive)]
async fn daily_settlement(
    job: &Job,
    /// The day to settle, as in 2026-03-02.
    settlement_date: NaiveDate,
    /// Write the report, and settle nothing.
    #[param(rehearsal)]
    dry_run: bool,
    /// The folder for the report and the files before it.
    #[param(default = "settlements", identity = false)]
    folder: PathBuf,
) -> JobResult {
    let work = folder.join(if dry_run { "dry-run" } else { "work" });
    let [captured, fees, report] =
        ["captured", "fees", "report"].map(|name| format!("{name}-{settlement_date}.csv"));
    job.run(make_sample_data(settlement_date)).await?;

    job.run(fetch_captured(settlement_date, &work.join(&captured))).await?;
    job.run(compute_fees(&work.join(&captured), &work.join(&fees), dry_run)).await?;
    job.run(write_report(settlement_date, &work.join(&fees), &work.join(&report))).await?;
    if !dry_run {
        job.run(move_file(&work.join(&report), &folder.join("archive").join(&report))).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use batch::TestKit;

    #[test]
    fn half_a_cent_is_rounded_up() {
        // 0.445 and 1.025 before rounding.
        assert_eq!([5, 25].map(|amount| fee_on(amount.into()).to_string()), ["0.45", "1.03"]);
    }

    #[tokio::test]
    async fn no_crash_changes_the_result() -> Result<(), BoxError> {
        let prepare = async |kit: &mut TestKit| {
            Ok(vec![("settlement-date", "2026-03-02".to_owned()), ("folder", kit.path("out"))])
        };
        assert!(TestKit::crash_at_every_commit("daily-settlement", prepare).await? >= 20);
        Ok(())
    }
}
