//! Corrections to rows that may be there already.

use crate::trade::{self, BadQuantity, TradeCsv, price};
use batch::prelude::*;

#[step(skip(ParseError, BadQuantity, limit = 100), retry(Transient))]
fn merge_trades(input: &Path) -> impl Pipeline {
    read(csv::<TradeCsv>(input)).process(price).write(upsert::<trade::Entity>().create_table())
}

/// Load trades from a CSV file into `trades`, in place of any that have their ids.
#[job]
async fn upsert_trades(
    job: &Job,
    /// The CSV file to load.
    input: PathBuf,
) -> JobResult {
    job.run(merge_trades(&input)).await?;
    Ok(())
}
