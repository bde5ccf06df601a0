//! A checkpoint's list of files, whose older part is stored in notes beside it.

use super::{DataFile, Database, Digest, Notes, Transaction, checkpoint::Checkpoint};
use crate::fault::BoxError;

/// How many of its newest files a checkpoint keeps when it moves the others to pages.
const FILES_KEPT: usize = 8;

const FILES_PER_PAGE: usize = 1000;

fn page_key(step: &str, page: u32) -> String {
    format!("files {} {page}", Digest::of(step.as_bytes()))
}

impl Checkpoint {
    /// Adds files to the list. A recent entry with the same path and role is replaced.
    pub(crate) fn add_files(&mut self, files: impl IntoIterator<Item = DataFile>) {
        for file in files {
            let mut recent = self.files.iter_mut().rev().take(FILES_KEPT);
            match recent.find(|old| old.role == file.role && old.path == file.path) {
                Some(old) => *old = file,
                None => self.files.push(file),
            }
        }
    }

    /// Moves older files to separate pages, so that the checkpoint stays small however many files there are.
    pub(crate) async fn page_files(
        &mut self,
        step: &str,
        tx: &dyn Transaction,
    ) -> Result<(), BoxError> {
        if self.files.len() > 2 * FILES_KEPT {
            let older: Vec<_> = self.files.drain(..self.files.len() - FILES_KEPT).collect();
            for page in older.chunks(FILES_PER_PAGE) {
                tx.note(&page_key(step, self.file_pages), serde_json::to_value(page)?).await?;
                self.file_pages += 1;
            }
        }
        Ok(())
    }

    /// Every file that the step has touched. `database` is the database that has the checkpoint.
    pub async fn all_files(
        &self,
        database: &dyn Database,
        instance: &str,
        step: &str,
    ) -> Result<Vec<DataFile>, BoxError> {
        let mut files = Vec::new();
        for page in 0..self.file_pages {
            let stored = Notes::of(database, instance).get::<Vec<_>>(&page_key(step, page)).await?;
            files.append(
                &mut stored.ok_or("the list of the files that a step has read is incomplete")?,
            );
        }
        files.extend_from_slice(&self.files);
        Ok(files)
    }
}
