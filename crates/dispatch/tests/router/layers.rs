//! The crate's layers import one way.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Each may import only those before it.
const LAYERS: [&str; 11] = [
    "types",
    "journal",
    "effects",
    "budget",
    "retained",
    "inbox",
    "group",
    "sessions",
    "subscriptions",
    "ops",
    "handles",
];

/// The first name in each path that starts with `prefix`, comments and tests aside.
fn imports(file: &Path, prefix: &str) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|&line| line != "mod tests {");
    let code = lines.filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split(prefix).skip(1));
    let names = paths.flat_map(|path| match path.strip_prefix('{') {
        Some(list) => Vec::from_iter(list.split(", ")),
        None => vec![path],
    });
    names
        .map(|name| name.chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect())
        .collect()
}

fn files(layer: &str) -> impl Iterator<Item = PathBuf> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
    folder.unwrap().map(|entry| entry.unwrap().path()).filter(|file| !file.ends_with("tests.rs"))
}

#[test]
fn each_layer_imports_only_those_below_it() {
    assert_eq!(files("").filter(|path| path.is_dir()).count(), LAYERS.len());
    for (height, layer) in LAYERS.into_iter().enumerate() {
        for file in files(layer) {
            for name in imports(&file, "crate::") {
                assert!(LAYERS[..height].contains(&&*name), "{file:?} imports {name}");
            }
        }
    }
}
