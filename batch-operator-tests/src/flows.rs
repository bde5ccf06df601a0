//! Jobs with loops, branches and stops.

use crate::{
    accidents::{is_deployed, pass},
    steps::*,
};
use batch::prelude::*;

/// Loads each file of a folder, and goes on after one that fails.
#[job(repeatable, listener(remember_instance))]
async fn inbox(job: &Job, folder: PathBuf) -> JobResult {
    let list = async || {
        let mut files = std::fs::read_dir(&folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<Vec<_>>>()?;
        files.sort();
        Ok(files)
    };
    for file in job.once("list", list).await? {
        if job.attempt(load(&file).key(file.display())).await?.is_err() {
            job.set_exit_status("PARTLY LOADED");
        }
    }
    Ok(())
}

#[job(listener(remember_instance))]
async fn give_up(job: &Job, input: PathBuf) -> JobResult {
    match job.attempt(load(&input)).await? {
        Ok(_) => Ok(()),
        Err(_) => Err(job.fail("BAD FILE", "the file is bad")),
    }
}

#[tasklet(start_limit = 1)]
fn fragile() -> Result<(), BoxError> {
    pass("fragile")
}

#[job]
async fn limited(job: &Job) -> JobResult {
    Ok(job.run(fragile()).await?)
}

#[job(listener(remember_instance))]
async fn paused(job: &Job) -> JobResult {
    job.run(notify()).await?;
    job.stop("PAUSED").await?;
    Ok(job.run(finish()).await?)
}

#[tasklet]
fn download(to: &Path, day: i64) -> Result<(), BoxError> {
    std::fs::write(to, "id,amount\n")?;
    pass(&format!("download-{day}"))?;
    Ok(std::fs::write(to, format!("id,amount\n{day},1\n"))?)
}

/// Fills one path again for each turn.
#[job(listener(remember_instance))]
async fn download_each(job: &Job) -> JobResult {
    let file = Path::new("download.csv");
    for day in 1..=3 {
        job.run(download(file, day).key(day)).await?;
        job.run(load(file).key(day)).await?;
        job.run(move_file(file, format!("archive/day-{day}.csv").as_ref()).key(day)).await?;
    }
    Ok(())
}

/// The second branch is slow to come to its steps.
#[job(listener(remember_instance))]
async fn branches(job: &Job, input: PathBuf) -> JobResult {
    let first = async {
        job.run(notify()).await?;
        job.run(finish()).await
    };
    let second = async {
        batch::tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        job.run(load(&input)).await
    };
    let (first, second) = batch::tokio::join!(first, second);
    Ok(first.and(second).map(drop)?)
}

#[step]
fn quarantine(input: &Path) -> impl Pipeline {
    read(lines(input)).write(async |_: &String, tx: &Tx| {
        tx.execute_unprepared("INSERT INTO notes VALUES (0)").await.map(drop)
    })
}

/// After a failed load, it reads the file again into the same table, or into another.
#[job(listener(remember_instance))]
async fn fall_back(job: &Job, input: PathBuf) -> JobResult {
    match job.attempt(load(&input)).await? {
        Ok(_) => {}
        Err(_) if is_deployed("quarantine") => _ = job.run(quarantine(&input)).await?,
        Err(_) => _ = job.run(load_renamed(&input)).await?,
    }
    Ok(())
}

/// Two steps read one pattern.
#[job(listener(remember_instance))]
async fn read_twice(job: &Job, pattern: PathBuf) -> JobResult {
    job.run(load(&pattern)).await?;
    job.run(finish()).await?;
    Ok(job.run(quarantine(&pattern)).await.map(drop)?)
}
