//! Turns the tables in `types/` into Rust.

mod emit;
mod table;

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=types");
    let mut modules = Vec::new();
    for entry in fs::read_dir("types")? {
        let name = entry?.file_name();
        if let Some(module) = name.to_string_lossy().strip_suffix(".txt") {
            modules.push(table::parse(module, &fs::read_to_string(Path::new("types").join(&name))?));
        }
    }
    modules.sort_by(|a, b| a.name.cmp(&b.name));
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("types.rs"), emit::modules(&modules))
}
