//! One file into another.

use crate::trade::{BadQuantity, TradeCsv, price};
use batch::prelude::*;

#[step(skip(ParseError, BadQuantity, limit = 100))]
fn price_trades(input: &Path, output: &Path) -> impl Pipeline {
    read(csv::<TradeCsv>(input)).process(price).write(to_json_lines(output))
}

/// Turn a CSV file of trades into JSON Lines, with each trade's value.
#[job]
async fn convert_trades(
    job: &Job,
    /// The CSV file to read.
    input: PathBuf,
    /// The JSON Lines file to write.
    output: PathBuf,
) -> JobResult {
    job.run(price_trades(&input, &output)).await?;
    Ok(())
}
