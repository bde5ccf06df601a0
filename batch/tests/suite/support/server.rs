//! A server that only one test uses, so that it can be crashed.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub struct OwnServer {
    kind: &'static str,
    folder: tempfile::TempDir,
    pub address: String,
}

impl OwnServer {
    /// `kind` names its script.
    pub fn start(kind: &'static str, options: &[&str]) -> Self {
        // Made first, so that a start that fails half-way is cleaned up too.
        let mut server =
            Self { kind, address: String::new(), folder: tempfile::tempdir().unwrap() };
        server.address = Self::control(kind, "start", server.folder.path(), options);
        server
    }

    pub fn control(kind: &str, action: &str, folder: &Path, options: &[&str]) -> String {
        let script = format!("{}/../scripts/{kind}", env!("CARGO_MANIFEST_DIR"));
        let output = Command::new(script).arg(action).arg(folder).args(options).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn folder(&self) -> PathBuf {
        self.folder.path().to_owned()
    }

    pub fn crash_and_restart(&self) {
        ["stop", "start"]
            .into_iter()
            .for_each(|action| _ = Self::control(self.kind, action, self.folder.path(), &[]));
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        Self::control(self.kind, "stop", self.folder.path(), &[]);
    }
}
