//! CSV into a table, with skips in all three phases.

use crate::trade::{self, BadQuantity, TradeCsv, price};
use batch::prelude::*;

#[step(skip(ParseError, BadQuantity, ConstraintViolation, limit = 100), retry(Transient))]
pub fn load_trades(input: &Path) -> impl Pipeline {
    read(csv::<TradeCsv>(input)).process(price).write(insert::<trade::Entity>().create_table())
}

/// Load trades from a CSV file into the table `trades`.
#[job]
async fn import_trades(
    job: &Job,
    /// The CSV file to load.
    input: PathBuf,
) -> JobResult {
    job.run(load_trades(&input)).await?;
    Ok(())
}
