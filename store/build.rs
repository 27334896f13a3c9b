fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    // A prebuilt RocksDB is a shared library outside the loader's path.
    if let Ok(folder) = std::env::var("ROCKSDB_LIB_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}");
    }
}
