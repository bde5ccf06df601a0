//! A flow: it branches on a failure and on skips, and runs two steps at once.

use crate::{export_trades::dump_trades, import_trades::load_trades, trade};
use batch::prelude::*;
use std::{fs, io};

#[tasklet]
fn check_delivery(input: &Path) -> io::Result<()> {
    fs::metadata(input).map(drop)
}

#[tasklet]
fn leave_notice(folder: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("notice.txt"), text)
}

#[step]
fn dump_as_json(output: &Path) -> impl Pipeline {
    read(table::<trade::Entity>()).write(to_json_lines(output))
}

/// Load a delivery of trades if there is one, and publish all trades as CSV and as JSON.
#[job]
async fn publish_trades(
    job: &Job,
    /// The CSV file that may have been delivered.
    input: PathBuf,
    /// The folder to publish in.
    #[param(default = "published")]
    folder: PathBuf,
) -> JobResult {
    if let Err(failure) = job.attempt(check_delivery(&input)).await? {
        job.run(leave_notice(&folder, &failure.to_string())).await?;
        job.set_exit_status("NO DELIVERY");
        return Ok(());
    }
    let skipped = job.run(load_trades(&input)).await?.skipped();
    if skipped > 0 {
        job.run(leave_notice(&folder, &format!("{skipped} trades are missing"))).await?;
    }
    let (as_csv, as_json) = (folder.join("trades.csv"), folder.join("trades.jsonl"));
    tokio::try_join!(job.run(dump_trades(&as_csv)), job.run(dump_as_json(&as_json)))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use batch::{BoxError, TestKit};

    #[tokio::test]
    async fn no_crash_changes_the_result_on_either_branch() -> Result<(), BoxError> {
        for name in ["in.csv", "missing.csv"] {
            let prepare = async |kit: &mut TestKit| {
                kit.file("in.csv", include_str!("../data/trades.csv"))?;
                Ok(vec![("input", kit.path(name)), ("folder", kit.path("out"))])
            };
            assert!(TestKit::crash_at_every_commit("publish-trades", prepare).await? >= 2);
        }
        Ok(())
    }
}
