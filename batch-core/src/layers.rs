//! Tests that imports go one way.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The crate's modules. Each may import only those before it.
const LAYERS: [&str; 12] = [
    "facts",
    "mutex",
    "passwords",
    "fault",
    "row",
    "storage",
    "store",
    "rules",
    "pipeline",
    "check",
    "engine",
    "job",
];

/// The same for the engine's own modules.
const ENGINE: [&str; 22] = [
    "error",
    "thread",
    "throttle",
    "chunk",
    "env",
    "describe",
    "host",
    "participants",
    "commit",
    "stage_env",
    "retry",
    "skips",
    "items",
    "slices",
    "interleave",
    "isolate",
    "group",
    "read",
    "prefetch",
    "stages",
    "write",
    "chunk_loop",
];

fn files_of(module: &Path) -> Vec<PathBuf> {
    match fs::read_dir(module) {
        Ok(entries) => entries.flat_map(|entry| files_of(&entry.unwrap().path())).collect(),
        Err(_) => vec![module.with_extension("rs")],
    }
}

/// The first name of each path that starts with `root`, also inside the braces of a `use`.
fn imports(file: &Path, root: &str) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let product = text.split("#[cfg(test)]").next().unwrap();
    let code: String =
        product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_name = |path: &str| -> String {
        path.trim_start().chars().take_while(|own| own.is_alphanumeric() || *own == '_').collect()
    };
    let mut names = Vec::new();
    // What an exported macro names is resolved in its caller.
    for path in code.replace("$crate", "").split(root).skip(1) {
        names.push(first_name(path));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => names.push(first_name(&path[at + 1..])),
                _ => {}
            }
        }
    }
    names.retain(|name| !name.is_empty() && !name.starts_with("__"));
    names
}

fn assert_one_way(folder: &str, modules: &[&str], root: &str) {
    let mut found = 0;
    for (index, module) in modules.iter().enumerate() {
        for file in files_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(module)) {
            for name in imports(&file, root) {
                assert!(modules[..=index].contains(&&*name), "{} imports `{name}`", file.display());
                found += 1;
            }
        }
    }
    assert!(found > modules.len(), "the imports were not recognised");
}

#[test]
fn each_module_imports_only_the_layers_below_it() {
    assert_one_way("src", &LAYERS, "crate::");
}

#[test]
fn the_engines_modules_do_not_import_each_other_in_a_circle() {
    assert_eq!(
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/engine")).unwrap().count(),
        ENGINE.len() + 1
    );
    assert_one_way("src/engine", &ENGINE, "super::");
}
