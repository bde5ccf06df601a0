//! One large file, loaded in slices: here, or by remote workers.

use crate::trade::{self, BadQuantity, TradeCsv, price};
use batch::prelude::*;

#[step(
    skip(ParseError, BadQuantity, ConstraintViolation, limit = 100),
    retry(Transient, limit = 10)
)]
fn load_slice(input: &Path, slice: Slice) -> impl Pipeline {
    read(csv::<TradeCsv>(input).slice(&slice))
        .process(price)
        .write(insert::<trade::Entity>().create_table())
}

/// Load trades from a CSV file into the table `trades`, in slices that run at once.
#[job]
async fn split_trades(
    job: &Job,
    /// The CSV file to load.
    input: PathBuf,
    /// How many slices.
    #[param(default = 8, identity = false)]
    slices: usize,
) -> JobResult {
    job.partition(csv::<TradeCsv>(&input).slices(slices), |slice| load_slice(&input, slice))
        .await?;
    Ok(())
}
