//! Files are reached only through `Storage`, so all that works on a disk works in another storage too.

use crate::support::*;
use batch::__private::{
    inventory,
    storage::{self, Entry, InputFile, OutputFile, Scheme, Stamp, Storage},
};
use std::{
    collections::BTreeMap,
    io::{self, Cursor, ErrorKind, Write},
    sync::Mutex,
    time::{Duration, UNIX_EPOCH},
};

/// The files under `memory://`.
struct Memory(Mutex<BTreeMap<PathBuf, Vec<u8>>>);

static MEMORY: Memory = Memory(Mutex::new(BTreeMap::new()));

inventory::submit!(Scheme { name: "memory", storage: &MEMORY });

impl Memory {
    fn put(&self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) {
        self.0.lock().unwrap().insert(path.into(), content.into());
    }

    fn take(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.lock().unwrap().remove(path).ok_or(ErrorKind::NotFound)?)
    }

    fn get(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        self.0.lock().unwrap().get(path.as_ref()).cloned()
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let files = self.files_in(folder.as_ref()).unwrap();
        files.iter().map(|(path, _)| path.file_name().unwrap().display().to_string()).collect()
    }
}

fn stamp(content: &[u8]) -> Stamp {
    Stamp::new(content.len() as u64, UNIX_EPOCH)
}

impl Storage for Memory {
    fn entry(&self, path: &Path) -> io::Result<Option<Entry>> {
        if path.ends_with("unreachable.txt") {
            return Err(io::Error::other("the storage does not answer"));
        }
        Ok(self.get(path).map(|content| Entry::File(stamp(&content))))
    }

    fn list(&self, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let matches = storage::matcher(pattern).map_err(io::Error::other)?;
        Ok(self.0.lock().unwrap().keys().filter(|path| matches(path)).cloned().collect())
    }

    fn files_in(&self, folder: &Path) -> io::Result<Vec<(PathBuf, Stamp)>> {
        let files = self.0.lock().unwrap();
        let inside = files.iter().filter(|(path, _)| path.parent() == Some(folder));
        Ok(inside.map(|(path, content)| (path.clone(), stamp(content))).collect())
    }

    fn read(&self, path: &Path) -> io::Result<InputFile> {
        let content = self.get(path).ok_or(ErrorKind::NotFound)?;
        let stamp = stamp(&content);
        Ok(InputFile::new(Cursor::new(content), Some(stamp)))
    }

    fn write(&self, path: &Path, _: &Path) -> io::Result<Box<dyn OutputFile>> {
        self.0.lock().unwrap().entry(path.to_owned()).or_default();
        Ok(Box::new(Written(path.to_owned())))
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Box<dyn Send>>> {
        Ok(Some(Box::new(self.write(path, path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.take(from).map(|content| self.put(to, content))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.take(path).map(drop)
    }
}

struct Written(PathBuf);

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        MEMORY.0.lock().unwrap().get_mut(&self.0).unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl OutputFile for Written {
    fn cut_back(&mut self, length: u64) -> io::Result<()> {
        Ok(MEMORY.0.lock().unwrap().get_mut(&self.0).unwrap().truncate(length as usize))
    }

    fn sync(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[step(chunk = 2)]
fn pack_items(input: &Path, output: &Path, #[resource] script: &Script) -> impl Pipeline {
    let script = script.clone();
    read(csv::<item::Model>(input))
        .process(move |item: &item::Model| script.call("process", item.id).map(|()| item.clone()))
        .write(batch::to_parquet(output).roll_after(4))
}

#[step(chunk = 2)]
fn unpack_items(input: &Path, output: &Path) -> impl Pipeline {
    read(batch::parquet::<item::Model>(input)).write(to_csv(output))
}

#[job]
async fn repack_items(job: &Job, folder: PathBuf, delivery: PathBuf) -> JobResult {
    job.run(pack_items(&folder.join("in-*.csv"), &folder.join("packed.parquet"))).await?;
    job.run(unpack_items(&folder.join("packed-*.parquet"), &folder.join("out.csv"))).await?;
    job.run(move_file(&folder.join("out.csv"), &delivery)).await?;
    job.run(delete_old_files(&folder, "*.parquet", Duration::ZERO)).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_job_reads_resumes_publishes_moves_and_deletes_in_another_storage() {
    let db = Db::sqlite().await;
    MEMORY.put("memory://job/in-1.csv", "id\n1\n2\n3\n");
    MEMORY.put("memory://job/in-2.csv", "id\n4\n5\n6\n");
    let script = Script::default().fail("process", [6], Planted::Broken, 1);
    let launcher = db.launcher().await.provide(script.clone());
    let delivery = db.path("delivered.csv").display().to_string();
    let flags = [("folder", "memory://job"), ("delivery", &*delivery)];
    let run = async || run_job(&launcher, "repack-items", &flags).await.unwrap();

    run().await.failed(&["memory://job/in-2.csv:4", "broken item 6"]);
    let unfinished = ["in-1.csv", "in-2.csv", "packed.parquet-00001.draft.part"];
    assert_eq!(MEMORY.names_in("memory://job"), unfinished);
    MEMORY.put("memory://job/in-1.csv", "id\n1\n2\n9\n");
    run().await.refused(&["memory://job/in-1.csv", "has changed"]);
    MEMORY.put("memory://job/in-1.csv", "id\n1\n2\n3\n");
    run().await.completed();

    assert_eq!(script.calls("process"), [1, 2, 3, 4, 5, 6, 5, 6]);
    assert_eq!(db.read("delivered.csv"), "id\n1\n2\n3\n4\n5\n6\n");
    assert_eq!(MEMORY.names_in("memory://job"), ["in-1.csv", "in-2.csv"]);
}

#[tokio::test]
async fn a_scheme_without_a_storage_is_named_and_not_taken_for_a_folder() {
    let cause = "this program has no storage for s3://";
    read_all(lines("s3://bucket/in.txt"), &[]).await.ran.failed(&[cause]);
    write_all(vec![1], to_lines("s3://bucket/out.txt")).await.ran.failed(&[cause]);
    assert!(!Path::new("s3:").exists());
}

#[tokio::test]
async fn a_file_that_the_storage_cannot_look_at_is_not_taken_for_missing() {
    let path = "memory://appended/unreachable.txt";
    MEMORY.put(path, "earlier\n");
    write_all(vec![1], to_lines(path).append()).await.ran.failed(&["does not answer"]);
    assert_eq!(MEMORY.get(path).unwrap(), b"earlier\n");
}
