//! A table into CSV.

use crate::trade;
use batch::prelude::*;

const HEADER: [&str; 8] =
    ["id", "account", "symbol", "quantity", "price", "traded_on", "note", "value"];

#[step]
pub fn dump_trades(output: &Path) -> impl Pipeline {
    read(table::<trade::Entity>()).write(to_csv(output).header(HEADER))
}

/// Write the table `trades` to a CSV file, in the order of their ids.
#[job]
async fn export_trades(
    job: &Job,
    /// The CSV file to write.
    output: PathBuf,
) -> JobResult {
    job.run(dump_trades(&output)).await?;
    Ok(())
}
